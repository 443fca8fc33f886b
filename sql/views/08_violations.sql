create or replace view fairsoft.violations as
select
    latest_runs.audit,
    latest_runs.as_of,
    latest_runs.run_id,
    cluster_metrics.model,
    cluster_metrics.model = latest_runs.audited_model as is_audited,
    cluster_metrics.cluster,
    cluster_metrics.cluster_name,
    cluster_metrics.attribute,
    cluster_metrics.group_name,
    cluster_metrics.verdict,
    cluster_metrics.group_size,
    cluster_metrics.n_records,
    cluster_metrics.mass,
    cluster_metrics.share,
    cluster_metrics.population_share,
    cluster_metrics.balance,
    cluster_metrics.balance_high,
    cluster_metrics.impact_ratio,
    cluster_metrics.impact_ratio_high,
    cluster_metrics.hard_balance,
    cluster_metrics.hard_balance_high,
    cluster_metrics.hard_impact_ratio,
    cluster_metrics.hard_impact_ratio_high,
    cluster_metrics.measure,
    cluster_metrics.threshold,
    cluster_metrics.compared_with,
    coalesce(shortfalls.failing_since, shortfalls.short_since) as since,
    coalesce(shortfalls.failing_since, shortfalls.short_since) = latest_runs.as_of as is_new
from fairsoft.latest_runs
join fairsoft.cluster_metrics using (run_id)
join fairsoft.shortfalls using (run_id, model, cluster, attribute, group_name);

comment on view fairsoft.violations is
    'The cells that warn or fail in the latest run of each audit, under any model.';
comment on column fairsoft.violations.audit is 'The name of the audit in the config.';
comment on column fairsoft.violations.as_of is 'The date that the run stands for.';
comment on column fairsoft.violations.run_id is 'The run, as in runs.';
comment on column fairsoft.violations.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.violations.is_audited is
    'Whether the verdict of the run is about this model.';
comment on column fairsoft.violations.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.violations.cluster_name is
    'The name of an existing segment, or cluster 0, cluster 1 and so on.';
comment on column fairsoft.violations.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.violations.group_name is 'The group.';
comment on column fairsoft.violations.verdict is
    'fail if an upper bound is under a threshold, warn if only an estimate is, insufficient data if not judged, else pass.';
comment on column fairsoft.violations.group_size is 'Records of the group in all clusters.';
comment on column fairsoft.violations.n_records is 'Records of the group with this label.';
comment on column fairsoft.violations.mass is
    'Sum of the responsibilities of the group for the cluster.';
comment on column fairsoft.violations.share is 'mass over that of all known groups in the cluster.';
comment on column fairsoft.violations.population_share is
    'group_size over all records of known group.';
comment on column fairsoft.violations.balance is
    'share over population_share, or the inverse if that is less.';
comment on column fairsoft.violations.balance_high is
    'Upper confidence bound of balance, allowing for the number of cells.';
comment on column fairsoft.violations.impact_ratio is
    'mass over group_size, relative to the judged group for which that is highest.';
comment on column fairsoft.violations.impact_ratio_high is
    'Upper confidence bound of impact_ratio, allowing for the number of cells.';
comment on column fairsoft.violations.hard_balance is 'balance by label.';
comment on column fairsoft.violations.hard_balance_high is
    'Upper confidence bound of hard_balance, allowing for the number of cells.';
comment on column fairsoft.violations.hard_impact_ratio is 'impact_ratio by label.';
comment on column fairsoft.violations.hard_impact_ratio_high is
    'Upper confidence bound of hard_impact_ratio, allowing for the number of cells.';
comment on column fairsoft.violations.measure is
    'The column that decided a warn or a fail: balance, impact_ratio, hard_balance or hard_impact_ratio.';
comment on column fairsoft.violations.threshold is 'The threshold that measure is under.';
comment on column fairsoft.violations.compared_with is
    'The group whose rate impact_ratio is relative to.';
comment on column fairsoft.violations.since is
    'The first date of the unbroken stretch in which the cell has had this verdict or a graver one.';
comment on column fairsoft.violations.is_new is 'Whether since is the date of this run.';
