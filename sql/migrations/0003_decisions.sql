-- Format 3: what decided each cell. Runs stored in an earlier format have NULL in these columns.

alter table fairsoft.cluster_metrics add column measure text;
alter table fairsoft.cluster_metrics add column threshold double precision;
alter table fairsoft.cluster_metrics add column compared_with text;
alter table fairsoft.cluster_metrics add column hard_compared_with text;
comment on column fairsoft.cluster_metrics.measure is
    'The column that decided a warn or a fail: balance, impact_ratio, hard_balance or hard_impact_ratio.';
comment on column fairsoft.cluster_metrics.threshold is 'The threshold that measure is under.';
comment on column fairsoft.cluster_metrics.compared_with is
    'The group whose rate impact_ratio is relative to.';
comment on column fairsoft.cluster_metrics.hard_compared_with is 'compared_with by label.';
