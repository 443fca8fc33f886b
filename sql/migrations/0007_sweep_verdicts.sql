-- Format 7: what a sweep decided. Sweeps stored in an earlier format have NULL in these columns.

alter table fairsoft.sweep_points add column verdict text;
alter table fairsoft.sweep_points add column reason text;
alter table fairsoft.sweep_points add column n_shortfalls integer;
alter table fairsoft.sweep_points add column balance double precision;
alter table fairsoft.sweep_points add column impact_ratio double precision;
alter table fairsoft.sweep_points add column squared_distance double precision;
comment on column fairsoft.sweep_points.verdict is
    'What an audit with the settings of this point gives its fair model. NULL if it was not fitted.';
comment on column fairsoft.sweep_points.reason is 'The gravest reason for that verdict.';
comment on column fairsoft.sweep_points.n_shortfalls is
    'Pairs of cluster and group that warn or fail in that model.';
comment on column fairsoft.sweep_points.balance is
    'The least soft balance of that model, over all attributes.';
comment on column fairsoft.sweep_points.impact_ratio is
    'The least impact ratio of that model, over all attributes.';
comment on column fairsoft.sweep_points.squared_distance is
    'The mean squared distance of that model, as in models.';

alter table fairsoft.sweeps add column recommended_n_clusters integer;
alter table fairsoft.sweeps add column recommended_method text;
alter table fairsoft.sweeps add column recommended_min_balance double precision;
alter table fairsoft.sweeps add column recommendation text;
comment on column fairsoft.sweeps.recommended_n_clusters is
    'The cluster count to take. NULL if no fair model was fitted.';
comment on column fairsoft.sweeps.recommended_method is 'The value of fairlets to take.';
comment on column fairsoft.sweeps.recommended_min_balance is
    'The min_balance to take. It may be one that sweep_points lacks.';
comment on column fairsoft.sweeps.recommendation is 'Why, in words.';
