create or replace view fairsoft.latest_cluster_metrics as
select
    latest_runs.audit,
    latest_runs.as_of,
    latest_runs.run_id,
    cluster_metrics.model,
    cluster_metrics.cluster,
    cluster_metrics.cluster_name,
    cluster_metrics.attribute,
    cluster_metrics.group_name,
    cluster_metrics.group_size,
    cluster_metrics.population_share,
    cluster_metrics.mass,
    cluster_metrics.share,
    cluster_metrics.balance,
    cluster_metrics.balance_low,
    cluster_metrics.balance_high,
    cluster_metrics.impact_ratio,
    cluster_metrics.impact_ratio_low,
    cluster_metrics.impact_ratio_high,
    cluster_metrics.n_records,
    cluster_metrics.hard_share,
    cluster_metrics.hard_balance,
    cluster_metrics.hard_balance_low,
    cluster_metrics.hard_balance_high,
    cluster_metrics.hard_impact_ratio,
    cluster_metrics.hard_impact_ratio_low,
    cluster_metrics.hard_impact_ratio_high,
    cluster_metrics.verdict,
    cluster_metrics.measure,
    cluster_metrics.threshold,
    cluster_metrics.compared_with,
    cluster_metrics.hard_compared_with,
    cluster_metrics.rate,
    cluster_metrics.effective_size,
    cluster_metrics.raw_balance,
    cluster_metrics.raw_impact_ratio,
    cluster_metrics.is_favourable,
    cluster_metrics.is_waived,
    cluster_metrics.waiver_floor,
    cluster_metrics.waiver_until
from fairsoft.latest_runs
join fairsoft.cluster_metrics using (run_id);

comment on view fairsoft.latest_cluster_metrics is
    'cluster_metrics for the latest run of each audit.';
comment on column fairsoft.latest_cluster_metrics.audit is 'The name of the audit in the config.';
comment on column fairsoft.latest_cluster_metrics.as_of is 'The date that the run stands for.';
comment on column fairsoft.latest_cluster_metrics.run_id is 'The run, as in runs.';
comment on column fairsoft.latest_cluster_metrics.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.latest_cluster_metrics.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.latest_cluster_metrics.cluster_name is
    'The name of an existing segment, or cluster 0, cluster 1 and so on.';
comment on column fairsoft.latest_cluster_metrics.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.latest_cluster_metrics.group_name is 'The group.';
comment on column fairsoft.latest_cluster_metrics.group_size is
    'Records of the group in all clusters.';
comment on column fairsoft.latest_cluster_metrics.population_share is
    'group_size over all records of known group.';
comment on column fairsoft.latest_cluster_metrics.mass is
    'Sum of the responsibilities of the group for the cluster.';
comment on column fairsoft.latest_cluster_metrics.share is
    'The part of the cluster that is of the group, among known groups.';
comment on column fairsoft.latest_cluster_metrics.balance is
    'share over population_share, or the inverse if that is less.';
comment on column fairsoft.latest_cluster_metrics.balance_low is
    'Lower confidence bound of balance, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.balance_high is
    'Upper confidence bound of balance, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.impact_ratio is
    'The rate at which the group is placed in the cluster, over that of compared_with.';
comment on column fairsoft.latest_cluster_metrics.impact_ratio_low is
    'Lower confidence bound of impact_ratio, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.impact_ratio_high is
    'Upper confidence bound of impact_ratio, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.n_records is
    'Records of the group with this label.';
comment on column fairsoft.latest_cluster_metrics.hard_share is 'share by label.';
comment on column fairsoft.latest_cluster_metrics.hard_balance is 'balance by label.';
comment on column fairsoft.latest_cluster_metrics.hard_balance_low is
    'Lower confidence bound of hard_balance, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.hard_balance_high is
    'Upper confidence bound of hard_balance, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.hard_impact_ratio is 'impact_ratio by label.';
comment on column fairsoft.latest_cluster_metrics.hard_impact_ratio_low is
    'Lower confidence bound of hard_impact_ratio, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.hard_impact_ratio_high is
    'Upper confidence bound of hard_impact_ratio, allowing for the number of cells.';
comment on column fairsoft.latest_cluster_metrics.verdict is
    'fail if an upper bound is under a threshold, warn if only an estimate is, insufficient data if not judged, else pass.';
comment on column fairsoft.latest_cluster_metrics.measure is
    'The column that decided a warn or a fail: balance, impact_ratio, hard_balance or hard_impact_ratio.';
comment on column fairsoft.latest_cluster_metrics.threshold is
    'The threshold that measure is under.';
comment on column fairsoft.latest_cluster_metrics.compared_with is
    'The group whose rate impact_ratio is relative to.';
comment on column fairsoft.latest_cluster_metrics.hard_compared_with is 'compared_with by label.';
comment on column fairsoft.latest_cluster_metrics.rate is
    'How often the group is placed in the cluster: its mean responsibility.';
comment on column fairsoft.latest_cluster_metrics.effective_size is
    'How many records with plain labels would give a rate that is as sure.';
comment on column fairsoft.latest_cluster_metrics.raw_balance is
    'balance before strata or the correction of estimated groups, and in an audit with weights alone, before those. Else the same as balance.';
comment on column fairsoft.latest_cluster_metrics.raw_impact_ratio is 'impact_ratio, likewise.';
comment on column fairsoft.latest_cluster_metrics.is_favourable is
    'Whether the segment is favourable, so that too few of a group there counts. Nothing counts in the others. NULL if the model has no favourable segments.';
comment on column fairsoft.latest_cluster_metrics.is_waived is
    'Whether the cell is under a threshold, but not under the floor of its waiver. It then warns.';
comment on column fairsoft.latest_cluster_metrics.waiver_floor is
    'The floor of the waiver in force for the cell, if there is one.';
comment on column fairsoft.latest_cluster_metrics.waiver_until is
    'The last date that the waiver covers.';
