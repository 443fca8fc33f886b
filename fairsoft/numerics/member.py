"""One member of the ensemble: from a table made ready, a blind fit, fairlets and a fair fit."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairsoft.errors import InputError
from fairsoft.limits import MAX_FEATURES, MAX_GROUP_CLUSTER_PAIRS, MAX_LEVELS
from fairsoft.numerics.balance.constraints import Promise
from fairsoft.numerics.balance.projection import Placement
from fairsoft.numerics.balance.tilt import entropy, softmax
from fairsoft.numerics.blocks import (
    Bools,
    Floats,
    Ints,
    map_chunks,
    map_parallel,
    serial_blas,
    sum_chunks,
)
from fairsoft.numerics.em import Optimum, fit_mixture, seed_mixture
from fairsoft.numerics.encoding import Encoding, Features, Scatter
from fairsoft.numerics.fairlets.decomposition import Sides, decompose
from fairsoft.numerics.groups import Attribute, judged_groups
from fairsoft.numerics.mixture import Family, Mixture
from fairsoft.numerics.units import Units, record_cells
from fairsoft.settings import Settings

# EM sees a sample of this size, or more for a mixture with many parameters. Fitting p parameters
# to n points loses about p / 2n of log-likelihood, which this keeps under 0.005.
SAMPLE_UNITS = 50_000
SAMPLE_PER_PARAMETER = 100

UNWEIGHTED_PAIRING = (
    "Fairlets pair records one for one, whatever their weights. The fit and min_balance honour the "
    'weights; fairlets="none" honours them throughout.'
)
NO_PAIRING = (
    "Fairlets need each record's group, and {} is estimated, so the fair model has none. Set "
    'fairlets="none" to say so.'
)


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
        features: Features,
        attributes: Sequence[Attribute],
        encoding: Encoding,
        settings: Settings,
        min_group_size: int,
        weights: Floats | None = None,
        counts: Floats | None = None,
    ) -> Self:
        """A row stands for its count of records, and sampling weights say how much each matters."""
        present = counts if counts is not None else None if weights is None else weights > 0
        judged = [judged_groups(_sizes(a, present), max(min_group_size, 1)) for a in attributes]
        promise = Promise(settings.min_balance, judged)
        n_groups = sum(map(len, judged))
        if promise.binds and n_groups * settings.n_clusters > MAX_GROUP_CLUSTER_PAIRS:
            raise InputError(
                f"{n_groups:,} groups times {settings.n_clusters} clusters is past the limit of "
                f"{MAX_GROUP_CLUSTER_PAIRS:,}. Merge groups, drop an intersection or use fewer "
                "clusters."
            )
        cells, composition = record_cells(attributes, len(features))
        # NumPy's stable sort is linear for 16 bits, and for cells that are in order already.
        narrow = cells.astype(np.min_scalar_type(composition.shape[0]))
        order = narrow.argsort(kind="stable").astype(np.int32)
        points = np.empty((len(features), encoding.width))

        def fill(rows: slice) -> None:
            points[rows] = encoding.apply(features[order[rows]])

        map_chunks(fill, len(points))
        own = _row_weights(weights, counts)
        records = Units(
            points, np.ones(len(points)) if own is None else own[order], cells[order], composition
        )
        return cls(records, order, tuple(attribute.name for attribute in attributes), promise)


@dataclass(frozen=True)
class Problem:
    """One table made ready for fitting: checked, encoded and sorted by cell."""

    batch: Batch
    settings: Settings
    encoding: Encoding
    family: Family
    sides: Sides | None  # None without fairlets
    caveats: tuple[str, ...] = ()  # what the settings ask for and cannot have

    @classmethod
    def of(
        cls,
        features: Features,
        attributes: Sequence[Attribute],
        settings: Settings,
        min_group_size: int = 1,
        weights: Floats | None = None,
        counts: Floats | None = None,
    ) -> Self:
        """Refuse what cannot be fitted."""
        if len(features.names) > MAX_FEATURES:
            raise InputError(
                f"There are {len(features.names):,} features; the limit is {MAX_FEATURES}. Choose "
                "the ones that the segmentation rests on."
            )
        encoding = Encoding.fit(features, settings.scale, _row_weights(weights, counts))
        if (n_slots := encoding.width - len(encoding.numbers)) > MAX_LEVELS:
            raise InputError(
                f"The categories have {n_slots:,} common levels in all; the limit is "
                f"{MAX_LEVELS:,}. Merge levels, or leave a category out."
            )
        batch = Batch.of(features, attributes, encoding, settings, min_group_size, weights, counts)
        records = batch.records
        _check_distinct(records.points, settings.n_clusters)
        family = Family.of(
            records.points, records.weights, encoding, settings.covariance, settings.reg_covar
        )
        sides, caveats = None, []
        if attributes and attributes[0].probabilities is None:
            sides = Sides.of(attributes[0], batch.promise.judged[0], batch.order, settings)
        elif attributes and settings.fairlets != "none":
            caveats.append(NO_PAIRING.format(attributes[0].name))
        if sides and np.ptp(records.weights):
            sides = replace(sides, balance=0.0)
            caveats.append(UNWEIGHTED_PAIRING)
        if caveats and not settings.min_balance:
            raise InputError(
                "Fairlets alone promise no balance for weighted records or estimated groups. Set "
                'min_balance above 0, or fairlets="none".'
            )
        return cls(batch, settings, encoding, family, sides, tuple(caveats))

    @property
    def guaranteed_balance(self) -> dict[str, float]:
        """For each attribute with judged groups."""
        names, judged = self.batch.attribute_names, self.batch.promise.judged
        bounds = {
            name: self.settings.min_balance
            for name, own in zip(names, judged, strict=True)
            if own.any()
        }
        if self.sides:
            bounds[names[0]] = max(bounds[names[0]], self.sides.balance)
        return bounds


def _sizes(attribute: Attribute, counts: Floats | Bools | None) -> Floats | Ints:
    """The records that each group has, or is expected to have."""
    if attribute.probabilities is None:
        return np.bincount(attribute.codes + 1, counts, len(attribute.groups) + 1)[1:]
    each = np.ones(len(attribute.codes)) if counts is None else counts.astype(np.float64)
    return np.asarray(each @ attribute.probabilities).round()


def _row_weights(weights: Floats | None, counts: Floats | None) -> Floats | None:
    """Scaled to sum to the number of records, so that the unit of a weight does not matter."""
    if weights is None:
        return None if counts is None else counts.astype(np.float64)
    counts = np.ones(len(weights)) if counts is None else counts
    own = weights / weights.max() * counts
    return np.asarray(own * (counts.sum() / own.sum()))


def _check_distinct(points: Floats, n_clusters: int) -> None:
    # The first rows nearly always settle it, without sorting the table.
    for rows in points[: 20 * n_clusters], points:
        distinct = np.unique(np.where(np.isnan(rows), np.inf, rows), axis=0)
        if len(distinct) >= n_clusters and points.size:
            return
    raise InputError(
        f"{n_clusters} clusters were asked for, but the records have only {len(distinct)} distinct "
        "points. Use fewer clusters or more features."
    )


@dataclass(frozen=True)
class Scores:
    """How well one member fits the records, on the encoded features."""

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


@dataclass(frozen=True)
class Start:
    """A member after its blind fit. `fairlets`, `refit` and `min_balance` have played no part."""

    blind: Fit
    sample: Units
    optima: list[Optimum]
    rng: np.random.Generator


def fit_member(problem: Problem, index: int) -> Member:
    """Depends on the problem and the index alone, so members can be fitted anywhere."""
    return fit_fair(problem, fit_blind(problem, index))


@serial_blas()
def fit_blind(problem: Problem, index: int) -> Start:
    rng = np.random.default_rng([problem.settings.random_state, index])
    sample, optima = _restarts(problem, problem.batch.records, rng)
    best = _best(optima)
    blind = _measured(best, Placement(best.mixture, problem.settings.covariance), problem.batch)
    return Start(blind, sample, optima, rng)


@serial_blas()
def fit_fair(problem: Problem, start: Start) -> Member:
    """Leaves `start` as it was, so that a sweep can go on from it in several ways."""
    settings, batch = problem.settings, problem.batch
    records, promise = batch.records, batch.promise
    blind, sample, optima, rng = start.blind, start.sample, start.optima, deepcopy(start.rng)
    if not problem.sides and not promise.binds:
        return Member(blind, blind)
    if promise.binds:
        strictest = replace(promise, min_balance=max(problem.guaranteed_balance.values()))
        if strictest.is_kept(np.vstack(list(blind.masses.values())), records):
            return Member(blind, blind)  # Fairness asks nobody to move.

    fairlets, cost = None, 0.0
    if problem.sides:
        fairlets, cost = decompose(records, problem.sides, blind.mixture, settings, rng)
        if settings.refit:
            sample, optima = _restarts(problem, fairlets.centres, rng)
    if promise.binds and settings.refit:
        optima = map_parallel(
            lambda each: fit_mixture(sample, each.mixture, problem.family, settings, promise),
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
    parameters = settings.n_clusters * family.n_terms
    sample = units.sample(max(SAMPLE_UNITS, SAMPLE_PER_PARAMETER * parameters), rng).merged()

    def restart(own_rng: np.random.Generator) -> Optimum:
        start = seed_mixture(sample, family, settings, own_rng)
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

    def visit(rows: slice) -> tuple[float, float, float, Floats, Scatter]:
        points, weights = records.points[rows], records.weights[rows]
        table, deciding, log_joint = placement.place(records, rows)
        weighted = table * weights
        cost = float(np.vdot(weighted, mixture.mahalanobis(deciding, log_joint)))
        if placement.fairlets:
            log_joint = mixture.log_joint(points)
        likelihood = objective = float(weights @ softmax(log_joint)[1])
        if placement.tilt or placement.fairlets:
            objective = float(np.vdot(weighted, log_joint) + weights @ entropy(table))
        mass = records.group_masses(table, rows)
        return cost, likelihood, objective, mass, Scatter.of(points, weighted)

    cost, likelihood, objective, mass, scatter = sum_chunks(visit, len(records))
    total = float(records.cell_weights.sum())
    scores = Scores(cost, 0.0, likelihood / total, objective / total, scatter.squared_distance)
    return scores, mass
