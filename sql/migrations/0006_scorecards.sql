-- Scorecards, each with its test. Rows are never edited, and none is about a single record.

create table fairsoft.scorecards (
    scorecard text primary key,
    proposal_id text not null,
    audit text not null,
    as_of date not null,
    started_at timestamptz not null,
    finished_at timestamptz not null,
    kind text not null,
    meets_thresholds boolean not null,
    verdict text not null,
    verdict_before text not null,
    moved_share double precision,
    fewest_share double precision,
    cost_ratio double precision,
    n_rows bigint not null,
    n_fitted bigint not null,
    n_held_out bigint not null,
    n_earlier_tests integer not null,
    max_size_change double precision,
    margin double precision not null,
    key_column text,
    dialect text not null,
    card text not null,
    config text not null,
    input_hash text not null,
    versions text not null,
    flow_run_id text
);
comment on table fairsoft.scorecards is
    'One row for each proposed scorecard, good or not. It places records without their groups.';
comment on column fairsoft.scorecards.scorecard is 'Its name, which is never reused.';
comment on column fairsoft.scorecards.proposal_id is 'Identifies the attempt that stored it.';
comment on column fairsoft.scorecards.audit is 'The audit whose records and thresholds it was made for.';
comment on column fairsoft.scorecards.as_of is 'The date for which the source was read.';
comment on column fairsoft.scorecards.started_at is 'When the proposal began.';
comment on column fairsoft.scorecards.finished_at is 'When it was ready to store.';
comment on column fairsoft.scorecards.kind is 'repair, of the existing segments, or fresh.';
comment on column fairsoft.scorecards.meets_thresholds is
    'Whether every group that the audit judges was tested, none fell short there or on all records, and sizes kept their limit.';
comment on column fairsoft.scorecards.verdict is
    'The audit''s verdict on the held-out records, or a graver one if all records show more or the test is incomplete.';
comment on column fairsoft.scorecards.verdict_before is
    'That on the same records under the existing segments, or without any under k-means.';
comment on column fairsoft.scorecards.moved_share is 'For a repair: the share of all records that it moves.';
comment on column fairsoft.scorecards.fewest_share is
    'The least share that any repair within max_size_change must move to reach the thresholds, even one that sees groups.';
comment on column fairsoft.scorecards.cost_ratio is
    'For fresh segments: their mean squared distance over that of k-means, on held-out records.';
comment on column fairsoft.scorecards.n_rows is 'Records read.';
comment on column fairsoft.scorecards.n_fitted is 'Records fitted: those not held out, or a sample of them.';
comment on column fairsoft.scorecards.n_held_out is
    'Records kept for the test: those whose key, as text, has an MD5 that starts with c to f. With counts, a random quarter of each row''s.';
comment on column fairsoft.scorecards.n_earlier_tests is
    'Scorecards of this audit before it. They were tested on the same keys.';
comment on column fairsoft.scorecards.max_size_change is 'How far a repair could grow or shrink a segment.';
comment on column fairsoft.scorecards.margin is 'How far above the thresholds it aimed, in standard errors.';
comment on column fairsoft.scorecards.key_column is 'The key as the source spells it. NULL if there is none.';
comment on column fairsoft.scorecards.dialect is 'The SQL dialect of the source.';
comment on column fairsoft.scorecards.card is 'The rule as JSON: how columns are read, the bands and the points.';
comment on column fairsoft.scorecards.config is 'The settings of the audit as JSON, without passwords.';
comment on column fairsoft.scorecards.input_hash is 'A hash of the keys and all audited values, as in runs.';
comment on column fairsoft.scorecards.versions is
    'The versions of fairsoft, Python and the main libraries as JSON.';
comment on column fairsoft.scorecards.flow_run_id is 'The Prefect flow run, if any.';

