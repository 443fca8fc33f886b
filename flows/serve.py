"""`fairsoft serve`: running a config's deployments on this machine, until told to stop."""

import asyncio
import fcntl
import hashlib
import logging
import os
import signal
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.states import Crashed

from fairsoft.config import Config, load_config
from fairsoft.errors import InputError

from .audit import record_interruption
from .deployed import CONFIG_VARIABLE, deploy_to_pool, deployments_of, prune_deployments, request_of
from .server import Server, existing_api_url, existing_server, own_server, start_server

logger = logging.getLogger(__name__)

# Seconds. Each poll writes to the server's database, and a form sent at that instant is refused.
POLL = 5


def serve(config_path: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Run audits on schedule and on request. `on_ready` is given the UI's address."""
    config_path = config_path.resolve()
    home = _home(config_path)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(_sole_use_of(home, config_path))
        server = None
        if existing_api_url():
            stack.enter_context(existing_server())
        else:
            server = stack.enter_context(start_server(home, port))
            stack.enter_context(own_server(server))

        runner = AuditRunner(config_path)
        on_ready(f"{server.url}/v2/deployments" if server else _existing_ui())
        runner.run(server)


def deploy(config_path: Path, pool: str) -> str:
    """Hand the audits to a work pool's workers. Returns the UI's address."""
    if not existing_api_url():
        raise InputError("Set PREFECT_API_URL to the server that has the work pool.")
    with existing_server():
        deploy_to_pool(load_config(config_path), config_path.resolve(), pool)
        return _existing_ui()


def _home(config_path: Path) -> Path:
    """Each config has a server's folder of its own, so that audits of one name do not meet."""
    prefect_home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser().resolve()
    return prefect_home / "fairsoft" / hashlib.sha256(bytes(config_path)).hexdigest()[:16]


def _existing_ui() -> str:
    return str(get_current_settings().ui_url)


@contextmanager
def _sole_use_of(home: Path, config_path: Path) -> Iterator[None]:
    """A second `serve` would take the first one's runs for stranded. The lock dies with us."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{config_path} is being served already. Stop that first.") from None
        yield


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
