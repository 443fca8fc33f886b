-- One row for each audit whose latest verdict should stop the build.
select audit, as_of, verdict, run_id
from {{ source('fairsoft', 'latest_runs') }}
where verdict in ('{{ var("fairsoft_failing_verdicts") | join("', '") }}')
