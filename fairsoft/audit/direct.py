"""The steps of an audit, one after another in this process."""

from fairsoft.audit import sequence, steps
from fairsoft.audit.outcome import Outcome
from fairsoft.audit.request import Request
from fairsoft.config import Config


def run_audit(config: Config, request: Request) -> Outcome:
    """An audit that cannot run gives a failed outcome. Only a bad name or date raises."""
    attempt = steps.begin(config, request)
    try:
        return steps.publish(attempt, sequence.assess(attempt))
    except Exception as error:
        return steps.record_failure(attempt, error)
    except KeyboardInterrupt as error:
        steps.record_failure(attempt, error)
        raise
