-- Format 1: the nightly audit. A released migration is never edited.
-- Only runs has a key, as an index makes writing records several times slower in DuckDB.

create table fairsoft.migrations (
    version integer primary key,
    applied_at timestamptz not null default current_timestamp
);
comment on table fairsoft.migrations is
    'One row for each migration applied. The highest version is the format version.';
comment on column fairsoft.migrations.version is 'The number in the name of the migration file.';
comment on column fairsoft.migrations.applied_at is 'When it was applied.';

create table fairsoft.runs (
    run_id text primary key,
    audit text not null,
    as_of date not null,
    is_trial boolean not null,
    status text not null,
    verdict text,
    audited_model text,
    error text,
    started_at timestamptz not null,
    finished_at timestamptz not null,
    n_rows bigint,
    n_dropped bigint,
    config text not null,
    input_hash text,
    versions text not null,
    previous_run_id text,
    changes text,
    flow_run_id text
);
comment on table fairsoft.runs is 'One row for each attempt at an audit. Rows are never edited.';
comment on column fairsoft.runs.run_id is
    'Identifies the attempt. A rerun or a retry has a new one.';
comment on column fairsoft.runs.audit is 'The name of the audit in the config.';
comment on column fairsoft.runs.as_of is 'The date that the run stands for.';
comment on column fairsoft.runs.is_trial is
    'Whether the run is kept out of the latest views, the trend and drift baselines.';
comment on column fairsoft.runs.status is 'completed, or failed if the audit could not run.';
comment on column fairsoft.runs.verdict is
    'pass, warn, fail or insufficient data: that of audited_model. NULL if the run failed.';
comment on column fairsoft.runs.audited_model is
    'The model that the verdict is about: existing if configured, else fair.';
comment on column fairsoft.runs.error is 'Why the run failed.';
comment on column fairsoft.runs.started_at is
    'When the attempt began. Of the runs for one date, the last to begin counts.';
comment on column fairsoft.runs.finished_at is
    'When the results were ready to store, or the attempt failed.';
comment on column fairsoft.runs.n_rows is 'Records audited.';
comment on column fairsoft.runs.n_dropped is
    'Source rows left out for missing features. They are not in n_rows.';
comment on column fairsoft.runs.config is
    'The settings of the audit as JSON, with any overrides and without passwords.';
comment on column fairsoft.runs.input_hash is
    'A hash of the keys and all audited values. Equal hashes mean equal input.';
comment on column fairsoft.runs.versions is
    'The versions of fairsoft, Python and the main libraries as JSON.';
comment on column fairsoft.runs.previous_run_id is
    'The run that this one was aligned and compared with: the current run of the latest earlier date.';
comment on column fairsoft.runs.changes is
    'Settings and versions that differ from the previous run. NULL if none do.';
comment on column fairsoft.runs.flow_run_id is 'The Prefect flow run, if any. Retries share it.';

create table fairsoft.reasons (
    run_id text not null,
    position integer not null,
    model text,
    attribute text,
    severity text not null,
    kind text not null,
    message text not null
);
comment on table fairsoft.reasons is 'One row for each finding of a run, in plain words.';
comment on column fairsoft.reasons.run_id is 'The run, as in runs.';
comment on column fairsoft.reasons.position is
    'Reading order within the run, from 0: the audited model first, the gravest first.';
comment on column fairsoft.reasons.model is
    'The model that the finding is about. NULL if it is about the whole run.';
comment on column fairsoft.reasons.attribute is 'The attribute that the finding is about, if any.';
comment on column fairsoft.reasons.severity is
    'fail, warn, insufficient data or pass, or note if it bears on no verdict.';
comment on column fairsoft.reasons.kind is 'disparity, drift, coverage, convergence or input.';
comment on column fairsoft.reasons.message is 'The finding.';

