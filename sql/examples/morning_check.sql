-- Each audit's last word: its latest verdict with the gravest reason, or the error of a later night.
with broken as (
    select distinct on (runs.audit) runs.audit, runs.as_of, runs.error
    from fairsoft.runs
    left join fairsoft.latest_runs using (audit)
    where runs.status = 'failed'
        and not runs.is_trial
        and runs.run_id not in (select run_id from fairsoft.voids)
        -- An attempt that was dated ahead by mistake says nothing of the real nights.
        and extract(epoch from runs.as_of) - extract(epoch from runs.started_at) <= 86400
        and (
            latest_runs.run_id is null
            or runs.as_of > latest_runs.as_of
            or runs.started_at > latest_runs.started_at
                and (runs.as_of = latest_runs.as_of or latest_runs.is_dated_ahead)
        )
    order by runs.audit, runs.as_of desc, runs.started_at desc
)

select audit, as_of, 'could not run' as verdict, error as message, cast(null as date) as since
from broken
union all
select
    latest_runs.audit,
    latest_runs.as_of,
    latest_runs.verdict,
    case when latest_runs.is_dated_ahead then 'This run is dated ahead. ' else '' end
    || case when latest_runs.audited_model = 'fair' then 'No segmentation of yours was judged. ' else '' end
    || reasons.message,
    latest_runs.verdict_since
from fairsoft.latest_runs
join fairsoft.reasons using (run_id)
where reasons.position = 0 and latest_runs.audit not in (select audit from broken)
order by audit;
