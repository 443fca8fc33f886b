"""The steps of an audit, one after another in this process."""

from fairsoft.audit import steps
from fairsoft.audit.assessment import Assessment
from fairsoft.audit.outcome import Outcome
from fairsoft.audit.request import Attempt, Request
from fairsoft.config import Config
from fairsoft.numerics.results import Clustering
from fairsoft.sources.records import Records


def run_audit(config: Config, request: Request) -> Outcome:
    """An audit that cannot run gives a failed outcome. Only an unknown audit's name raises."""
    attempt = steps.begin(config, request)
    try:
        return steps.publish(attempt, _assess(attempt))
    except Exception as error:
        return steps.record_failure(attempt, error)
    except KeyboardInterrupt as error:
        steps.record_failure(attempt, error)
        raise


# These are functions so that their large arrays are freed before the next stage.


def _assess(attempt: Attempt) -> Assessment:
    records = steps.read(attempt)
    baseline = steps.recall(attempt, records)
    clustering = _cluster(attempt, records) if attempt.audit.model else None
    return steps.assess(attempt, records, clustering, baseline)


def _cluster(attempt: Attempt, records: Records) -> Clustering:
    problem = steps.prepare(attempt, records)
    members = [steps.fit(problem, index) for index in range(problem.settings.n_runs)]
    return steps.combine(problem, members)
