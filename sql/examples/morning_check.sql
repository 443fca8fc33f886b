-- Each audit's latest verdict, with the gravest reason for it.
select latest_runs.audit, latest_runs.as_of, latest_runs.verdict, reasons.message
from fairsoft.latest_runs
join fairsoft.reasons using (run_id)
where reasons.position = 0
order by latest_runs.audit;
