"""One member of the ensemble: blind fit, fairlets, fair fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairsoft.numerics.balance.projection import Fairlets, Placement
from fairsoft.numerics.blocks import Floats, map_parallel, serial_blas
from fairsoft.numerics.em import Fit, fit_mixture, seed_mixture
from fairsoft.numerics.fairlets.centres import fairlet_cost, fairlet_log_likelihood, fairlet_medoids
from fairsoft.numerics.fairlets.decomposition import decompose, pairing_metric
from fairsoft.numerics.mixture import n_monomials
from fairsoft.numerics.problem import Problem
from fairsoft.numerics.results import Scores
from fairsoft.numerics.scoring import score
from fairsoft.numerics.units import Units, fairlet_units

# EM sees a sample of this size, or more for a mixture with many parameters. Fitting p parameters
# to n points loses about p / 2n of log-likelihood, which this keeps under 0.005.
SAMPLE_UNITS = 50_000
SAMPLE_PER_PARAMETER = 100


@dataclass(frozen=True)
class Solution:
    placement: Placement
    scores: Scores
    mass: Floats  # (groups of all attributes, clusters)
    n_iter: int
    converged: bool


@dataclass(frozen=True)
class Member:
    blind: Solution
    fair: Solution


@serial_blas()
def fit_member(problem: Problem, index: int) -> Member:
    """Depends on the problem and the index alone, so members can be fitted anywhere."""
    settings, records, promise = problem.settings, problem.batch.records, problem.batch.promise
    rng = np.random.default_rng([settings.random_state, index])

    sample, fits = _restarts(problem, records, rng)
    blind_fit = _best(fits)
    blind = _solution(blind_fit, Placement(blind_fit.mixture, settings.covariance), records)
    if not problem.sides and not promise.binds:
        return Member(blind, blind)

    fairlets, cost = None, 0.0
    if problem.sides:
        ids, centres = decompose(records.points, problem.sides, blind_fit.mixture, settings, rng)
        cost = fairlet_cost(blind_fit.mixture, records.points, centres[ids])
        fairlets = Fairlets(*fairlet_units(records, ids, centres))
        if settings.refit:
            sample, fits = _restarts(problem, fairlets.centres, rng)
    if promise.binds and settings.refit:
        fits = map_parallel(
            lambda fit: fit_mixture(sample, fit.mixture, problem.family, settings, promise), fits
        )
    fit = _best(fits)
    placement = Placement.promised(
        fit.mixture, settings.covariance, records, promise, fairlets, fit.search
    )
    return Member(blind, _solution(fit, placement, records, cost))


def decomposition_log_likelihood(problem: Problem, member: Member) -> float | None:
    """Appendix B as the paper's figure has it: to each fairlet's medoid, summed over records."""
    if not (fairlets := member.fair.placement.fairlets):
        return None
    blind, points = member.blind.placement.mixture, problem.batch.records.points
    medoids = fairlet_medoids(pairing_metric(blind, problem.settings), points, fairlets.ids)
    return fairlet_log_likelihood(blind, points, medoids[fairlets.ids])


def _restarts(problem: Problem, units: Units, rng: np.random.Generator) -> tuple[Units, list[Fit]]:
    """A sample of the units, and `n_init` unconstrained fits to it."""
    settings, family = problem.settings, problem.family
    parameters = settings.n_clusters * n_monomials(units.points.shape[1], family.diagonal)
    sample = units.sample(max(SAMPLE_UNITS, SAMPLE_PER_PARAMETER * parameters), rng).merged()

    def restart(own_rng: np.random.Generator) -> Fit:
        start = seed_mixture(sample, family, settings.n_clusters, own_rng)
        return fit_mixture(sample, start, family, settings)

    return sample, map_parallel(restart, rng.spawn(settings.n_init))


def _best(fits: Sequence[Fit]) -> Fit:
    return max(fits, key=lambda fit: fit.objective)


def _solution(fit: Fit, placement: Placement, records: Units, cost: float = 0.0) -> Solution:
    scores, mass = score(placement, records)
    converged = fit.converged and (placement.tilt is None or placement.tilt.nearest)
    return Solution(placement, replace(scores, fairlet_cost=cost), mass, fit.n_iter, converged)
