create or replace view fairsoft.latest_sweep_metrics as
with latest_sweeps as (
    select distinct on (audit) audit, as_of, sweep_id
    from fairsoft.sweeps
    order by audit, started_at desc, sweep_id
)
select
    latest_sweeps.audit,
    latest_sweeps.as_of,
    latest_sweeps.sweep_id,
    sweep_metrics.n_clusters,
    sweep_metrics.method,
    sweep_metrics.min_balance,
    sweep_metrics.attribute,
    sweep_metrics.metric,
    sweep_metrics.mean,
    sweep_metrics.standard_error,
    sweep_points.verdict
from latest_sweeps
join fairsoft.sweep_metrics on sweep_metrics.sweep_id = latest_sweeps.sweep_id
join fairsoft.sweep_points
    on sweep_points.sweep_id = sweep_metrics.sweep_id
    and sweep_points.n_clusters = sweep_metrics.n_clusters
    and sweep_points.method = sweep_metrics.method
    and sweep_points.min_balance = sweep_metrics.min_balance;

comment on view fairsoft.latest_sweep_metrics is
    'sweep_metrics for the newest sweep of each audit.';
comment on column fairsoft.latest_sweep_metrics.audit is 'The name of the audit in the config.';
comment on column fairsoft.latest_sweep_metrics.as_of is 'The date for which the source was read.';
comment on column fairsoft.latest_sweep_metrics.sweep_id is 'The sweep, as in sweeps.';
comment on column fairsoft.latest_sweep_metrics.n_clusters is 'The cluster count.';
comment on column fairsoft.latest_sweep_metrics.method is
    'blind, or the fairlets of a fair model: mwd, euclidean, tree or none.';
comment on column fairsoft.latest_sweep_metrics.min_balance is
    'The soft balance that was asked for. 0 for blind, and for fairlets alone.';
comment on column fairsoft.latest_sweep_metrics.attribute is
    'A protected column or an intersection. NULL for a metric of fit.';
comment on column fairsoft.latest_sweep_metrics.metric is
    'By attribute: soft_balance, hard_balance, entropy_ratio, impact_ratio, guaranteed_balance. Of fit: cost, mixture_cost, fairlet_cost, squared_distance, log_likelihood, objective, bic, fairlet_log_likelihood, uncertainty, stability.';
comment on column fairsoft.latest_sweep_metrics.mean is 'The mean over seeds.';
comment on column fairsoft.latest_sweep_metrics.standard_error is
    'Of the mean, by the jackknife over seeds. NULL with one seed, and for stability with two.';
comment on column fairsoft.latest_sweep_metrics.verdict is
    'What an audit with the settings of this point gives its fair model.';