create table fairsoft.models (
    run_id text not null,
    model text not null,
    verdict text not null,
    n_clusters integer not null,
    aligned_by text,
    mean_uncertainty double precision not null,
    moved_by_fair double precision,
    cost double precision,
    mixture_cost double precision,
    fairlet_cost double precision,
    log_likelihood double precision,
    objective double precision,
    squared_distance double precision,
    agreement double precision,
    converged boolean,
    fairlet_size integer
);
comment on table fairsoft.models is
    'One row for each run and model: its verdict and its fit. Costs are NULL for existing.';
comment on column fairsoft.models.run_id is 'The run, as in runs.';
comment on column fairsoft.models.model is 'existing, blind or fair.';
comment on column fairsoft.models.verdict is
    'pass, warn, fail or insufficient data, over all attributes.';
comment on column fairsoft.models.n_clusters is 'Clusters, empty ones included.';
comment on column fairsoft.models.aligned_by is
    'What cluster ids were matched on: names, records or profiles of the previous run, or another model of this one.';
comment on column fairsoft.models.mean_uncertainty is
    'Mean entropy of the responsibilities of a record, in nats.';
comment on column fairsoft.models.moved_by_fair is
    'Share of records whose label differs from that under fair, with clusters matched one to one.';
comment on column fairsoft.models.cost is 'mixture_cost plus fairlet_cost, as a mean over members.';
comment on column fairsoft.models.mixture_cost is
    'Summed distance from records, or their fairlets, to the mixture, as a mean over members.';
comment on column fairsoft.models.fairlet_cost is
    'Summed distance from records to the centres of their fairlets, as a mean over members.';
comment on column fairsoft.models.log_likelihood is
    'Mean log density of the scaled records under the mixture, as a mean over members.';
comment on column fairsoft.models.objective is
    'log_likelihood less what the balance constraint gives up, as a mean over members.';
comment on column fairsoft.models.squared_distance is
    'Mean squared distance from scaled records to the weighted means of their clusters.';
comment on column fairsoft.models.agreement is
    'Mean agreement of the members with the ensemble. 1 if they are all alike.';
comment on column fairsoft.models.converged is 'Whether all members converged.';
comment on column fairsoft.models.fairlet_size is
    't of the (1, t)-fairlets. NULL without fairlets.';

create table fairsoft.assignments (
    run_id text not null,
    model text not null,
    row_key text not null,
    label integer not null,
    responsibilities real[] not null,
    uncertainty real not null
);
comment on table fairsoft.assignments is
    'One row for each run, model and record. Holds no protected values. keep_runs prunes it.';
comment on column fairsoft.assignments.run_id is 'The run, as in runs.';
comment on column fairsoft.assignments.model is 'existing, blind or fair.';
comment on column fairsoft.assignments.row_key is 'The key of the record, cast to text.';
comment on column fairsoft.assignments.label is
    'The one cluster that the record is placed in. Under fair, not always the most likely one.';
comment on column fairsoft.assignments.responsibilities is
    'The probability of each cluster. SQL arrays start at 1, so cluster 0 is element 1.';
comment on column fairsoft.assignments.uncertainty is
    'Entropy of the responsibilities, in nats. 0 is certain.';

create table fairsoft.clusters (
    run_id text not null,
    model text not null,
    cluster integer not null,
    cluster_name text not null,
    mass double precision not null,
    share double precision not null,
    n_records bigint not null
);
comment on table fairsoft.clusters is 'One row for each run, model and cluster.';
comment on column fairsoft.clusters.run_id is 'The run, as in runs.';
comment on column fairsoft.clusters.model is 'existing, blind or fair.';
comment on column fairsoft.clusters.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.clusters.cluster_name is
    'The name of an existing segment, or cluster 0, cluster 1 and so on.';
comment on column fairsoft.clusters.mass is
    'Sum of the responsibilities of all records for the cluster.';
comment on column fairsoft.clusters.share is 'mass over the number of records.';
comment on column fairsoft.clusters.n_records is 'Records with this label.';

