create or replace view fairsoft.latest_metrics as
select
    latest_runs.audit,
    latest_runs.as_of,
    latest_runs.run_id,
    metrics.model,
    metrics.attribute,
    metrics.soft_balance,
    metrics.hard_balance,
    metrics.soft_entropy,
    metrics.entropy_ratio,
    metrics.impact_ratio,
    metrics.hard_impact_ratio,
    metrics.guaranteed_balance,
    metrics.worst_cluster,
    metrics.worst_group,
    metrics.n_groups,
    metrics.n_small_groups,
    metrics.n_unknown,
    metrics.verdict,
    metrics.measure
from fairsoft.latest_runs
join fairsoft.metrics using (run_id);

comment on view fairsoft.latest_metrics is 'metrics for the latest run of each audit.';
comment on column fairsoft.latest_metrics.audit is 'The name of the audit in the config.';
comment on column fairsoft.latest_metrics.as_of is 'The date that the run stands for.';
comment on column fairsoft.latest_metrics.run_id is 'The run, as in runs.';
comment on column fairsoft.latest_metrics.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.latest_metrics.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.latest_metrics.soft_balance is
    'The least balance of any cell. 1 is proportional.';
comment on column fairsoft.latest_metrics.hard_balance is 'soft_balance by label.';
comment on column fairsoft.latest_metrics.soft_entropy is
    'The least over groups of the sum over clusters of -share * ln(share).';
comment on column fairsoft.latest_metrics.entropy_ratio is
    'The least over groups of the entropy of their shares, scaled to sum to 1, over ln(clusters).';
comment on column fairsoft.latest_metrics.impact_ratio is
    'The least impact ratio of any cell. 1 is equal rates.';
comment on column fairsoft.latest_metrics.hard_impact_ratio is 'impact_ratio by label.';
comment on column fairsoft.latest_metrics.guaranteed_balance is
    'The soft balance that fair promises, checked on the stored values. NULL for other models.';
comment on column fairsoft.latest_metrics.worst_cluster is
    'The cluster in which soft_balance is found.';
comment on column fairsoft.latest_metrics.worst_group is
    'The group for which soft_balance is found.';
comment on column fairsoft.latest_metrics.n_groups is 'Groups, small ones included.';
comment on column fairsoft.latest_metrics.n_small_groups is
    'Groups under min_group_size, which are listed but not judged.';
comment on column fairsoft.latest_metrics.n_unknown is
    'Records of unknown group. They are assigned, but are in no share or ratio.';
comment on column fairsoft.latest_metrics.verdict is
    'pass, warn, fail or insufficient data, drift included.';
comment on column fairsoft.latest_metrics.measure is
    'The measure that decided the clearest shortfall, as in cluster_metrics. NULL without one.';