create table fairsoft.scorecard_reasons (
    scorecard text not null,
    position integer not null,
    severity text not null,
    kind text not null,
    attribute text,
    message text not null
);
comment on table fairsoft.scorecard_reasons is 'Why each scorecard got its verdict, in words.';
comment on column fairsoft.scorecard_reasons.scorecard is 'The scorecard, as in scorecards.';
comment on column fairsoft.scorecard_reasons.position is 'The order of reading, the gravest first.';
comment on column fairsoft.scorecard_reasons.severity is 'A verdict, or note.';
comment on column fairsoft.scorecard_reasons.kind is
    'As in reasons. Here coverage is also for what the test could not show, and input for features that say nothing of the groups.';
comment on column fairsoft.scorecard_reasons.attribute is 'The attribute that it is about, if any.';
comment on column fairsoft.scorecard_reasons.message is 'The reason.';

create table fairsoft.scorecard_cells (
    scorecard text not null,
    position integer not null,
    stage text not null,
    attribute text not null,
    group_name text not null,
    segment text not null,
    group_size bigint not null,
    population_share double precision,
    n_records bigint not null,
    share double precision,
    balance double precision,
    balance_low double precision,
    balance_high double precision,
    impact_ratio double precision,
    impact_ratio_low double precision,
    impact_ratio_high double precision,
    compared_with text,
    verdict text not null,
    measure text,
    threshold double precision,
    is_favourable boolean,
    is_waived boolean
);
comment on table fairsoft.scorecard_cells is
    'The test: one row for each scorecard, stage, group and segment, on held-out records alone.';
comment on column fairsoft.scorecard_cells.scorecard is 'The scorecard, as in scorecards.';
comment on column fairsoft.scorecard_cells.position is 'The order of reading.';
comment on column fairsoft.scorecard_cells.stage is
    'after, under the scorecard; or before, under the existing segments or else k-means.';
comment on column fairsoft.scorecard_cells.attribute is 'A protected column or an intersection.';
comment on column fairsoft.scorecard_cells.group_name is 'The group.';
comment on column fairsoft.scorecard_cells.segment is 'The segment.';
comment on column fairsoft.scorecard_cells.group_size is 'The group''s held-out records.';
comment on column fairsoft.scorecard_cells.population_share is 'Their share of all those of known group.';
comment on column fairsoft.scorecard_cells.n_records is 'Those of them in the segment.';
comment on column fairsoft.scorecard_cells.share is 'The group''s share of the segment.';
comment on column fairsoft.scorecard_cells.balance is 'share over population_share, or the inverse if that is less.';
comment on column fairsoft.scorecard_cells.balance_low is 'Its lower bound. NULL if the group was not judged.';
comment on column fairsoft.scorecard_cells.balance_high is 'Its upper bound.';
comment on column fairsoft.scorecard_cells.impact_ratio is 'The group''s rate in the segment over that of compared_with.';
comment on column fairsoft.scorecard_cells.impact_ratio_low is 'Its lower bound.';
comment on column fairsoft.scorecard_cells.impact_ratio_high is 'Its upper bound.';
comment on column fairsoft.scorecard_cells.compared_with is 'The comparator group of the impact ratio.';
comment on column fairsoft.scorecard_cells.verdict is 'The cell''s verdict, as in cluster_metrics.';
comment on column fairsoft.scorecard_cells.measure is 'The measure by which it falls short. NULL if it does not.';
comment on column fairsoft.scorecard_cells.threshold is 'The threshold of that measure.';
comment on column fairsoft.scorecard_cells.is_favourable is
    'Whether the segment is favourable. Nothing counts in the others. NULL if none is.';
comment on column fairsoft.scorecard_cells.is_waived is 'Whether a waiver covers its shortfall.';

create table fairsoft.scorecard_moves (
    scorecard text not null,
    position integer not null,
    attribute text,
    group_name text,
    from_segment text not null,
    to_segment text not null,
    n_records bigint not null
);
comment on table fairsoft.scorecard_moves is
    'Where all records that were read would go, staying included: for everyone, and for each group.';
