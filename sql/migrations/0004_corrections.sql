-- The logs of `fairsoft void` and `fairsoft forget`.

alter table fairsoft.runs add column void_note text;
comment on table fairsoft.runs is
    'One row for each attempt at an audit. Only void_note is ever edited.';
comment on column fairsoft.runs.void_note is
    'Who voided the run, when and why, as in voids. NULL unless it is void.';

create table fairsoft.voids (
    run_id text primary key,
    voided_at timestamptz not null,
    voided_by text not null,
    reason text not null
);
comment on table fairsoft.voids is
    'One row for each run that was voided. Such a run is in no current view, baseline or trend.';
comment on column fairsoft.voids.run_id is 'The run, as in runs.';
comment on column fairsoft.voids.voided_at is 'When it was voided.';
comment on column fairsoft.voids.voided_by is 'The login name of whoever ran fairsoft void.';
comment on column fairsoft.voids.reason is 'Why, in their words.';

create table fairsoft.erasures (
    audit text not null,
    erased_at timestamptz not null,
    erased_by text not null,
    n_keys bigint not null,
    n_records bigint not null,
    n_rows bigint not null,
    n_unreached integer not null
);
comment on table fairsoft.erasures is
    'One row for each use of fairsoft forget. It says how many records, and never which.';
comment on column fairsoft.erasures.audit is 'The name of the audit in the config.';
comment on column fairsoft.erasures.erased_at is 'When the rows were deleted.';
comment on column fairsoft.erasures.erased_by is 'The login name of whoever ran fairsoft forget.';
comment on column fairsoft.erasures.n_keys is 'Distinct keys that were given.';
comment on column fairsoft.erasures.n_records is 'Keys for which rows were found.';
comment on column fairsoft.erasures.n_rows is 'Rows deleted, from assignments and from kept results.';
comment on column fairsoft.erasures.n_unreached is
    'Files or folders of kept results that could not be read or changed.';
