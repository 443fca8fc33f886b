-- Attempts that could not run, for dates that still have no result.
select runs.audit, runs.as_of, runs.started_at, runs.error
from fairsoft.runs
left join fairsoft.current_runs using (audit, as_of)
where runs.status = 'failed' and not runs.is_trial and current_runs.run_id is null
order by runs.started_at desc;
