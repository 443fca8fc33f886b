"""How a run ended."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Literal

from fairsoft.audit.verdicts import Verdict
from fairsoft.errors import COULD_NOT_RUN

EXIT_STATUS = {Verdict.PASS: 0, Verdict.WARN: 0, Verdict.FAIL: 1, Verdict.INSUFFICIENT: 3}
WORST_FIRST = (2, 1, 3, 0)


@dataclass(frozen=True)
class Outcome:
    run_id: str
    audit: str
    as_of: date
    trial: bool
    status: Literal["completed", "failed"]
    verdict: Verdict | None = None  # None if the run failed
    reasons: tuple[str, ...] = ()  # for the verdict, the gravest first, drift alerts included
    drift_alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # worth knowing, but without bearing on the verdict
    error: str | None = None

    @property
    def exit_status(self) -> int:
        return COULD_NOT_RUN if self.verdict is None else EXIT_STATUS[self.verdict]


def worst_exit_status(outcomes: Iterable[Outcome]) -> int:
    return min((outcome.exit_status for outcome in outcomes), key=WORST_FIRST.index)
