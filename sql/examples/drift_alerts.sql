-- The nights on which balance fell by more than max_balance_drop, and what else changed.
select audit, as_of, attribute, previous_balance, soft_balance, moved_share, changes
from fairsoft.trend
where is_alert
order by as_of desc, audit, attribute;
