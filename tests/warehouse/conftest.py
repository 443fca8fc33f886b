import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from tenacity import retry, stop_after_delay, wait_fixed

from fairsoft.location import Location
from tests.audit.harness import Site, people


@pytest.fixture(autouse=True)
def own_spool(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def site(database):
    site = Site(database)
    site.load(people())
    return site


@pytest.fixture
def duck(tmp_path):
    site = Site(Location(str(tmp_path / "warehouse.duckdb")))
    site.load(people())
    return site


@pytest.fixture(scope="session")
def apart(tmp_path_factory):
    """Installs packages in an environment of their own, and gives its folder of programs.

    So other versions, and tools with many dependencies, have no say in fairsoft's.
    """
    uv = shutil.which("uv") or pytest.skip("uv is not installed")

    def install(*requirements):
        folder = tmp_path_factory.mktemp("apart")
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
        command = [uv, "pip", "install", "--quiet", "--python", folder, *requirements]
        if subprocess.run(command, cwd=folder).returncode:
            pytest.skip(f"{requirements} cannot be installed")
        return folder / "bin"

    return install


@pytest.fixture(scope="session")
def serving():
    """Runs a command that takes `--port` for the length of a block, and gives it a free port."""

    @contextmanager
    def serve(*command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with subprocess.Popen([*command, "--port", str(port)]) as process:
            try:
                patiently = retry(stop=stop_after_delay(120), wait=wait_fixed(0.1))
                patiently(socket.create_connection)(("127.0.0.1", port)).close()
                yield port
            finally:
                process.kill()

    return serve
