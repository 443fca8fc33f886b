"""Work on a Dask cluster, through prefect-dask."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from prefect.futures import PrefectFuture

from fairsoft.audit import steps
from fairsoft.errors import InputError, UnavailableError
from fairsoft.numerics.member import Member
from fairsoft.numerics.problem import Problem

from .tasks import as_task

if TYPE_CHECKING:
    from prefect_dask import DaskTaskRunner


def fit_on_cluster(address: str, problem: Problem) -> list[Member]:
    with cluster(address) as runner:
        # As an argument it would be sent again for each member. With a copy on every worker, the
        # members spread out and the loss of one worker loses nothing.
        [shared] = runner.client.scatter([problem], broadcast=True, hash=False)
        futures = [
            runner.submit(as_task(steps.fit), {"problem": shared, "index": index})
            for index in range(problem.settings.n_runs)
        ]
        return [future.result() for future in futures]


@contextmanager
def cluster(address: str) -> Iterator["DaskTaskRunner"]:
    try:
        from distributed import KilledWorker
        from prefect_dask import DaskTaskRunner
    except ModuleNotFoundError:
        raise InputError(
            "The config names a Dask scheduler, but Dask is not installed. Install "
            "fairsoft[dask], or remove the key dask."
        ) from None
    with DaskTaskRunner(address=address) as runner:
        yield runner
