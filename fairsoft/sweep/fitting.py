"""The fits at one cluster count, from each seed, and what is measured on them.

docs/sweep.md describes each metric.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations

import numpy as np

from fairsoft.audit.provenance import error_message
from fairsoft.numerics.blocks import Floats
from fairsoft.numerics.encoding import Encoding
from fairsoft.numerics.fairlets.decomposition import (
    fairlet_log_likelihood,
    fairlet_medoids,
    pairing_metric,
)
from fairsoft.numerics.fairness import hard_mass, soft_mass, summarise
from fairsoft.numerics.groups import Attribute
from fairsoft.numerics.member import Fit, Member, Problem, fit_member
from fairsoft.numerics.model import average
from fairsoft.numerics.segmentation import best_order
from fairsoft.settings import Covariance, Settings
from fairsoft.sources.records import Records
from fairsoft.sweep.grid import Grid, Measure, Measurements, Point, blind_settings

logger = logging.getLogger(__name__)

# From here on, a single fit takes long enough to be announced.
LARGE_TABLE = 100_000
# On this many records, the standard error of an agreement is under 0.004.
STABILITY_RECORDS = 20_000


@dataclass(frozen=True)
class Fitter:
    records: Records
    own: Settings  # the audit's
    min_group_size: int
    grid: Grid

    @property
    def seeds(self) -> range:
        return range(self.own.random_state, self.own.random_state + self.grid.n_seeds)

    def fit(self, n_clusters: int) -> list[Measurements]:
        """The blind point, then the fair ones. A point that cannot be fitted holds its error."""
        blind = blind_settings(self.own, n_clusters)
        done: dict[Point, Measurements] = {}
        # Every fair fit starts from the same blind one, which needs a turn only if they all fail.
        for settings in [*self.grid.fair_settings(self.own, n_clusters), blind]:
            if (point := Point.of(settings)) in done:
                continue
            try:
                for found in self._fit_point(settings, with_blind=Point.of(blind) not in done):
                    done[found.point] = found
            except Exception as error:
                logger.debug("The fit failed", exc_info=True)
                done[point] = Measurements(point, {}, error=error_message(error))
        return [done.pop(Point.of(blind)), *done.values()]

    def _fit_point(self, settings: Settings, *, with_blind: bool) -> Iterator[Measurements]:
        records = self.records
        problem = Problem.of(
            records.feature_table, records.attributes, settings, self.min_group_size
        )
        members = [_fit_seed(problem, seed) for seed in self.seeds]
        if with_blind:
            blind = blind_settings(settings, settings.n_clusters)
            batch = replace(problem.batch, promise=replace(problem.batch.promise, min_balance=0))
            unpromised = replace(problem, batch=batch, settings=blind, sides=None)
            yield self._measured(unpromised, [member.blind for member in members])
        fair = self._measured(problem, [member.fair for member in members])
        for measures, member in zip(fair.measures.values(), members, strict=True):
            if (likelihood := decomposition_log_likelihood(problem, member)) is not None:
                measures.append(Measure("fairlet_log_likelihood", likelihood))
        yield fair

    def _measured(self, problem: Problem, fits: Sequence[Fit]) -> Measurements:
        measures = [list(measure(problem, fit, self.records.attributes)) for fit in fits]
        if len(fits) > 1:
            units = problem.batch.records
            tables = [fit.placement.table(units, spaced_rows(len(units))) for fit in fits]
            for own, stability in zip(measures, stabilities(tables).tolist(), strict=True):
                own.append(Measure("stability", stability))
        return Measurements(
            Point.of(problem.settings),
            dict(zip(self.seeds, measures, strict=True)),
            n_unconverged=sum(not fit.converged for fit in fits),
        )


def _fit_seed(problem: Problem, seed: int) -> Member:
    """The fit that `n_runs=1` gives with this `random_state`."""
    if len(problem.batch.records) >= LARGE_TABLE:
        logger.info("  %s, seed %d", Point.of(problem.settings), seed)
    settings = problem.settings.model_copy(update={"random_state": seed})
    return fit_member(replace(problem, settings=settings), 0)


def measure(problem: Problem, fit: Fit, attributes: Sequence[Attribute]) -> Iterator[Measure]:
    settings, scores = problem.settings, fit.scores
    n_records = len(problem.batch.records)
    in_order = np.arange(settings.n_clusters)[None]
    placed, _, _ = average(problem.batch, [fit.placement], in_order, np.float32, fair=True)

    penalty = n_parameters(settings.covariance, settings.n_clusters, problem.encoding)
    of_fit = asdict(scores) | {
        "cost": scores.cost,
        "bic": penalty * math.log(n_records) - 2 * n_records * scores.log_likelihood,
        "uncertainty": float(placed.uncertainty.mean(dtype=np.float64)),
    }
    yield from (Measure(metric, value) for metric, value in of_fit.items())

    for attribute, judged in zip(attributes, problem.batch.promise.judged, strict=True):
        if not judged.any():
            continue
        soft = summarise(soft_mass(placed.responsibilities, attribute), judged)
        hard = summarise(hard_mass(placed.labels, attribute, settings.n_clusters), judged)
        fairness = {
            "soft_balance": soft.balance,
            "hard_balance": hard.balance,
            "entropy_ratio": soft.entropy_ratio,
            "impact_ratio": soft.impact_ratio,
            "guaranteed_balance": problem.guaranteed_balance[attribute.name],
        }
        yield from (Measure(metric, value, attribute.name) for metric, value in fairness.items())


def n_parameters(covariance: Covariance, n_clusters: int, encoding: Encoding) -> int:
    """The free parameters of a mixture. Under "kmeans", weights and variances are fixed."""
    n_numbers = len(encoding.numbers)
    place = n_numbers + sum(max(category.width - 1, 0) for category in encoding.categories)
    if covariance == "kmeans":
        return n_clusters * place
    shape = n_numbers if covariance == "diag" else n_numbers * (n_numbers + 1) // 2
    return n_clusters * (1 + place + shape) - 1


def decomposition_log_likelihood(problem: Problem, member: Member) -> float | None:
    """Appendix B as the paper's figure has it: to each fairlet's medoid, summed over records."""
    if not (fairlets := member.fair.placement.fairlets):
        return None
    blind = member.blind.mixture
    points = blind.completed(problem.batch.records.points)
    medoids = fairlet_medoids(pairing_metric(blind, problem.settings), points, fairlets.ids)
    return fairlet_log_likelihood(blind, points, medoids[fairlets.ids])


def spaced_rows(n_records: int) -> slice:
    return slice(0, n_records, -(-n_records // STABILITY_RECORDS))


def stabilities(tables: Sequence[Floats]) -> Floats:
    """Each table's mean agreement with the others. Two or more tables, (clusters, records).

    Agreement is the probability that two tables give a record in common: 1 less their total
    variation distance, as a mean over records.
    """
    totals = np.zeros(len(tables))
    for a, b in combinations(range(len(tables)), 2):
        matched = tables[b][best_order(tables[a] @ tables[b].T)]
        totals[[a, b]] += np.minimum(tables[a], matched).sum(axis=0).mean()
    return totals / (len(tables) - 1)
