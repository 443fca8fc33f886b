"""The order of the steps, for the flow and for `--direct` alike."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from fairsoft.audit import steps
from fairsoft.audit.assessment import Assessment
from fairsoft.audit.request import Attempt
from fairsoft.numerics.member import Member, Problem
from fairsoft.sources.records import Records


def assess(
    attempt: Attempt,
    call: Callable[..., Any] = operator.call,
    fit_elsewhere: Callable[[Problem], Sequence[Member]] | None = None,
) -> Assessment:
    """Every step up to publishing. The flow gives a `call` that makes each a task."""

    # A function of its own, so that the problem and the members are freed when it returns.
    def cluster(records: Records) -> Any:
        problem = call(steps.prepare, attempt, records)
        if fit_elsewhere:
            members = fit_elsewhere(problem)
        else:
            # One at a time: a member uses every core, so more would only take more memory.
            members = [call(steps.fit, problem, index) for index in range(problem.settings.n_runs)]
        return call(steps.combine, problem, members)

    records = call(steps.read, attempt)
    baseline = call(steps.recall, attempt, records)
    clustering = cluster(records) if attempt.audit.model else None
    return cast(Assessment, call(steps.assess, attempt, records, clustering, baseline))
