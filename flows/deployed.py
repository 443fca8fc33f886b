"""A deployment for each audit, and the flows that it starts, whose parameters are the rerun form.

The form is open to everyone who can see the UI, so it names nothing to read: the audit is the
deployment's name, and the config's path comes from the environment.
"""

import logging
import os
import signal
import socket
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from prefect import Flow, flow, get_client
from prefect.client.schemas.filters import FlowFilter, FlowFilterName
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.schedules import CronSchedule
from prefect.context import FlowRunContext
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from fairsoft.audit.run import Outcome, Request
from fairsoft.config import DEFAULT_PATH, Audit, Config, load_config
from fairsoft.errors import InputError
from fairsoft.limits import MAX_CLUSTERS
from fairsoft.settings import FairletMethod

from . import PREFECT_DEFAULTS
from .audit import (
    BROKEN,
    FLOW_NAME,
    Unsuccessful,
    conduct,
    final_state,
    record_interruption,
    run_name,
)
from .notify import alert, headline
from .server import QUIET

logger = logging.getLogger(__name__)

CONFIG_VARIABLE = "FAIRSOFT_CONFIG"
SETTING_OF_FIELD = {
    "clusters": "n_clusters",
    "method": "fairlets",
    "balance": "min_balance",
    "runs": "n_runs",
    "seed": "random_state",
}

# The UI shows a date picker only for a plain date, and would then refuse its own default of None.
Day = Annotated[
    date | SkipJsonSchema[Literal[""]],
    Field(description="The date that the run stands for. Empty: the day it starts."),
]
Clusters = Annotated[int, Field(description="How many to fit.", ge=1, le=MAX_CLUSTERS)]
Method = Annotated[
    FairletMethod,
    Field(description="How fairlets are formed. mwd: model-weighted distance."),
]
Balance = Annotated[float, Field(description="Guaranteed soft balance, from 0 to 1.", ge=0, le=1)]
Runs = Annotated[int, Field(description="Members of the ensemble.", ge=1)]
Seed = Annotated[int, Field(description="Equal seeds give equal results.", ge=0)]
Trial = Annotated[
    bool,
    Field(description="Store the run, but keep it out of latest views and trend."),
]


def _on_interruption(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    if state.name != BROKEN:
        config = _load_config()
        record_interruption(config, request_of(config, flow_run), flow_run, state)


_deployable = flow(
    name=FLOW_NAME,
    persist_result=False,
    retries=0,
    on_crashed=[_on_interruption],
    on_cancellation=[_on_interruption],
)


@_deployable
def with_model(
    *,
    date: Day = "",
    clusters: Clusters,
    method: Method,
    balance: Balance,
    runs: Runs,
    seed: Seed,
    trial: Trial = False,
) -> State[Outcome]:
    return _run()


@_deployable
def without_model(*, date: Day = "", trial: Trial = False) -> State[Outcome]:
    return _run()


def request_of(config: Config, run: FlowRun) -> Request:
    """What a flow run asks for. Retry changes none of this."""
    name = _audit_name(run)
    audit = config.audit(name)
    due = run.expected_start_time and run.expected_start_time.astimezone(ZoneInfo(audit.timezone))
    request = Request(name, due and due.date())
    if run.auto_scheduled:
        return request  # Its parameters were copied days ago, and the config may have changed.
    form = run.parameters
    if form.get("date"):
        request = replace(request, as_of=date.fromisoformat(form["date"]))
    if audit.model:
        changes = {SETTING_OF_FIELD[field]: form[field] for field in SETTING_OF_FIELD.keys() & form}
        model = audit.model.model_validate(audit.model.model_dump() | changes)
        request = replace(request, model=model)
    return replace(request, trial=form.get("trial", False))


def _run() -> State[Outcome]:
    """The form is read from the flow run, as it must be once that run's process is gone."""
    _set_up_process()
    context = FlowRunContext.get()
    assert context and context.flow_run
    run = context.flow_run
    try:
        config = _load_config()
        request = request_of(config, run)
    except InputError as error:
        # Without a config there is no warehouse to record this in, and no webhook to call.
        outcome = Outcome("", _audit_name(run), date.today(), False, "failed", error=str(error))
        alert(outcome, webhook=None)
    else:
        name = f"{request.audit} {request.as_of}{' trial' if request.trial else ''}"
        with get_client(sync_client=True) as client:
            client.set_flow_run_name(run.id, name)
        outcome = conduct(config, request)
    logger.info("%s", headline(outcome))
    return final_state(outcome)


def _set_up_process() -> None:
    """The process is this run's alone, and its output is the serving process's."""
    # Ctrl-C reaches the serving process too, which cancels this run in good order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    progress = logging.getLogger("fairsoft")
    progress.setLevel(logging.INFO)
    progress.addHandler(logging.StreamHandler())
    # Prefect would end the log of a failed verdict with the traceback of an "unexpected exception".
    logging.getLogger("prefect.flow_runs").addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], Unsuccessful))
    )


def _load_config() -> Config:
    return load_config(Path(os.environ.get(CONFIG_VARIABLE, DEFAULT_PATH)))


def _audit_name(run: FlowRun) -> str:
    assert run.deployment_id
    with get_client(sync_client=True) as client:
        return client.read_deployment(run.deployment_id).name


def deployments_of(config: Config, config_path: Path) -> list[RunnerDeployment]:
    return [_deployment(name, audit, config_path) for name, audit in config.audits.items()]


def prune_deployments(config: Config, config_path: Path) -> None:
    """Delete the audits and schedules that have left the config, as applying the rest does not."""
    with get_client(sync_client=True) as client:
        audits = FlowFilter(name=FlowFilterName(any_=[FLOW_NAME]))
        for found in client.read_deployments(flow_filter=audits):
            if found.description != _description(config_path):
                continue
            if found.name not in config.audits:
                client.delete_deployment(found.id)
            elif not config.audits[found.name].schedule:
                for schedule in found.schedules:
                    client.delete_deployment_schedule(found.id, schedule.id)


def deploy_to_pool(config: Config, config_path: Path, pool: str) -> None:
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"There is no work pool named {pool!r}. Create it with `prefect work-pool create`."
            ) from None
    # A worker imports Prefect before fairsoft, which is too late for fairsoft's defaults.
    environment = PREFECT_DEFAULTS | QUIET | {CONFIG_VARIABLE: str(config_path)}
    for deployment in deployments_of(config, config_path):
        deployment.job_variables = {"env": environment}
        deployment.apply(work_pool_name=pool)
    prune_deployments(config, config_path)


def _deployment(name: str, audit: Audit, config_path: Path) -> RunnerDeployment:
    if run_name(name) != name:
        raise InputError(f"Prefect allows none of / % & > < in a name. Rename the audit {name!r}.")
    flow: Flow[..., Any] = without_model
    form = {}
    if audit.model:
        flow = with_model
        form = {field: getattr(audit.model, setting) for field, setting in SETTING_OF_FIELD.items()}
    schedules = []
    if audit.schedule:
        try:
            CronSchedule(cron=audit.schedule)
        except ValueError:
            raise InputError(
                f"Prefect cannot follow the schedule {audit.schedule!r} of audit {name!r}. Use "
                "numbers, names, ranges and steps alone."
            ) from None
        schedules = [Cron(audit.schedule, timezone=audit.timezone, slug="config")]
    return RunnerDeployment.from_flow(
        flow,
        name,
        description=_description(config_path),
        parameters=form,
        schedules=schedules,
        paused=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _description(config_path: Path) -> str:
    return f"A fairness audit from `{config_path}` on {socket.gethostname()}."
