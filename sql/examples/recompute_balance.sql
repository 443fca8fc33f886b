-- Soft balance by sex, from the stored responsibilities and the source itself. It equals the least
-- balance in fairsoft.latest_cluster_metrics. The source here is the demo's: put in your own.
with placed as (
    select stored.model, stored.cluster, customers.sex, stored.responsibility
    from fairsoft.latest_responsibilities as stored
    join bank.customers
        on cast(customers.customer_id as text) = stored.row_key and customers.night = stored.as_of
    where stored.audit = 'customers' and customers.sex is not null
),

cells as (
    select model, cluster, sex, sum(cast(responsibility as double precision)) as mass
    from placed
    group by model, cluster, sex
),

shares as (
    select
        model,
        mass / nullif(sum(mass) over (partition by model, cluster), 0) as share,
        sum(mass) over (partition by model, sex) / sum(mass) over (partition by model) as population
    from cells
)

select model, min(least(share, population) / greatest(share, population)) as soft_balance
from shares
where share is not null
group by model
order by model;