create table fairsoft.metrics (
    run_id text not null,
    model text not null,
    attribute text not null,
    soft_balance double precision,
    hard_balance double precision,
    soft_entropy double precision,
    entropy_ratio double precision,
    impact_ratio double precision,
    hard_impact_ratio double precision,
    guaranteed_balance double precision,
    worst_cluster integer,
    worst_group text,
    n_groups integer not null,
    n_small_groups integer not null,
    n_unknown bigint not null,
    verdict text not null
);
comment on table fairsoft.metrics is
    'One row for each run, model and attribute: the worst case over clusters and judged groups. Measures are NULL unless two groups can be judged.';
comment on column fairsoft.metrics.run_id is 'The run, as in runs.';
comment on column fairsoft.metrics.model is 'existing, blind or fair.';
comment on column fairsoft.metrics.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.metrics.soft_balance is
    'The least balance of any cell. 1 is proportional.';
comment on column fairsoft.metrics.hard_balance is 'soft_balance by label.';
comment on column fairsoft.metrics.soft_entropy is
    'The least over groups of the sum over clusters of -share * ln(share).';
comment on column fairsoft.metrics.entropy_ratio is
    'The least over groups of the entropy of their shares, scaled to sum to 1, over ln(clusters).';
comment on column fairsoft.metrics.impact_ratio is
    'The least impact ratio of any cell. 1 is equal rates.';
comment on column fairsoft.metrics.hard_impact_ratio is 'impact_ratio by label.';
comment on column fairsoft.metrics.guaranteed_balance is
    'The soft balance that fair promises, checked on the stored values. NULL for other models.';
comment on column fairsoft.metrics.worst_cluster is 'The cluster in which soft_balance is found.';
comment on column fairsoft.metrics.worst_group is 'The group for which soft_balance is found.';
comment on column fairsoft.metrics.n_groups is 'Groups, small ones included.';
comment on column fairsoft.metrics.n_small_groups is
    'Groups under min_group_size, which are listed but not judged.';
comment on column fairsoft.metrics.n_unknown is
    'Records of unknown group. They are assigned, but are in no share or ratio.';
comment on column fairsoft.metrics.verdict is
    'pass, warn, fail or insufficient data, drift included.';

create table fairsoft.cluster_metrics (
    run_id text not null,
    model text not null,
    cluster integer not null,
    cluster_name text not null,
    attribute text not null,
    group_name text not null,
    group_size bigint not null,
    population_share double precision not null,
    mass double precision not null,
    share double precision,
    balance double precision,
    balance_low double precision,
    balance_high double precision,
    impact_ratio double precision,
    impact_ratio_low double precision,
    impact_ratio_high double precision,
    n_records bigint not null,
    hard_share double precision,
    hard_balance double precision,
    hard_balance_low double precision,
    hard_balance_high double precision,
    hard_impact_ratio double precision,
    hard_impact_ratio_low double precision,
    hard_impact_ratio_high double precision,
    verdict text not null
);
comment on table fairsoft.cluster_metrics is
    'One row, or cell, for each run, model, cluster, attribute and group. Ratios are NULL in an empty cluster, and bounds where the cell is not judged.';
comment on column fairsoft.cluster_metrics.run_id is 'The run, as in runs.';
comment on column fairsoft.cluster_metrics.model is 'existing, blind or fair.';
comment on column fairsoft.cluster_metrics.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.cluster_metrics.cluster_name is
    'The name of an existing segment, or cluster 0, cluster 1 and so on.';
comment on column fairsoft.cluster_metrics.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.cluster_metrics.group_name is 'The group.';
comment on column fairsoft.cluster_metrics.group_size is 'Records of the group in all clusters.';
comment on column fairsoft.cluster_metrics.population_share is
    'group_size over all records of known group.';
comment on column fairsoft.cluster_metrics.mass is
    'Sum of the responsibilities of the group for the cluster.';
comment on column fairsoft.cluster_metrics.share is
    'mass over that of all known groups in the cluster.';
comment on column fairsoft.cluster_metrics.balance is
    'share over population_share, or the inverse if that is less.';
