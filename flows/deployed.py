"""The flows that schedules and the UI start. Their parameters are the rerun form.

The form is open to everyone who can see the UI, so it names nothing to read: the audit is the
deployment's name, and the config's path comes from the environment.
"""

import logging
import os
import signal
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from prefect import Flow, flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from fairsoft.audit.outcome import Outcome
from fairsoft.audit.request import Request
from fairsoft.config import DEFAULT_PATH, Config, load_config
from fairsoft.errors import InputError
from fairsoft.limits import MAX_CLUSTERS
from fairsoft.settings import FairletMethod

from .alerts import alert
from .audit import FLOW_NAME, conduct, record_interruption
from .states import BROKEN, Unsuccessful, final_state, headline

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
