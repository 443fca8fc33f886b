create or replace view fairsoft.latest_runs as
select distinct on (current_runs.audit)
    current_runs.run_id,
    current_runs.audit,
    current_runs.as_of,
    current_runs.verdict,
    current_runs.audited_model,
    current_runs.started_at,
    current_runs.finished_at,
    current_runs.n_rows,
    current_runs.n_dropped,
    current_runs.config,
    current_runs.input_hash,
    current_runs.versions,
    current_runs.previous_run_id,
    current_runs.changes,
    current_runs.flow_run_id,
    verdicts.is_new,
    verdicts.verdict_since,
    verdicts.is_dated_ahead
from fairsoft.current_runs
join fairsoft.verdicts using (run_id)
order by current_runs.audit, current_runs.as_of desc;

comment on view fairsoft.latest_runs is
    'The current run of the latest date of each audit in verdicts.';
comment on column fairsoft.latest_runs.run_id is
    'Identifies the attempt. A rerun or a retry has a new one.';
comment on column fairsoft.latest_runs.audit is 'The name of the audit in the config.';
comment on column fairsoft.latest_runs.as_of is 'The date that the run stands for.';
comment on column fairsoft.latest_runs.verdict is
    'pass, warn, fail or insufficient data: that of audited_model.';
comment on column fairsoft.latest_runs.audited_model is
    'The model that the verdict is about: existing if configured, else fair.';
comment on column fairsoft.latest_runs.started_at is
    'When the attempt began. Of the runs for one date, the last to begin counts.';
comment on column fairsoft.latest_runs.finished_at is
    'When the results were ready to store, or the attempt failed.';
comment on column fairsoft.latest_runs.n_rows is 'Records audited.';
comment on column fairsoft.latest_runs.n_dropped is
    'Source rows left out for missing features. They are not in n_rows.';
comment on column fairsoft.latest_runs.config is
    'The settings of the audit as JSON, with any overrides and without passwords.';
comment on column fairsoft.latest_runs.input_hash is
    'A hash of the keys and all audited values. Equal hashes mean equal input.';
comment on column fairsoft.latest_runs.versions is
    'The versions of fairsoft, Python and the main libraries as JSON.';
comment on column fairsoft.latest_runs.previous_run_id is
    'The run that this one was aligned and compared with: the current run of the latest earlier date.';
comment on column fairsoft.latest_runs.changes is
    'Settings and versions that differ from the previous run. NULL if none do.';
comment on column fairsoft.latest_runs.flow_run_id is
    'The Prefect flow run, if any. Retries share it.';
comment on column fairsoft.latest_runs.is_new is
    'Whether the date before had another verdict, or there is none.';
comment on column fairsoft.latest_runs.verdict_since is
    'The first date of the unbroken stretch of this verdict.';
comment on column fairsoft.latest_runs.is_dated_ahead is
    'Whether the date was two days or more ahead when the run began, which may be a mistake.';
