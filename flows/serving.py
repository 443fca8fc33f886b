"""What `fairsoft serve` calls."""

import fcntl
import hashlib
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fairsoft.config import load_config
from fairsoft.errors import InputError

from .connection import existing_api_url, existing_server, own_server
from .server import start_server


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

        from .runner import AuditRunner

        runner = AuditRunner(config_path)
        on_ready(f"{server.url}/v2/deployments" if server else _existing_ui())
        runner.run(server)


def deploy(config_path: Path, pool: str) -> str:
    """Hand the audits to a work pool's workers. Returns the UI's address."""
    if not existing_api_url():
        raise InputError("Set PREFECT_API_URL to the server that has the work pool.")
    with existing_server():
        from .deployments import deploy_to_pool

        deploy_to_pool(load_config(config_path), config_path.resolve(), pool)
        return _existing_ui()


def _home(config_path: Path) -> Path:
    """Each config has a server's folder of its own, so that audits of one name do not meet."""
    prefect_home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser().resolve()
    return prefect_home / "fairsoft" / hashlib.sha256(bytes(config_path)).hexdigest()[:16]


def _existing_ui() -> str:
    from prefect.settings import get_current_settings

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
