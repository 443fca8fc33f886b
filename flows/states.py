"""How a run's outcome looks in Prefect's UI."""

from prefect.client.schemas.objects import State, StateType

from fairsoft.audit.outcome import Outcome
from fairsoft.audit.verdicts import Verdict

BROKEN = "Broken"

# The type gives the colour. Red is a finding about the data, and orange a run that gave none.
STATES = {
    Verdict.PASS: (StateType.COMPLETED, "Pass"),
    Verdict.WARN: (StateType.COMPLETED, "Warn"),
    Verdict.FAIL: (StateType.FAILED, "VerdictFail"),
    Verdict.INSUFFICIENT: (StateType.FAILED, "InsufficientData"),
    None: (StateType.CRASHED, BROKEN),
}


def final_state(outcome: Outcome) -> State[Outcome]:
    kind, name = STATES[outcome.verdict]
    return State(type=kind, name=name, message=headline(outcome), data=outcome)


def headline(outcome: Outcome) -> str:
    """Without the reasons, as they name groups and this is logged."""
    subject = f"Audit {outcome.audit!r} as of {outcome.as_of}"
    if outcome.verdict is None:
        return f"{subject} could not run. {outcome.error}"
    return f"{subject}: {outcome.verdict}{', with drift' if outcome.drift_alerts else ''}."
