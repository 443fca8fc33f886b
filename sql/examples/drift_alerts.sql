-- Each cell that fell by more than max_balance_drop and than chance explains, and what else changed.
select audit, as_of, attribute, cluster_name, group_name, measure, previous_value, value, changes
from fairsoft.current_runs
join fairsoft.cell_drift using (run_id)
order by as_of desc, audit, previous_value - value desc, attribute, cluster, group_name;
