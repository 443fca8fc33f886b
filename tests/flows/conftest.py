"""One Prefect server for the tests of flows, and nothing written to the user's Prefect home."""

import atexit
import os
import shutil
import tempfile

import pytest

from fairsoft.flows.connection import own_server
from fairsoft.flows.server import start_server

# Prefect reads these as it is imported, which is when the tests are collected.
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="fairsoft-tests-")
os.environ["PREFECT_TASKS_DEFAULT_RETRY_DELAY_SECONDS"] = "0.1"
os.environ.pop("PREFECT_API_URL", None)
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """A server with its UI. Flows use it, here and in child processes. Gives the API's address."""
    with (
        start_server(tmp_path_factory.mktemp("prefect")) as server,
        own_server(server),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("PREFECT_API_URL", server.api_url)
        yield server.api_url
