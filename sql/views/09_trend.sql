create or replace view fairsoft.trend as
select
    current_runs.audit,
    current_runs.as_of,
    current_runs.run_id,
    metrics.model,
    metrics.model = current_runs.audited_model as is_audited,
    metrics.attribute,
    metrics.verdict,
    metrics.soft_balance,
    metrics.hard_balance,
    metrics.impact_ratio,
    current_runs.n_rows,
    drift.previous_balance,
    drift.balance_drop,
    coalesce(drift.is_alert, false) as is_alert,
    drift.moved_share,
    drift.size_shift,
    current_runs.changes
from fairsoft.current_runs
join fairsoft.metrics using (run_id)
left join fairsoft.drift using (run_id, model, attribute);

comment on view fairsoft.trend is
    'One row for each audit, date, model and attribute, from the current runs.';
comment on column fairsoft.trend.audit is 'The name of the audit in the config.';
comment on column fairsoft.trend.as_of is 'The date that the run stands for.';
comment on column fairsoft.trend.run_id is 'The run, as in runs.';
comment on column fairsoft.trend.model is 'existing, blind or fair.';
comment on column fairsoft.trend.is_audited is
    'Whether the verdict of the run is about this model.';
comment on column fairsoft.trend.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.trend.verdict is
    'pass, warn, fail or insufficient data, drift included.';
comment on column fairsoft.trend.soft_balance is
    'The least balance of any cell. 1 is proportional.';
comment on column fairsoft.trend.hard_balance is 'soft_balance by label.';
comment on column fairsoft.trend.impact_ratio is
    'The least impact ratio of any cell. 1 is equal rates.';
comment on column fairsoft.trend.n_rows is 'Records audited.';
comment on column fairsoft.trend.previous_balance is 'soft_balance in the previous run.';
comment on column fairsoft.trend.balance_drop is
    'previous_balance less soft_balance. Negative if balance rose.';
comment on column fairsoft.trend.is_alert is
    'Whether balance_drop passes max_balance_drop for the audited model.';
comment on column fairsoft.trend.moved_share is
    'Share of the records in both runs that changed cluster.';
comment on column fairsoft.trend.size_shift is
    'Half the summed change in the shares of the clusters: 0 is none and 1 the most.';
comment on column fairsoft.trend.changes is
    'Settings and versions that differ from the previous run. NULL if none do.';
