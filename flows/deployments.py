"""A deployment for each audit of a config."""

import socket
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.filters import FlowFilter, FlowFilterName
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from fairsoft.config import Audit, Config
from fairsoft.errors import InputError

from . import PREFECT_DEFAULTS
from .audit import FLOW_NAME, run_name
from .connection import QUIET
from .deployed import CONFIG_VARIABLE, SETTING_OF_FIELD, with_model, without_model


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
