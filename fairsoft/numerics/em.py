"""Expectation-maximisation on weighted units, blind or under the balance promise."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.cluster import kmeans_plusplus

from fairsoft.numerics.balance.constraints import Promise
from fairsoft.numerics.balance.projection import Dual, Search
from fairsoft.numerics.balance.tilt import shifted, softmax, tiltable_log_odds
from fairsoft.numerics.blocks import CHUNK_ROWS, Floats, map_chunks, sum_chunks
from fairsoft.numerics.mixture import Family, Mixture, monomials, n_monomials
from fairsoft.numerics.units import Units
from fairsoft.settings import Settings

SEEDING_STEPS = 10
# The next step corrects what is left, and the projection after the last step is exact.
STEP_TOLERANCE = 1e-2
STEP_PASSES = 20
CHUNK_MONOMIALS = 2**19  # 4 MB


@dataclass(frozen=True)
class Optimum:
    """Where EM ended."""

    mixture: Mixture
    objective: float  # mean over records
    n_iter: int
    converged: bool
    search: Search | None  # where the last projection ended


def seed_mixture(
    units: Units, family: Family, n_clusters: int, rng: np.random.Generator
) -> Mixture:
    """k-means++, a few k-means steps, then each cluster's own shape."""
    # With fewer distinct points than clusters, some clusters start alike and share their points.
    padded = np.resize(np.arange(len(units)), max(len(units), n_clusters))
    means, _ = kmeans_plusplus(
        units.points[padded],
        n_clusters,
        sample_weight=units.weights[padded],
        random_state=int(rng.integers(2**32)),
    )
    mixture = Mixture.spherical(means, family.kmeans_variances)
    for step_family in [replace(family, covariance="kmeans")] * SEEDING_STEPS + [family]:
        _, moments = _expect(units, mixture, step_family)
        mixture = step_family.maximise(moments)
    return mixture


def fit_mixture(
    units: Units,
    mixture: Mixture,
    family: Family,
    settings: Settings,
    promise: Promise | None = None,
) -> Optimum:
    """EM from `mixture`. Under a promise, its expectation step is the projection onto that."""
    dual = Dual(units, promise, settings.n_clusters) if promise else None
    search, previous = None, -np.inf
    for n_iter in range(1, settings.max_iter + 1):
        if dual:
            objective, moments, search = _expect_balanced(dual, mixture, family, search)
        else:
            objective, moments = _expect(units, mixture, family)
        mixture = family.maximise(moments)
        if abs(objective - previous) < settings.tol:
            return Optimum(mixture, objective, n_iter, True, search)
        previous = objective
    return Optimum(mixture, objective, settings.max_iter, False, search)


def _chunk_rows(n_features: int, diagonal: bool) -> int:
    return int(np.clip(CHUNK_MONOMIALS // n_monomials(n_features, diagonal), 256, CHUNK_ROWS))


def _expect(units: Units, mixture: Mixture, family: Family) -> tuple[float, Floats]:
    """The mean log-likelihood, and each cluster's sums of monomials."""

    def visit(rows: slice) -> tuple[float, Floats]:
        points, weights = units.points[rows], units.weights[rows]
        terms = monomials(points, family.diagonal)
        shared = mixture.diagonal == family.diagonal
        log_joint = mixture.coefficients @ terms if shared else mixture.log_joint(points)
        table, log_totals = softmax(log_joint)
        return float(weights @ log_totals), (table * weights) @ terms.T

    size = _chunk_rows(units.points.shape[1], family.diagonal)
    total, moments = sum_chunks(visit, len(units), size)
    return total / units.cell_weights.sum(), moments


def _expect_balanced(
    dual: Dual, mixture: Mixture, family: Family, search: Search | None
) -> tuple[float, Floats, Search]:
    units = dual.units
    size = _chunk_rows(units.points.shape[1], family.diagonal)
    log_odds = np.hstack(
        map_chunks(
            lambda rows: tiltable_log_odds(
                mixture.log_joint(units.points[rows]), family.covariance
            ),
            len(units),
            size,
        )
    )
    best, search = dual.solve(lambda rows: log_odds[:, rows], search, STEP_TOLERANCE, STEP_PASSES)

    def visit(rows: slice) -> tuple[Floats]:
        table, _ = softmax(shifted(log_odds[:, rows], best.offsets, units.cells[rows]))
        return ((table * units.weights[rows]) @ monomials(units.points[rows], family.diagonal).T,)

    (moments,) = sum_chunks(visit, len(units), size)
    return best.value, moments, search
