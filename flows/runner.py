"""Running a config's deployments on this machine, until told to stop."""

import asyncio
import logging
import os
import signal
from collections.abc import Collection
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State
from prefect.runner import Runner
from prefect.states import Crashed

from fairsoft.config import Config, load_config
from fairsoft.errors import InputError

from .audit import record_interruption
from .deployed import CONFIG_VARIABLE, request_of
from .deployments import deployments_of, prune_deployments
from .server import Server

logger = logging.getLogger(__name__)

# Seconds. Each poll writes to the server's database, and a form sent at that instant is refused.
POLL = 5


class AuditRunner:
    def __init__(self, config_path: Path) -> None:
        self._config_path = config_path
        self._edited = _last_edit(config_path)
        config = load_config(config_path)
        os.environ[CONFIG_VARIABLE] = str(config_path)
        # One run at a time, oldest first: each uses every core, and is compared with the night
        # before. A limit kept by the server would not do, as a power cut leaves its slot taken.
        self._runner = Runner(limit=1, query_seconds=POLL, pause_on_shutdown=False)
        _end_stranded_runs(config, self._register(config))

    def run(self, server: Server | None) -> None:
        """Return on SIGTERM or Ctrl-C, which cancel a run that is under way."""
        signal.signal(signal.SIGINT, self._runner.handle_sigterm)
        asyncio.run(self._run(server))
        if server and server.process.poll() is not None:
            raise server.failure("has stopped")

    async def _run(self, server: Server | None) -> None:
        running = asyncio.create_task(self._runner.start())
        while not running.done():
            await asyncio.to_thread(self._follow_config)
            if server and server.process.poll() is not None:
                running.cancel()
            await asyncio.wait([running], timeout=POLL)
        if not running.cancelled():
            running.result()

    def _follow_config(self) -> None:
        """Keep schedules and forms as the config has them."""
        if (edited := _last_edit(self._config_path)) == self._edited:
            return
        self._edited = edited
        try:
            self._register(load_config(self._config_path))
        except InputError as error:
            logger.warning("%s", error)
        else:
            logger.info("The config was edited. Schedules and forms are up to date.")

    def _register(self, config: Config) -> list[UUID]:
        deployments = deployments_of(config, self._config_path)
        prune_deployments(config, self._config_path)
        return [cast(UUID, self._runner.add_deployment(each)) for each in deployments]


def _last_edit(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


def _end_stranded_runs(config: Config, deployment_ids: Collection[UUID]) -> None:
    """After a power cut, Prefect still takes the run of that moment to be under way."""
    under_way = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": deployment_ids},
            "state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}},
        }
    )
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=under_way):
            state: State[None] = Crashed(message="Its process is gone. Retry repeats it.")
            client.set_flow_run_state(run.id, state, force=True)
            record_interruption(config, request_of(config, run), run, state)
