"""The fits at one cluster count: each fair method and the blind model, from each seed."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fairsoft.audit.provenance import error_message
from fairsoft.numerics.member import Member, Solution, decomposition_log_likelihood, fit_member
from fairsoft.numerics.problem import Problem
from fairsoft.settings import Settings
from fairsoft.sources.records import Records
from fairsoft.sweep.grid import Grid, Point, blind_settings
from fairsoft.sweep.measures import Measure, measure
from fairsoft.sweep.stability import spaced_rows, stabilities

logger = logging.getLogger(__name__)

# From here on, a single fit takes long enough to be announced.
LARGE_TABLE = 100_000


@dataclass(frozen=True)
class Fitted:
    """What is kept of a point's fits. None of it grows with the table."""

    point: Point
    measures: dict[int, list[Measure]]  # for each seed; empty after an error
    n_unconverged: int = 0
    error: str | None = None


@dataclass(frozen=True)
class Fitter:
    records: Records
    own: Settings  # the audit's
    min_group_size: int
    grid: Grid

    @property
    def seeds(self) -> range:
        return range(self.own.random_state, self.own.random_state + self.grid.n_seeds)

    def fit(self, n_clusters: int) -> list[Fitted]:
        """The blind point, then the fair ones. A point that cannot be fitted holds its error."""
        blind = blind_settings(self.own, n_clusters)
        done: dict[Point, Fitted] = {}
        # Every fair fit starts from the same blind one, which needs a turn only if they all fail.
        for settings in [*self.grid.fair_settings(self.own, n_clusters), blind]:
            if (point := Point.of(settings)) in done:
                continue
            try:
                for fitted in self._fit_point(settings, with_blind=Point.of(blind) not in done):
                    done[fitted.point] = fitted
            except Exception as error:
                logger.debug("The fit failed", exc_info=True)
                done[point] = Fitted(point, {}, error=error_message(error))
        return [done.pop(Point.of(blind)), *done.values()]

    def _fit_point(self, settings: Settings, *, with_blind: bool) -> Iterator[Fitted]:
        records = self.records
        problem = Problem.of(records.features, records.attributes, settings, self.min_group_size)
        members = [_fit_seed(problem, seed) for seed in self.seeds]
        if with_blind:
            blind = blind_settings(settings, settings.n_clusters)
            unpromised = replace(problem, settings=blind, sides=None)
            yield self._measured(unpromised, [member.blind for member in members])
        fair = self._measured(problem, [member.fair for member in members])
        for measures, member in zip(fair.measures.values(), members, strict=True):
            if (likelihood := decomposition_log_likelihood(problem, member)) is not None:
                measures.append(Measure("fairlet_log_likelihood", likelihood))
        yield fair

    def _measured(self, problem: Problem, solutions: Sequence[Solution]) -> Fitted:
        measures = [list(measure(problem, s, self.records.attributes)) for s in solutions]
        if len(solutions) > 1:
            units = problem.batch.records
            tables = [s.placement.table(units, spaced_rows(len(units))) for s in solutions]
            for own, stability in zip(measures, stabilities(tables).tolist(), strict=True):
                own.append(Measure("stability", stability))
        return Fitted(
            Point.of(problem.settings),
            dict(zip(self.seeds, measures, strict=True)),
            n_unconverged=sum(not solution.converged for solution in solutions),
        )


def _fit_seed(problem: Problem, seed: int) -> Member:
    """The fit that `n_runs=1` gives with this `random_state`."""
    if len(problem.batch.records) >= LARGE_TABLE:
        logger.info("  %s, seed %d", Point.of(problem.settings), seed)
    settings = problem.settings.model_copy(update={"random_state": seed})
    return fit_member(replace(problem, settings=settings), 0)
