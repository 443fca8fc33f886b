-- Each cluster of the latest runs, in a few words.
select latest_runs.audit, clusters.model, clusters.cluster_name, clusters.share, clusters.description
from fairsoft.latest_runs
join fairsoft.clusters using (run_id)
order by latest_runs.audit, clusters.model, clusters.cluster;
