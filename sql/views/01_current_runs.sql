create or replace view fairsoft.current_runs as
select distinct on (runs.audit, runs.as_of)
    runs.run_id,
    runs.audit,
    runs.as_of,
    runs.verdict,
    runs.audited_model,
    runs.started_at,
    runs.finished_at,
    runs.n_rows,
    runs.n_dropped,
    runs.config,
    runs.input_hash,
    runs.versions,
    runs.previous_run_id,
    runs.changes,
    runs.flow_run_id
from fairsoft.runs
where runs.status = 'completed' and not runs.is_trial
    and runs.run_id not in (select voids.run_id from fairsoft.voids)
order by runs.audit, runs.as_of, runs.started_at desc, runs.run_id;

comment on view fairsoft.current_runs is
    'The run that counts for each audit and date: the newest completed one that is neither a trial nor void.';
comment on column fairsoft.current_runs.run_id is
    'Identifies the attempt. A rerun or a retry has a new one.';
comment on column fairsoft.current_runs.audit is 'The name of the audit in the config.';
comment on column fairsoft.current_runs.as_of is 'The date that the run stands for.';
comment on column fairsoft.current_runs.verdict is
    'pass, warn, fail or insufficient data: that of audited_model.';
comment on column fairsoft.current_runs.audited_model is
    'The model that the verdict is about: existing if configured, else fair.';
comment on column fairsoft.current_runs.started_at is
    'When the attempt began. Of the runs for one date, the last to begin counts.';
comment on column fairsoft.current_runs.finished_at is
    'When the results were ready to store, or the attempt failed.';
comment on column fairsoft.current_runs.n_rows is 'Records audited.';
comment on column fairsoft.current_runs.n_dropped is
    'Source rows left out for missing features. They are not in n_rows.';
comment on column fairsoft.current_runs.config is
    'The settings of the audit as JSON, with any overrides and without passwords.';
comment on column fairsoft.current_runs.input_hash is
    'A hash of the keys and all audited values. Equal hashes mean equal input.';
comment on column fairsoft.current_runs.versions is
    'The versions of fairsoft, Python and the main libraries as JSON.';
comment on column fairsoft.current_runs.previous_run_id is
    'The run that this one was aligned and compared with: the current run of the latest earlier date.';
comment on column fairsoft.current_runs.changes is
    'Settings and versions that differ from the previous run. NULL if none do.';
comment on column fairsoft.current_runs.flow_run_id is
    'The Prefect flow run, if any. Retries share it.';
