"""The steps of a sweep, one after another."""

import logging
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from typing import Any

from fairsoft.config import Config
from fairsoft.errors import FairsoftError
from fairsoft.sweep import steps
from fairsoft.sweep.grid import Grid
from fairsoft.sweep.results import Sweep

logger = logging.getLogger(__name__)


class NotStoredError(FairsoftError):
    """The warehouse did not take a finished sweep, which can still be shown."""

    def __init__(self, cause: FairsoftError, sweep: Sweep) -> None:
        super().__init__(f"The sweep is not in the warehouse. {cause}")
        self.sweep = sweep


def run_sweep(
    config: Config,
    audit: str,
    grid: Grid,
    as_of: date | None = None,
    call: Callable[..., Any] = operator.call,
    flow_run_id: str | None = None,
) -> Sweep:
    """The flow gives a `call` that makes each step a task."""
    attempt = steps.begin(config, audit, as_of, flow_run_id)
    fitter = call(steps.prepare, attempt, grid)
    # One at a time: a large fit uses every core, and small ones mostly hold Python's lock.
    fitted = [call(steps.fit, fitter, n_clusters) for n_clusters in _with_progress(grid.clusters)]
    sweep = steps.gather(attempt, fitter, fitted)
    try:
        call(steps.store, config, sweep)
    except FairsoftError as error:
        raise NotStoredError(error, sweep) from error
    return sweep


def _with_progress(counts: Sequence[int]) -> Iterator[int]:
    start = time.monotonic()
    for place, n_clusters in enumerate(counts, 1):
        spent = timedelta(seconds=round(time.monotonic() - start))
        logger.info("%s  Fitting %d clusters (%d of %d)", spent, n_clusters, place, len(counts))
        yield n_clusters
