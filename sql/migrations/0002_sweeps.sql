-- Format 2: sweeps. They share no table with the nightly history.

create table fairsoft.sweeps (
    sweep_id text primary key,
    audit text not null,
    as_of date not null,
    started_at timestamptz not null,
    finished_at timestamptz not null,
    n_rows bigint not null,
    n_seeds integer not null,
    config text not null,
    input_hash text not null,
    versions text not null,
    flow_run_id text
);
comment on table fairsoft.sweeps is 'One row for each completed sweep. Rows are never edited.';
comment on column fairsoft.sweeps.sweep_id is 'Identifies the sweep.';
comment on column fairsoft.sweeps.audit is 'The name of the audit in the config.';
comment on column fairsoft.sweeps.as_of is 'The date for which the source was read.';
comment on column fairsoft.sweeps.started_at is 'When the sweep began.';
comment on column fairsoft.sweeps.finished_at is 'When the results were ready to store.';
comment on column fairsoft.sweeps.n_rows is 'Records fitted.';
comment on column fairsoft.sweeps.n_seeds is 'Fits at each point, each from another seed.';
comment on column fairsoft.sweeps.config is
    'The settings of the audit as JSON, without passwords. Each point overrides some of them.';
comment on column fairsoft.sweeps.input_hash is
    'A hash of the keys and all audited values, as in runs.';
comment on column fairsoft.sweeps.versions is
    'The versions of fairsoft, Python and the main libraries as JSON.';
comment on column fairsoft.sweeps.flow_run_id is 'The Prefect flow run, if any.';

create table fairsoft.sweep_points (
    sweep_id text not null,
    n_clusters integer not null,
    method text not null,
    min_balance double precision not null,
    n_unconverged integer not null,
    error text
);
comment on table fairsoft.sweep_points is
    'One row for each sweep, cluster count, method and min_balance, fitted or not.';
comment on column fairsoft.sweep_points.sweep_id is 'The sweep, as in sweeps.';
comment on column fairsoft.sweep_points.n_clusters is 'The cluster count.';
comment on column fairsoft.sweep_points.method is
    'blind, or the fairlets of a fair model: mwd, euclidean, tree or none.';
comment on column fairsoft.sweep_points.min_balance is
    'The soft balance that was asked for. 0 for blind, and for fairlets alone.';
comment on column fairsoft.sweep_points.n_unconverged is
    'Seeds whose fit stopped before it converged.';
comment on column fairsoft.sweep_points.error is
    'Why the point could not be fitted. NULL if it was.';

create table fairsoft.sweep_values (
    sweep_id text not null,
    n_clusters integer not null,
    method text not null,
    min_balance double precision not null,
    seed bigint not null,
    attribute text,
    metric text not null,
    value double precision not null
);
comment on table fairsoft.sweep_values is
    'One row for each fitted point, seed, attribute and metric.';
comment on column fairsoft.sweep_values.sweep_id is 'The sweep, as in sweeps.';
comment on column fairsoft.sweep_values.n_clusters is 'The cluster count.';
comment on column fairsoft.sweep_values.method is
    'blind, or the fairlets of a fair model: mwd, euclidean, tree or none.';
comment on column fairsoft.sweep_values.min_balance is
    'The soft balance that was asked for. 0 for blind, and for fairlets alone.';
comment on column fairsoft.sweep_values.seed is 'The random_state of the fit.';
comment on column fairsoft.sweep_values.attribute is
    'A protected column or an intersection. NULL for a metric of fit.';
comment on column fairsoft.sweep_values.metric is
    'By attribute: soft_balance, hard_balance, entropy_ratio, impact_ratio, guaranteed_balance. Of fit: cost, mixture_cost, fairlet_cost, squared_distance, log_likelihood, objective, bic, fairlet_log_likelihood, uncertainty, stability.';
comment on column fairsoft.sweep_values.value is 'The metric for this one fit.';

create table fairsoft.sweep_metrics (
    sweep_id text not null,
    n_clusters integer not null,
    method text not null,
    min_balance double precision not null,
    attribute text,
    metric text not null,
    mean double precision not null,
    standard_error double precision
);
comment on table fairsoft.sweep_metrics is
    'One row for each fitted point, attribute and metric: sweep_values over all seeds.';
comment on column fairsoft.sweep_metrics.sweep_id is 'The sweep, as in sweeps.';
comment on column fairsoft.sweep_metrics.n_clusters is 'The cluster count.';
comment on column fairsoft.sweep_metrics.method is
    'blind, or the fairlets of a fair model: mwd, euclidean, tree or none.';
comment on column fairsoft.sweep_metrics.min_balance is
    'The soft balance that was asked for. 0 for blind, and for fairlets alone.';
comment on column fairsoft.sweep_metrics.attribute is
    'A protected column or an intersection. NULL for a metric of fit.';
comment on column fairsoft.sweep_metrics.metric is
    'By attribute: soft_balance, hard_balance, entropy_ratio, impact_ratio, guaranteed_balance. Of fit: cost, mixture_cost, fairlet_cost, squared_distance, log_likelihood, objective, bic, fairlet_log_likelihood, uncertainty, stability.';
comment on column fairsoft.sweep_metrics.mean is 'The mean over seeds.';
comment on column fairsoft.sweep_metrics.standard_error is
    'Of the mean, by the jackknife over seeds. NULL with one seed, and for stability with two.';