comment on column fairsoft.cluster_metrics.balance_low is
    'Lower confidence bound of balance, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.balance_high is
    'Upper confidence bound of balance, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.impact_ratio is
    'mass over group_size, relative to the judged group for which that is highest.';
comment on column fairsoft.cluster_metrics.impact_ratio_low is
    'Lower confidence bound of impact_ratio, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.impact_ratio_high is
    'Upper confidence bound of impact_ratio, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.n_records is 'Records of the group with this label.';
comment on column fairsoft.cluster_metrics.hard_share is 'share by label.';
comment on column fairsoft.cluster_metrics.hard_balance is 'balance by label.';
comment on column fairsoft.cluster_metrics.hard_balance_low is
    'Lower confidence bound of hard_balance, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.hard_balance_high is
    'Upper confidence bound of hard_balance, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.hard_impact_ratio is 'impact_ratio by label.';
comment on column fairsoft.cluster_metrics.hard_impact_ratio_low is
    'Lower confidence bound of hard_impact_ratio, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.hard_impact_ratio_high is
    'Upper confidence bound of hard_impact_ratio, allowing for the number of cells.';
comment on column fairsoft.cluster_metrics.verdict is
    'fail if an upper bound is under a threshold, warn if only an estimate is, insufficient data if not judged, else pass.';

create table fairsoft.drift (
    run_id text not null,
    model text not null,
    attribute text not null,
    previous_balance double precision,
    balance_drop double precision,
    is_alert boolean not null,
    n_shared bigint not null,
    moved_share double precision,
    size_shift double precision not null
);
comment on table fairsoft.drift is
    'One row for each run, model and attribute that the previous run also had.';
comment on column fairsoft.drift.run_id is 'The run, as in runs.';
comment on column fairsoft.drift.model is 'existing, blind or fair.';
comment on column fairsoft.drift.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.drift.previous_balance is 'soft_balance in the previous run.';
comment on column fairsoft.drift.balance_drop is
    'previous_balance less soft_balance. Negative if balance rose.';
comment on column fairsoft.drift.is_alert is
    'Whether balance_drop passes max_balance_drop for the audited model. Never so in a trial.';
comment on column fairsoft.drift.n_shared is
    'Records of the model found in both runs. 0 if they cannot be matched.';
comment on column fairsoft.drift.moved_share is
    'Share of the n_shared records that changed cluster.';
comment on column fairsoft.drift.size_shift is
    'Half the summed change in the shares of the clusters: 0 is none and 1 the most.';

create table fairsoft.profiles (
    run_id text not null,
    model text not null,
    cluster integer not null,
    feature text not null,
    mean double precision,
    deviation double precision,
    overall_mean double precision not null,
    overall_deviation double precision not null
);
comment on table fairsoft.profiles is
    'One row for each run, model, cluster and feature, in the units of the feature. An empty cluster has NULL.';
comment on column fairsoft.profiles.run_id is 'The run, as in runs.';
comment on column fairsoft.profiles.model is 'existing, blind or fair.';
comment on column fairsoft.profiles.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.profiles.feature is 'The feature.';
comment on column fairsoft.profiles.mean is 'Mean in the cluster, weighted by responsibility.';
comment on column fairsoft.profiles.deviation is
    'Standard deviation in the cluster, weighted by responsibility.';
comment on column fairsoft.profiles.overall_mean is 'Mean over all records.';
comment on column fairsoft.profiles.overall_deviation is 'Standard deviation over all records.';

create table fairsoft.proxies (
    run_id text not null,
    attribute text not null,
    feature text not null,
    strength double precision not null,
    lowest_group text not null,
    lowest_mean double precision not null,
    highest_group text not null,
    highest_mean double precision not null
);
comment on table fairsoft.proxies is
    'One row for each run, attribute and feature: how far the feature tells the judged groups apart.';
comment on column fairsoft.proxies.run_id is 'The run, as in runs.';
comment on column fairsoft.proxies.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.proxies.feature is 'The feature.';
comment on column fairsoft.proxies.strength is
    'The correlation ratio: 0 if the groups have one mean, 1 if the group fixes the value.';
