"""The audit as a flow: a task for each step and member, and a state for each ending."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from prefect import Flow, flow
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.runtime import flow_run as this_run
from pydantic import TypeAdapter

from fairsoft.audit import run as steps
from fairsoft.audit.run import Outcome, Request
from fairsoft.audit.verdicts import Verdict
from fairsoft.config import Config, load_config
from fairsoft.errors import FairsoftError
from fairsoft.numerics.member import Member, Problem

from .dask import fit_on_cluster
from .notify import alert, attach, headline
from .tasks import run_task

logger = logging.getLogger(__name__)

FLOW_NAME = "fairsoft-audit"
BROKEN = "Broken"

# The type gives the colour. Red is a finding about the data, and orange a run that gave none.
STATES = {
    Verdict.PASS: (StateType.COMPLETED, "Pass"),
    Verdict.WARN: (StateType.COMPLETED, "Warn"),
    Verdict.FAIL: (StateType.FAILED, "VerdictFail"),
    Verdict.INSUFFICIENT: (StateType.FAILED, "InsufficientData"),
    None: (StateType.CRASHED, BROKEN),
}


def conduct(config: Config, request: Request) -> Outcome:
    """The body of a flow. An audit that cannot run gives a failed outcome."""
    attempt = steps.begin(config, replace(request, flow_run_id=this_run.id))
    on_cluster = partial(_fit_on, config.dask) if config.dask else None
    assessment = None
    try:
        assessment = steps.work(attempt, run_task, on_cluster)
        outcome = run_task(steps.publish, attempt, assessment)
    except Exception as error:
        outcome = steps.record_failure(attempt, error)
        # The run that publishes kept results does not read them, so their news is told now.
        if assessment and steps.is_kept(attempt):
            alert(assessment.outcome, config.webhook)
    del assessment
    alert(outcome, config.webhook)
    if outcome.status == "completed":
        run_task(attach, config, outcome)
    return outcome


def _fit_on(scheduler: str, problem: Problem) -> list[Member]:
    return run_task(fit_on_cluster, scheduler, problem)


def record_interruption(config: Config, request: Request, run: FlowRun, state: State[Any]) -> None:
    """End the attempt of a flow run that was stopped or killed, and so could not do it itself."""
    attempt = steps.begin(config, replace(request, flow_run_id=str(run.id)))
    attempt = replace(attempt, started_at=run.start_time or attempt.started_at)
    error = FairsoftError(f"The run was interrupted. {state.message or ''}".strip())
    outcome = steps.record_failure(attempt, error)
    logger.warning("%s", headline(outcome))
    alert(outcome, config.webhook)


def _on_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    if state.name != BROKEN:
        request = TypeAdapter(Request).validate_python(flow_run.parameters["request"])
        config = load_config(Path(flow_run.parameters["config_path"]))
        record_interruption(config, request, flow_run, state)


@flow(
    name=FLOW_NAME,
    flow_run_name=lambda: run_name(this_run.parameters["request"].audit),
    persist_result=False,
    retries=0,
    on_crashed=[_on_crash],
)
def audit_flow(config_path: Path, request: Request) -> State[Outcome]:
    """Audit one table. Parameters are stored, so the config is given by its path."""
    return final_state(conduct(load_config(config_path), request))


def run_name(audit: str) -> str:
    return audit.translate(dict.fromkeys(map(ord, "/%&><"), "-"))


def run_audit(config_path: Path, request: Request) -> Outcome:
    try:
        # A flow's caller gets the result of the state that it returns.
        return cast(Outcome, audit_flow(config_path, request))
    except Unsuccessful as ending:
        return ending.outcome


class Unsuccessful(FairsoftError):
    """The result of a state that is not Completed, which Prefect requires to be an exception."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(headline(outcome))
        self.outcome = outcome


def final_state(outcome: Outcome) -> State[Any]:
    kind, name = STATES[outcome.verdict]
    result = outcome if kind == StateType.COMPLETED else Unsuccessful(outcome)
    return State(type=kind, name=name, message=headline(outcome), data=result)
