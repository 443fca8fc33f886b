-- Categories and missing values: their profiles and proxies, descriptions, and the encoding.

alter table fairsoft.clusters add column description text;
comment on column fairsoft.clusters.description is
    'A few words for what sets the cluster apart, unique in its model. NULL without features or records.';

create table fairsoft.level_profiles (
    run_id text not null,
    model text not null,
    cluster integer not null,
    feature text not null,
    level text,
    share double precision,
    overall_share double precision not null
);
comment on table fairsoft.level_profiles is
    'One row for each run, model, cluster and level of a category, and one for each feature that has missing values.';
comment on column fairsoft.level_profiles.run_id is 'The run, as in runs.';
comment on column fairsoft.level_profiles.model is 'The model, as in models.';
comment on column fairsoft.level_profiles.cluster is 'The cluster, as in clusters.';
comment on column fairsoft.level_profiles.feature is 'The feature.';
comment on column fairsoft.level_profiles.level is
    'The level. Those with under 0.5% of the known values are pooled as (other). NULL for missing.';
comment on column fairsoft.level_profiles.share is
    'Its share of the cluster, weighted by responsibility. NULL in an empty cluster.';
comment on column fairsoft.level_profiles.overall_share is 'Its share of all records.';

alter table fairsoft.proxies add column kind text;
alter table fairsoft.proxies add column level text;
comment on column fairsoft.proxies.kind is
    'number (or NULL, in older runs), category or missing. The means of the last two are shares.';
comment on column fairsoft.proxies.level is
    'Of a category, the level whose share of the known values differs most between the groups.';
comment on column fairsoft.proxies.feature is
    'The feature. Whether it is missing has a row of its own, named as in income (missing).';
comment on column fairsoft.proxies.strength is
    '0 if the groups are alike, 1 if the group fixes the value: the correlation ratio, or for a category the bias-corrected V of Cramer.';

alter table fairsoft.parameters add column probabilities double precision[];
comment on column fairsoft.parameters.probabilities is
    'The probability of each level of each category, in the order of the encoding. NULL without categories.';
comment on column fairsoft.parameters.features is
    'The numeric features, in the order of mean and covariance. Under scale = rank, those are of ranks from 0 to 1.';

create table fairsoft.encodings (
    run_id text not null,
    encoding text not null
);
comment on table fairsoft.encodings is 'One row for each run that fitted clusters.';
comment on column fairsoft.encodings.run_id is 'The run, as in runs.';
comment on column fairsoft.encodings.encoding is
    'How records were read, as JSON: the centre, spread and ranks of each number, and the levels of each category.';
