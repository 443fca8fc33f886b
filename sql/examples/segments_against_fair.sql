-- Where the fair model would place the records of each existing segment.
select existing.audit, clusters.cluster_name as segment, fair.label as cluster, count(*) as records
from fairsoft.latest_assignments as existing
join fairsoft.assignments as fair
    on fair.run_id = existing.run_id and fair.row_key = existing.row_key and fair.model = 'fair'
join fairsoft.clusters
    on clusters.run_id = existing.run_id
    and clusters.model = existing.model
    and clusters.cluster = existing.label
where existing.model = 'existing'
group by existing.audit, clusters.cluster_name, fair.label
order by existing.audit, segment, fair.label;
