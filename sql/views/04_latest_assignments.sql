create or replace view fairsoft.latest_assignments as
select
    latest_runs.audit,
    latest_runs.as_of,
    latest_runs.run_id,
    assignments.model,
    assignments.row_key,
    assignments.label,
    assignments.responsibilities,
    assignments.uncertainty
from fairsoft.latest_runs
join fairsoft.assignments using (run_id);

comment on view fairsoft.latest_assignments is 'assignments for the latest run of each audit.';
comment on column fairsoft.latest_assignments.audit is 'The name of the audit in the config.';
comment on column fairsoft.latest_assignments.as_of is 'The date that the run stands for.';
comment on column fairsoft.latest_assignments.run_id is 'The run, as in runs.';
comment on column fairsoft.latest_assignments.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.latest_assignments.row_key is 'The key of the record, cast to text.';
comment on column fairsoft.latest_assignments.label is
    'The one cluster that the record is placed in. Under fair, not always the most likely one.';
comment on column fairsoft.latest_assignments.responsibilities is
    'The probability of each cluster. SQL arrays start at 1, so cluster 0 is element 1.';
comment on column fairsoft.latest_assignments.uncertainty is
    'Entropy of the responsibilities, in nats. 0 is certain.';
