"""What `fairsoft run` calls."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairsoft.audit.run import Outcome, Request
from fairsoft.config import load_config
from fairsoft.errors import FairsoftError

from .server import any_server

logger = logging.getLogger(__name__)


def run_audits(config_path: Path, requests: Sequence[Request]) -> Iterator[Outcome]:
    """A flow run for each request. Outcomes come in the same order."""
    config_path = config_path.resolve()
    scheduler = load_config(config_path).dask
    with any_server():
        from .audit import run_audit
        from .dask import audits_on_cluster

        n_done = 0
        if scheduler and len(requests) > 1:
            try:
                for outcome in audits_on_cluster(scheduler, run_audit, config_path, requests):
                    n_done += 1
                    yield outcome
            except FairsoftError as error:
                # From here each audit gets its row and its alert, and some may need no cluster.
                logger.warning("%s The remaining audits are run from this machine.", error)
        for request in requests[n_done:]:
            yield run_audit(config_path, request)
