-- History by cell: what a later night needs to test a fall, to follow renames, and the falls found.

alter table fairsoft.cluster_metrics add column rate double precision;
alter table fairsoft.cluster_metrics add column effective_size double precision;
comment on column fairsoft.cluster_metrics.rate is
    'How often the group is placed in the cluster: its mean responsibility.';
comment on column fairsoft.cluster_metrics.effective_size is
    'How many records with plain labels would give a rate that is as sure.';

alter table fairsoft.clusters add column lineage text;
comment on column fairsoft.clusters.lineage is
    'The same for one segment on every night, through renames: as a rule, its first name.';

alter table fairsoft.metrics add column measure text;
comment on column fairsoft.metrics.measure is
    'The measure that decided the clearest shortfall, as in cluster_metrics. NULL without one.';

create table fairsoft.cell_drift (
    run_id text not null,
    model text not null,
    cluster integer not null,
    cluster_name text not null,
    attribute text not null,
    group_name text not null,
    measure text not null,
    previous_value double precision not null,
    value double precision not null,
    earliest date not null,
    latest date not null
);
comment on table fairsoft.cell_drift is
    'One row for each cell of the audited model that fell by more than max_balance_drop, and by more than chance explains.';
comment on column fairsoft.cell_drift.run_id is 'The run, as in runs.';
comment on column fairsoft.cell_drift.model is 'The audited model.';
comment on column fairsoft.cell_drift.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.cell_drift.cluster_name is
    'The name of an existing segment, or cluster 0, cluster 1 and so on.';
comment on column fairsoft.cell_drift.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.cell_drift.group_name is 'The group.';
comment on column fairsoft.cell_drift.measure is 'What fell: balance or impact_ratio.';
comment on column fairsoft.cell_drift.previous_value is
    'Its mean on the nights from earliest to latest.';
comment on column fairsoft.cell_drift.value is 'Its value in this run.';
comment on column fairsoft.cell_drift.earliest is 'The first of the nights compared with.';
comment on column fairsoft.cell_drift.latest is 'The last of the nights compared with.';

comment on column fairsoft.runs.error is
    'Why the run failed. In a completed run, why the clusterings for comparison are missing.';
comment on column fairsoft.runs.n_dropped is
    'Source rows left out of the fitted models for missing features. They are in n_rows only if existing is audited, which is judged on all.';
comment on column fairsoft.reasons.kind is
    'disparity, drift, data for a doubt that the data is whole, coverage, convergence or input.';
comment on column fairsoft.drift.is_alert is
    'Whether a cell of the attribute is in cell_drift. Never so in a trial.';

update fairsoft.cluster_metrics set rate = mass / group_size, effective_size = group_size;
update fairsoft.clusters set lineage = cluster_name;
