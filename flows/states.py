"""How a run's outcome looks in Prefect's UI."""

from typing import Any

from prefect.client.schemas.objects import State, StateType

from fairsoft.audit.outcome import Outcome
from fairsoft.audit.verdicts import Verdict
from fairsoft.errors import FairsoftError

BROKEN = "Broken"

# The type gives the colour. Red is a finding about the data, and orange a run that gave none.
STATES = {
    Verdict.PASS: (StateType.COMPLETED, "Pass"),
    Verdict.WARN: (StateType.COMPLETED, "Warn"),
    Verdict.FAIL: (StateType.FAILED, "VerdictFail"),
    Verdict.INSUFFICIENT: (StateType.FAILED, "InsufficientData"),
    None: (StateType.CRASHED, BROKEN),
}


class Unsuccessful(FairsoftError):
    """The result of a state that is not Completed, which Prefect requires to be an exception."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(headline(outcome))
        self.outcome = outcome


def final_state(outcome: Outcome) -> State[Any]:
    kind, name = STATES[outcome.verdict]
    result = outcome if kind == StateType.COMPLETED else Unsuccessful(outcome)
    return State(type=kind, name=name, message=headline(outcome), data=result)


def headline(outcome: Outcome) -> str:
    """Without the reasons, as they name groups and this is logged."""
    subject = f"Audit {outcome.audit!r} as of {outcome.as_of}"
    if outcome.verdict is None:
        return f"{subject} could not run. {outcome.error}"
    return f"{subject}: {outcome.verdict}{', with drift' if outcome.drift_alerts else ''}."
