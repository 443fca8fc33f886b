-- Favourable segments, strata, weights, estimated groups and waivers.

alter table fairsoft.cluster_metrics add column raw_balance double precision;
alter table fairsoft.cluster_metrics add column raw_impact_ratio double precision;
alter table fairsoft.cluster_metrics add column is_favourable boolean;
alter table fairsoft.cluster_metrics add column is_waived boolean;
alter table fairsoft.cluster_metrics add column waiver_floor double precision;
alter table fairsoft.cluster_metrics add column waiver_until date;
comment on column fairsoft.cluster_metrics.raw_balance is
    'balance before strata or the correction of estimated groups, and in an audit with weights alone, before those. Else the same as balance.';
comment on column fairsoft.cluster_metrics.raw_impact_ratio is 'impact_ratio, likewise.';
comment on column fairsoft.cluster_metrics.is_favourable is
    'Whether the segment is favourable, so that too few of a group there counts. Nothing counts in the others. NULL if the model has no favourable segments.';
comment on column fairsoft.cluster_metrics.is_waived is
    'Whether the cell is under a threshold, but not under the floor of its waiver. It then warns.';
comment on column fairsoft.cluster_metrics.waiver_floor is
    'The floor of the waiver in force for the cell, if there is one.';
comment on column fairsoft.cluster_metrics.waiver_until is 'The last date that the waiver covers.';
comment on column fairsoft.cluster_metrics.mass is
    'Sum of the responsibilities of the group for the cluster, by sampling weights with a mean of 1 if there are any.';
comment on column fairsoft.cluster_metrics.share is
    'The part of the cluster that is of the group, among known groups. Pooled or corrected as balance is.';
comment on column fairsoft.cluster_metrics.impact_ratio is
    'The rate at which the group is placed in the cluster, over that of compared_with: the reference group, or else the judged group with the highest.';
comment on column fairsoft.reasons.kind is
    'disparity, drift, data for a doubt that the data is whole, coverage, convergence, input, waiver, or basis for how the figures were made.';

create table fairsoft.stratum_metrics (
    run_id text not null,
    model text not null,
    stratum text not null,
    cluster integer not null,
    cluster_name text not null,
    attribute text not null,
    group_name text not null,
    group_size bigint not null,
    n_records bigint not null,
    rate double precision not null,
    population_share double precision not null,
    share double precision,
    balance double precision,
    balance_low double precision,
    balance_high double precision,
    impact_ratio double precision,
    impact_ratio_low double precision,
    impact_ratio_high double precision,
    compared_with text,
    is_favourable boolean,
    measure text
);
comment on table fairsoft.stratum_metrics is
    'The cells of cluster_metrics within each stratum, for the groups that it has.';
comment on column fairsoft.stratum_metrics.run_id is 'The run, as in runs.';
comment on column fairsoft.stratum_metrics.model is 'The model, as in models.';
comment on column fairsoft.stratum_metrics.stratum is 'The stratum.';
comment on column fairsoft.stratum_metrics.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.stratum_metrics.cluster_name is
    'The name of an existing segment, or cluster 0, cluster 1 and so on.';
comment on column fairsoft.stratum_metrics.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.stratum_metrics.group_name is 'The group.';
comment on column fairsoft.stratum_metrics.group_size is 'Records of the group in the stratum.';
comment on column fairsoft.stratum_metrics.n_records is 'Those of them with this label.';
comment on column fairsoft.stratum_metrics.rate is 'How often they are placed in the cluster.';
comment on column fairsoft.stratum_metrics.population_share is
    'The part of the stratum that is of the group.';
comment on column fairsoft.stratum_metrics.share is
    'And the part of the cluster within the stratum.';
comment on column fairsoft.stratum_metrics.balance is 'As in cluster_metrics, within the stratum.';
comment on column fairsoft.stratum_metrics.balance_low is 'Lower confidence bound of balance.';
comment on column fairsoft.stratum_metrics.balance_high is 'Upper confidence bound of balance.';
comment on column fairsoft.stratum_metrics.impact_ratio is
    'As in cluster_metrics, within the stratum.';
comment on column fairsoft.stratum_metrics.impact_ratio_low is
    'Lower confidence bound of impact_ratio.';
comment on column fairsoft.stratum_metrics.impact_ratio_high is
    'Upper confidence bound of impact_ratio.';
comment on column fairsoft.stratum_metrics.compared_with is
    'The group whose rate impact_ratio is relative to.';
comment on column fairsoft.stratum_metrics.is_favourable is 'As in cluster_metrics.';
comment on column fairsoft.stratum_metrics.measure is
    'balance or impact_ratio, if that shows a gap which the pooled figure hides.';

update fairsoft.cluster_metrics
set raw_balance = balance, raw_impact_ratio = impact_ratio, is_waived = false;