comment on column fairsoft.proxies.lowest_group is 'The group with the lowest mean.';
comment on column fairsoft.proxies.lowest_mean is 'The mean of lowest_group.';
comment on column fairsoft.proxies.highest_group is 'The group with the highest mean.';
comment on column fairsoft.proxies.highest_mean is 'The mean of highest_group.';

create table fairsoft.members (
    run_id text not null,
    model text not null,
    member integer not null,
    cost double precision,
    mixture_cost double precision,
    fairlet_cost double precision,
    log_likelihood double precision,
    objective double precision,
    squared_distance double precision,
    agreement double precision,
    n_iter integer not null,
    converged boolean not null
);
comment on table fairsoft.members is 'One row for each run, fitted model and ensemble member.';
comment on column fairsoft.members.run_id is 'The run, as in runs.';
comment on column fairsoft.members.model is 'existing, blind or fair.';
comment on column fairsoft.members.member is 'The ensemble member, from 0.';
comment on column fairsoft.members.cost is 'mixture_cost plus fairlet_cost.';
comment on column fairsoft.members.mixture_cost is
    'Summed distance from records, or their fairlets, to the mixture.';
comment on column fairsoft.members.fairlet_cost is
    'Summed distance from records to the centres of their fairlets.';
comment on column fairsoft.members.log_likelihood is
    'Mean log density of the scaled records under the mixture.';
comment on column fairsoft.members.objective is
    'log_likelihood less what the balance constraint gives up.';
comment on column fairsoft.members.squared_distance is
    'Mean squared distance from scaled records to the weighted means of their clusters.';
comment on column fairsoft.members.agreement is
    '1 less the mean total variation between the member and the ensemble.';
comment on column fairsoft.members.n_iter is 'EM steps taken.';
comment on column fairsoft.members.converged is 'Whether the fit settled within max_iter steps.';

create table fairsoft.member_metrics (
    run_id text not null,
    model text not null,
    member integer not null,
    attribute text not null,
    soft_balance double precision,
    soft_entropy double precision,
    entropy_ratio double precision,
    impact_ratio double precision
);
comment on table fairsoft.member_metrics is
    'One row for each run, fitted model, ensemble member and attribute.';
comment on column fairsoft.member_metrics.run_id is 'The run, as in runs.';
comment on column fairsoft.member_metrics.model is 'existing, blind or fair.';
comment on column fairsoft.member_metrics.member is 'The ensemble member, from 0.';
comment on column fairsoft.member_metrics.attribute is
    'A protected column, or an intersection such as sex x region.';
comment on column fairsoft.member_metrics.soft_balance is 'As in metrics, for this member alone.';
comment on column fairsoft.member_metrics.soft_entropy is 'As in metrics, for this member alone.';
comment on column fairsoft.member_metrics.entropy_ratio is 'As in metrics, for this member alone.';
comment on column fairsoft.member_metrics.impact_ratio is 'As in metrics, for this member alone.';

create table fairsoft.parameters (
    run_id text not null,
    model text not null,
    member integer not null,
    cluster integer not null,
    features text[] not null,
    weight double precision not null,
    mean double precision[] not null,
    covariance double precision[] not null
);
comment on table fairsoft.parameters is
    'One row for each run, fitted model, ensemble member and cluster: a Gaussian in the units of the features.';
comment on column fairsoft.parameters.run_id is 'The run, as in runs.';
comment on column fairsoft.parameters.model is 'existing, blind or fair.';
comment on column fairsoft.parameters.member is 'The ensemble member, from 0.';
comment on column fairsoft.parameters.cluster is
    'The cluster, from 0, aligned with the previous run.';
comment on column fairsoft.parameters.features is
    'The features, in the order of mean and covariance.';
comment on column fairsoft.parameters.weight is 'The weight of the component in the mixture.';
comment on column fairsoft.parameters.mean is 'The mean vector.';
comment on column fairsoft.parameters.covariance is 'The covariance matrix, row after row.';
