"""What `fairsoft run` calls."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairsoft.audit.outcome import Outcome
from fairsoft.audit.request import Request

from .connection import any_server


def run_audits(config_path: Path, requests: Sequence[Request]) -> Iterator[Outcome]:
    """A flow run for each request, in order."""
    with any_server():
        from .audit import run_audit

        for request in requests:
            yield run_audit(config_path.resolve(), request)
