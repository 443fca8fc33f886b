"""Pointing Prefect at a server, with its chatter kept off the terminal.

Prefect is imported late here, so that those seconds pass while a server starts.
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import getproxies

import httpx

from fairsoft.errors import UnavailableError

from .server import HOST, Server, start_server

QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL": "CRITICAL",
    "DASK_LOGGING__DISTRIBUTED": "CRITICAL",
}
# Seconds to wait for the last logs and events to be sent.
DRAIN_WAIT = 10


def existing_api_url() -> str | None:
    """A Prefect profile does not count: results go to a server only if it is named for them."""
    return os.environ.get("PREFECT_API_URL") or None


@contextmanager
def any_server() -> Iterator[None]:
    """Run flows against `PREFECT_API_URL`, or else against a temporary server."""
    if existing_api_url():
        with existing_server():
            yield
        return
    # With a database of its own, it disturbs neither another run nor `fairsoft serve`.
    with (
        tempfile.TemporaryDirectory(prefix="fairsoft-prefect-") as home,
        start_server(Path(home), temporary=True) as server,
        own_server(server),
    ):
        yield


@contextmanager
def existing_server() -> Iterator[None]:
    with _pointed_at(os.environ["PREFECT_API_URL"]):
        from prefect import get_client

        with get_client(sync_client=True) as client:
            client.hello()
        yield


@contextmanager
def own_server(server: Server) -> Iterator[None]:
    # A company's proxy cannot reach this machine's loopback.
    bypassed = getproxies().get("no")
    os.environ.update(no_proxy=f"{bypassed},{HOST}" if bypassed else HOST)
    with _pointed_at(server.api_url):
        server.wait_until_ready()
        yield


@contextmanager
def _pointed_at(api_url: str) -> Iterator[None]:
    if not logging.getLogger("fairsoft").isEnabledFor(logging.DEBUG):
        os.environ.update(QUIET | os.environ)

    from prefect.events.worker import EventsWorker
    from prefect.logging.configuration import setup_logging
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    setup_logging()
    with temporary_settings({PREFECT_API_URL: api_url}):
        try:
            yield
        except httpx.HTTPError as error:
            address = httpx.URL(api_url).copy_with(userinfo=b"")
            reason = error.response.status_code if hasattr(error, "response") else error
            raise UnavailableError(
                f"Cannot use the Prefect server at {address}: {reason}. Check that it is running "
                "and that PREFECT_API_URL is right, or unset that variable."
            ) from None
        finally:
            # Left until exit, they would spend a minute calling a server that has stopped.
            APILogWorker.drain_all(timeout=DRAIN_WAIT)
            EventsWorker.drain_all(timeout=DRAIN_WAIT)
