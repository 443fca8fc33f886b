"""One member of the ensemble: from a table made ready, a blind fit, fairlets and a fair fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairsoft.errors import InputError
from fairsoft.limits import MAX_FEATURES, MAX_GROUP_CLUSTER_PAIRS
from fairsoft.numerics.balance.constraints import Promise
from fairsoft.numerics.balance.projection import Placement
from fairsoft.numerics.balance.tilt import entropy, softmax
from fairsoft.numerics.blocks import Floats, Ints, map_chunks, map_parallel, serial_blas, sum_chunks
from fairsoft.numerics.em import Optimum, fit_mixture, seed_mixture
from fairsoft.numerics.encoding import Encoding, Features
from fairsoft.numerics.fairlets.decomposition import Sides, decompose, fairlet_cost
from fairsoft.numerics.groups import Attribute
from fairsoft.numerics.mixture import Family, Mixture, n_monomials
from fairsoft.numerics.units import Fairlets, Units, record_cells
from fairsoft.settings import Settings

# EM sees a sample of this size, or more for a mixture with many parameters. Fitting p parameters
# to n points loses about p / 2n of log-likelihood, which this keeps under 0.005.
SAMPLE_UNITS = 50_000
SAMPLE_PER_PARAMETER = 100


@dataclass(frozen=True)
class Batch:
    """Records to be placed, and the promise made about them."""

    records: Units
    order: Ints  # (records,) where each of `records` stood in the input
    attribute_names: tuple[str, ...]
    promise: Promise

    @classmethod
    def of(
        cls,
        features: Floats,
        attributes: Sequence[Attribute],
        encoding: Encoding,
        settings: Settings,
        min_group_size: int,
    ) -> Self:
        judged = [attribute.counts >= min_group_size for attribute in attributes]
        promise = Promise(settings.min_balance, judged)
        n_groups = sum(map(len, judged))
        if promise.binds and n_groups * settings.n_clusters > MAX_GROUP_CLUSTER_PAIRS:
            raise InputError(
                f"{n_groups:,} groups times {settings.n_clusters} clusters is past the limit of "
                f"{MAX_GROUP_CLUSTER_PAIRS:,}. Merge groups, drop an intersection or use fewer "
                "clusters."
            )
        cells, composition = record_cells(attributes, len(features))
        # MAX_CELLS fits 16 bits, for which NumPy's stable sort is linear.
        order = cells.astype(np.uint16).argsort(kind="stable").astype(np.int32)
        points = np.empty(features.shape)

        def fill(rows: slice) -> None:
            points[rows] = encoding.apply(Features.of_numbers(features[order[rows]]))

        map_chunks(fill, len(points))
        records = Units(points, np.ones(len(points)), cells[order], composition)
        return cls(records, order, tuple(attribute.name for attribute in attributes), promise)


@dataclass(frozen=True)
class Problem:
    batch: Batch
    settings: Settings
    encoding: Encoding
    family: Family
    sides: Sides | None  # None without fairlets

    @classmethod
    def of(
        cls,
        features: Floats,
        attributes: Sequence[Attribute],
        settings: Settings,
        min_group_size: int = 1,
    ) -> Self:
        """Refuse what cannot be fitted. `features` is (records, features) and finite."""
        _check_features(features, settings.n_clusters)
        encoding = Encoding.fit(Features.of_numbers(features), settings.scale)
        batch = Batch.of(features, attributes, encoding, settings, min_group_size)
        family = Family.of(batch.records.points, settings.covariance, settings.reg_covar)
        sides = None
        if attributes:
            sides = Sides.of(attributes[0], batch.promise.judged[0], batch.order, settings)
        return cls(batch, settings, encoding, family, sides)

    @property
    def guaranteed_balance(self) -> dict[str, float]:
        bounds = dict.fromkeys(self.batch.attribute_names, self.settings.min_balance)
        if self.sides:
            first = self.batch.attribute_names[0]
            bounds[first] = max(bounds[first], self.sides.balance)
        return bounds


def _check_features(features: Floats, n_clusters: int) -> None:
    if features.shape[1] > MAX_FEATURES:
        raise InputError(
            f"There are {features.shape[1]:,} features; the limit is {MAX_FEATURES}. Choose the "
            "ones that the segmentation rests on."
        )
    # The first rows nearly always settle it, without sorting the table.
    for rows in features[: 20 * n_clusters], features:
        if (n_distinct := len(np.unique(rows, axis=0))) >= n_clusters:
            return
    raise InputError(
        f"{n_clusters} clusters were asked for, but the records have only {n_distinct} distinct "
        "points. Use fewer clusters or more features."
    )


@dataclass(frozen=True)
class Scores:
    """How well one member fits the records, on the scaled features."""

    mixture_cost: float  # Eq. 20, summed over records, or over their fairlets' centres
    fairlet_cost: float  # Eq. 19, summed over records; 0 without fairlets
    log_likelihood: float  # of the mixture alone, mean over records
    objective: float  # what EM raises: the likelihood less the divergence from its posterior
    squared_distance: float  # mean over records, to the responsibility-weighted cluster means

    @property
    def cost(self) -> float:
        """Eq. 21."""
        return self.mixture_cost + self.fairlet_cost


@dataclass(frozen=True)
class Fit:
    """A member's part of one model."""

    placement: Placement
    scores: Scores
    masses: dict[str, Floats]  # for each attribute's name, (groups, clusters)
    n_iter: int
    converged: bool

    @property
    def mixture(self) -> Mixture:
        """Of the encoded features."""
        return self.placement.mixture

    def reordered(self, order: Ints) -> Self:
        """The old cluster `order[k]` as cluster k, without what ties the fit to its records."""
        placement = Placement(self.mixture.reordered(order), self.placement.covariance)
        masses = {name: mass[:, order] for name, mass in self.masses.items()}
        return replace(self, placement=placement, masses=masses)


