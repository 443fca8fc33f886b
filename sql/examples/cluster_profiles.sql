-- What sets each fair cluster apart: its means, in standard deviations from the overall mean.
select
    latest_runs.audit,
    profiles.cluster,
    profiles.feature,
    profiles.mean,
    (profiles.mean - profiles.overall_mean) / nullif(profiles.overall_deviation, 0) as difference
from fairsoft.latest_runs
join fairsoft.profiles using (run_id)
where profiles.model = 'fair'
order by latest_runs.audit, profiles.cluster, profiles.feature;
