-- The groups and clusters behind each latest verdict, the least balanced first.
select
    audit, cluster_name, attribute, group_name, share, population_share, balance, verdict, since
from fairsoft.violations
where is_audited
order by balance, audit, cluster, attribute, group_name;