comment on column fairsoft.scorecard_moves.scorecard is 'The scorecard, as in scorecards.';
comment on column fairsoft.scorecard_moves.position is 'The order of reading.';
comment on column fairsoft.scorecard_moves.attribute is 'A protected column or an intersection. NULL for everyone.';
comment on column fairsoft.scorecard_moves.group_name is 'The group. NULL for everyone.';
comment on column fairsoft.scorecard_moves.from_segment is 'The existing segment, or without any that of k-means.';
comment on column fairsoft.scorecard_moves.to_segment is 'The scorecard''s segment.';
comment on column fairsoft.scorecard_moves.n_records is 'How many, by any sampling weights with a mean of 1.';

create table fairsoft.scorecard_points (
    scorecard text not null,
    position integer not null,
    from_segment text,
    to_segment text not null,
    feature text,
    band text,
    points bigint not null,
    n_records bigint not null,
    n_placed bigint not null
);
comment on table fairsoft.scorecard_points is
    'The points for each segment and band. The highest total wins. In a repair, staying has 0 and wins a tie.';
comment on column fairsoft.scorecard_points.scorecard is 'The scorecard, as in scorecards.';
comment on column fairsoft.scorecard_points.position is 'The order of reading. The first segment wins a tie.';
comment on column fairsoft.scorecard_points.from_segment is 'In a repair, the segment whose records get these points.';
comment on column fairsoft.scorecard_points.to_segment is 'The segment that they count towards.';
comment on column fairsoft.scorecard_points.feature is 'The feature. NULL for the points that every record starts with.';
comment on column fairsoft.scorecard_points.band is 'A range of a number, a level of a category, or missing.';
comment on column fairsoft.scorecard_points.points is 'Added to the total of a record in this band.';
comment on column fairsoft.scorecard_points.n_records is 'Records that were read and get these points.';
comment on column fairsoft.scorecard_points.n_placed is 'Those of them that end in to_segment.';

create table fairsoft.scorecard_options (
    scorecard text not null,
    position integer not null,
    balance double precision not null,
    impact_ratio double precision not null,
    price double precision not null,
    is_chosen boolean not null,
    fewest_share double precision
);
comment on table fairsoft.scorecard_options is
    'The trade-off: fits that aim ever higher, as cross-validation expects them on new records. No held-out record is used.';
comment on column fairsoft.scorecard_options.scorecard is 'The scorecard, as in scorecards.';
comment on column fairsoft.scorecard_options.position is '0 for the existing segments or k-means, then by rising aim.';
comment on column fairsoft.scorecard_options.balance is 'The least of any judged group in any segment.';
comment on column fairsoft.scorecard_options.impact_ratio is 'The least of any judged group in any segment.';
comment on column fairsoft.scorecard_options.price is 'The share of records moved, or for fresh segments the cost ratio.';
comment on column fairsoft.scorecard_options.is_chosen is 'Whether this is the scorecard that was stored.';
comment on column fairsoft.scorecard_options.fewest_share is 'The least share that any repair as fair would move.';

alter table fairsoft.runs add column scorecard text;
comment on column fairsoft.runs.scorecard is 'The scorecard that was judged as the model scorecard, if any.';

comment on column fairsoft.models.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.assignments.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.clusters.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.metrics.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.cluster_metrics.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.drift.model is 'existing, scorecard, blind or fair.';
comment on column fairsoft.profiles.model is 'existing, scorecard, blind or fair.';
comment on table fairsoft.parameters is
    'One row for each run, fitted model, ensemble member and cluster: a Gaussian in the units of the features. These are no fair rule to deploy: the fair model also needs each record''s groups.';
comment on column fairsoft.parameters.model is
    'blind or fair. Scored without the groups, the mixtures of fair can be as unfair as those of blind. See scorecards.';