@dataclass(frozen=True)
class Member:
    blind: Fit
    fair: Fit


@serial_blas()
def fit_member(problem: Problem, index: int) -> Member:
    """Depends on the problem and the index alone, so members can be fitted anywhere."""
    settings, batch = problem.settings, problem.batch
    records, promise = batch.records, batch.promise
    rng = np.random.default_rng([settings.random_state, index])

    sample, optima = _restarts(problem, records, rng)
    best = _best(optima)
    blind = _measured(best, Placement(best.mixture, settings.covariance), batch)
    if not problem.sides and not promise.binds:
        return Member(blind, blind)

    fairlets, cost = None, 0.0
    if problem.sides:
        ids, centres = decompose(records.points, problem.sides, blind.mixture, settings, rng)
        cost = fairlet_cost(blind.mixture, records.points, centres[ids])
        fairlets = Fairlets.of(records, ids, centres)
        if settings.refit:
            sample, optima = _restarts(problem, fairlets.centres, rng)
    if promise.binds and settings.refit:
        optima = map_parallel(
            lambda start: fit_mixture(sample, start.mixture, problem.family, settings, promise),
            optima,
        )
    best = _best(optima)
    placement = Placement.promised(
        best.mixture, settings.covariance, records, promise, fairlets, best.search
    )
    return Member(blind, _measured(best, placement, batch, cost))


def _restarts(
    problem: Problem, units: Units, rng: np.random.Generator
) -> tuple[Units, list[Optimum]]:
    """A sample of the units, and `n_init` unconstrained fits to it."""
    settings, family = problem.settings, problem.family
    parameters = settings.n_clusters * n_monomials(units.points.shape[1], family.diagonal)
    sample = units.sample(max(SAMPLE_UNITS, SAMPLE_PER_PARAMETER * parameters), rng).merged()

    def restart(own_rng: np.random.Generator) -> Optimum:
        start = seed_mixture(sample, family, settings.n_clusters, own_rng)
        return fit_mixture(sample, start, family, settings)

    return sample, map_parallel(restart, rng.spawn(settings.n_init))


def _best(optima: Sequence[Optimum]) -> Optimum:
    return max(optima, key=lambda optimum: optimum.objective)


def _measured(optimum: Optimum, placement: Placement, batch: Batch, cost: float = 0.0) -> Fit:
    scores, mass = score(placement, batch.records)
    ends = np.cumsum([len(judged) for judged in batch.promise.judged], dtype=int)
    masses = dict(zip(batch.attribute_names, np.split(mass, ends), strict=False))
    converged = optimum.converged and (placement.tilt is None or placement.tilt.nearest)
    return Fit(placement, replace(scores, fairlet_cost=cost), masses, optimum.n_iter, converged)


def score(placement: Placement, records: Units) -> tuple[Scores, Floats]:
    """The scores, and each group's mass in each cluster, (groups of all attributes, clusters)."""
    mixture = placement.mixture

    def visit(rows: slice) -> tuple[float, float, float, Floats, Floats]:
        points, cells = records.points[rows], records.cells[rows]
        table, log_joint = placement.place(records, rows)
        cost = float(np.vdot(table, mixture.mahalanobis(log_joint)))
        if placement.fairlets:
            log_joint = mixture.log_joint(points)
        likelihood = objective = softmax(log_joint)[1].sum()
        if placement.tilt or placement.fairlets:
            objective = np.vdot(table, log_joint) + entropy(table).sum()
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        cell_mass = np.zeros((records.composition.shape[0], len(table)))
        cell_mass[cells[starts]] = np.add.reduceat(table, starts, axis=1).T
        return cost, likelihood, objective, cell_mass, table @ points

    cost, likelihood, objective, cell_mass, sums = sum_chunks(visit, len(records))
    scores = Scores(
        mixture_cost=float(cost),
        fairlet_cost=0.0,
        log_likelihood=float(likelihood / len(records)),
        objective=float(objective / len(records)),
        squared_distance=squared_distance(records.points, cell_mass.sum(axis=0), sums),
    )
    return scores, records.composition.T @ cell_mass


def squared_distance(points: Floats, mass: Floats, sums: Floats) -> float:
    """The mean squared distance to the cluster means: all the scatter, less that between them."""
    between = ((sums**2).sum(axis=1)[mass > 0] / mass[mass > 0]).sum()
    return max(float(np.einsum("ij,ij->", points, points) - between), 0.0) / len(points)
