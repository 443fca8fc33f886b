"""One member of the ensemble: from a table made ready, a blind fit, fairlets and a fair fit."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, Self

import numpy as np

from fairsoft.errors import InputError
from fairsoft.limits import MAX_FEATURES, MAX_GROUP_CLUSTER_PAIRS, MAX_LEVELS
from fairsoft.numerics.balance.constraints import Promise
from fairsoft.numerics.balance.projection import Placement
from fairsoft.numerics.balance.tilt import entropy, softmax
from fairsoft.numerics.blocks import (
    Blocks,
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
from fairsoft.numerics.fairlets.decomposition import Pairing, Sides, decompose
from fairsoft.numerics.groups import Attribute, judged_groups
from fairsoft.numerics.mixture import Family, Mixture
from fairsoft.numerics.units import Fairlets, Population, Units, record_cells, sample_of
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
LARGER_FAIRLETS = (
    "A table this large is paired in blocks, and fairlet_size={} cannot pair them all, so the "
    "fairlets have size {}."
)


@dataclass(frozen=True)
class Observations:
    """One block of a table. All blocks have the same features, levels and groups."""

    features: Features
    attributes: Sequence[Attribute]
    weights: Floats | None = None  # sampling weights: how much each record matters
    counts: Floats | None = None  # the records that each row stands for

    def sizes(self) -> tuple[Floats | Ints, ...]:
        """The records that each attribute's groups have, or are expected to have."""
        counts = self.counts
        if counts is None and self.weights is not None:
            counts = (self.weights > 0).astype(np.float64)
        return tuple(_sizes(attribute, counts) for attribute in self.attributes)


@dataclass(frozen=True)
class Batch:
    """Records to be placed, and the promise made about them."""

    records: Blocks[Units]
    order: Blocks[Ints]  # where each of a block's `records` stood in it
    whole: Population
    attribute_names: tuple[str, ...]
    promise: Promise

    @classmethod
    def of(
        cls,
        table: Blocks[Observations],
        encoding: Encoding,
        settings: Settings,
        min_group_size: int,
        judged: Sequence[Bools] | None = None,
    ) -> Self:
        """`judged` names each attribute's groups to balance, if size alone does not decide."""
        if judged is None:
            sizes, least = table.sum(Observations.sizes), max(min_group_size, 1)
            judged = [judged_groups(each.round(), least) for each in sizes]
        promise = Promise(settings.min_balance, judged)
        n_groups = sum(map(len, judged))
        if promise.binds and n_groups * settings.n_clusters > MAX_GROUP_CLUSTER_PAIRS:
            raise InputError(
                f"{n_groups:,} groups times {settings.n_clusters} clusters is past the limit of "
                f"{MAX_GROUP_CLUSTER_PAIRS:,}. Merge groups, drop an intersection or use fewer "
                "clusters."
            )

        def ready(block: Observations, weights: Floats | None) -> tuple[Units, Ints]:
            features = block.features
            cells, composition = record_cells(block.attributes, len(features))
            # NumPy's stable sort is linear for 16 bits, and for cells that are in order already.
            narrow = cells.astype(np.min_scalar_type(composition.shape[0]))
            order = narrow.argsort(kind="stable").astype(np.int32)
            points = np.empty((len(features), encoding.width))

            def fill(rows: slice) -> None:
                points[rows] = encoding.apply(features[order[rows]])

            map_chunks(fill, len(points))
            own = np.ones(len(points)) if weights is None else weights[order]
            units = Units(points, own, cells[order], composition)
            _ = units.population  # It is kept with them.
            return units, order

        blocks = table.map(ready, _row_weights(table)).kept()
        records, order = blocks.map(itemgetter(0)), blocks.map(itemgetter(1))
        names = table.first.map(lambda block: tuple(each.name for each in block.attributes)).only
        return cls(records, order, Population.of(records), names, promise)


@dataclass(frozen=True)
class Problem:
    """One table made ready for fitting: checked, encoded and sorted by cell."""

    batch: Batch
    settings: Settings
    encoding: Encoding
    family: Family
    pairing: Pairing | None  # None without fairlets
    caveats: tuple[str, ...] = ()  # what the settings ask for and cannot have

    @classmethod
    def of(
        cls,
        table: Blocks[Observations],
        settings: Settings,
        min_group_size: int = 1,
        judged: Sequence[Bools] | None = None,
    ) -> Self:
        """Refuse what cannot be fitted."""
        n_features, are_estimated = table.first.map(
            lambda block: (
                len(block.features.names),
                [a.probabilities is not None for a in block.attributes],
            )
        ).only
        if n_features > MAX_FEATURES:
            raise InputError(
                f"There are {n_features:,} features; the limit is {MAX_FEATURES}. Choose the ones "
                "that the segmentation rests on."
            )
        features = table.map(attrgetter("features"))
        encoding = Encoding.over(features, settings.scale, _row_weights(table))
        if (n_slots := encoding.width - len(encoding.numbers)) > MAX_LEVELS:
            raise InputError(
                f"The categories have {n_slots:,} common levels in all; the limit is "
                f"{MAX_LEVELS:,}. Merge levels, or leave a category out."
            )
        batch = Batch.of(table, encoding, settings, min_group_size, judged)
        _check_distinct(batch.records, settings.n_clusters)
        family = Family.of(batch.records, encoding, settings.covariance, settings.reg_covar)
        pairing, caveats = None, []
        if are_estimated and not are_estimated[0]:
            first = table.map(lambda block: block.attributes[0])
            pairing = Pairing.of(first, batch.promise.judged[0], batch.order, settings)
        elif are_estimated and settings.fairlets != "none":
            caveats.append(NO_PAIRING.format(batch.attribute_names[0]))
        if pairing and np.ptp(
            list(batch.records.map(lambda u: (u.weights.min(), u.weights.max())))
        ):
            pairing = replace(pairing, balance=0.0)
            caveats.append(UNWEIGHTED_PAIRING)
        if caveats and not settings.min_balance:
            raise InputError(
                "Fairlets alone promise no balance for weighted records or estimated groups. Set "
                'min_balance above 0, or fairlets="none".'
            )
        if pairing and settings.fairlet_size not in (None, pairing.size):
            caveats.append(LARGER_FAIRLETS.format(settings.fairlet_size, pairing.size))
        return cls(batch, settings, encoding, family, pairing, tuple(caveats))

    @property
    def guaranteed_balance(self) -> dict[str, float]:
        """For each attribute with judged groups."""
        names, judged = self.batch.attribute_names, self.batch.promise.judged
        bounds = {
            name: self.settings.min_balance
            for name, own in zip(names, judged, strict=True)
            if own.any()
        }
        if self.pairing:
            bounds[names[0]] = max(bounds[names[0]], self.pairing.balance)
        return bounds


def _sizes(attribute: Attribute, counts: Floats | None) -> Floats | Ints:
    if attribute.probabilities is None:
        return np.bincount(attribute.codes + 1, counts, len(attribute.groups) + 1)[1:]
    each = np.ones(len(attribute.codes)) if counts is None else counts.astype(np.float64)
    return np.asarray(each @ attribute.probabilities)


def _row_weights(table: Blocks[Observations]) -> Blocks[Floats | None]:
    """Scaled to sum to the number of records, so that the unit of a weight does not matter."""
    if table.first.map(lambda block: block.weights is None).only:
        return table.map(lambda block: None if block.counts is None else block.counts.astype(float))
    top = max(table.map(lambda block: np.max(np.asarray(block.weights))))
    counts = table.map(lambda b: np.ones(len(b.features)) if b.counts is None else b.counts)
    own = table.map(lambda block, n: np.asarray(block.weights) / top * n, counts)
    factor = counts.sum(np.sum) / own.sum(np.sum)
    return own.map(lambda weights: weights * factor)


def _check_distinct(records: Blocks[Units], n_clusters: int) -> None:
    def distinct(points: Floats) -> Floats:
        return np.unique(np.where(np.isnan(points), np.inf, points), axis=0)[:n_clusters]

    # The first rows nearly always settle it, without sorting the table.
    for blocks, rows in (records.first, slice(20 * n_clusters)), (records, slice(None)):
        parts = blocks.map(lambda block, own: distinct(block.points[own]), blocks.each(rows))
        found = distinct(np.vstack(list(parts)))
        if len(found) == n_clusters and found.size:
            return
    raise InputError(
        f"{n_clusters} clusters were asked for, but the records have only {len(found)} distinct "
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

    placement: Placement  # without its fairlets
    fairlets: Blocks[Fairlets] | None
    scores: Scores
    masses: dict[str, Floats]  # for each attribute's name, (groups, clusters)
    n_iter: int
    converged: bool

    @property
    def mixture(self) -> Mixture:
        """Of the encoded features."""
        return self.placement.mixture

    def placements(self, records: Blocks[Units]) -> Blocks[Placement]:
        return _placements(self.placement, self.fairlets, records)

    def reordered(self, order: Ints) -> Self:
        """The old cluster `order[k]` as cluster k, without what ties the fit to its records."""
        placement = Placement(self.mixture.reordered(order), self.placement.covariance)
        masses = {name: mass[:, order] for name, mass in self.masses.items()}
        return replace(self, placement=placement, fairlets=None, masses=masses)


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
    if not problem.pairing and not promise.binds:
        return Member(blind, blind)
    if promise.binds:
        strictest = replace(promise, min_balance=max(problem.guaranteed_balance.values()))
        if strictest.is_kept(np.vstack(list(blind.masses.values())), batch.whole):
            return Member(blind, blind)  # Fairness asks nobody to move.

    fairlets, cost, units = None, 0.0, records
    if problem.pairing:
        pair = partial(_paired, blind.mixture, settings)
        paired = records.map(pair, problem.pairing.sides, records.generators(rng)).kept()
        fairlets, cost = paired.map(itemgetter(0)), paired.sum(itemgetter(1))
        units = fairlets.map(attrgetter("centres"))
        if settings.refit:
            sample, optima = _restarts(problem, units, rng)
    if promise.binds and settings.refit:
        optima = map_parallel(
            lambda each: fit_mixture(sample, each.mixture, problem.family, settings, promise),
            optima,
        )
    best = _best(optima)
    placement = Placement.promised(best.mixture, settings.covariance, units, promise, best.search)
    return Member(blind, _measured(best, placement, batch, fairlets, cost))


def _paired(
    blind: Mixture, settings: Settings, records: Units, sides: Sides, rng: np.random.Generator
) -> tuple[Fairlets, float]:
    if sides.in_largest.all() or not sides.in_largest.any():  # The block lacks a side.
        return Fairlets.of(records, np.arange(len(records)), records.points), 0.0
    return decompose(records, sides, blind, settings, rng)


def _restarts(
    problem: Problem, units: Blocks[Units], rng: np.random.Generator
) -> tuple[Units, list[Optimum]]:
    """A sample of the units, and `n_init` unconstrained fits to it."""
    settings, family = problem.settings, problem.family
    parameters = settings.n_clusters * family.n_terms
    sample = sample_of(units, max(SAMPLE_UNITS, SAMPLE_PER_PARAMETER * parameters), rng).merged()

    def restart(own_rng: np.random.Generator) -> Optimum:
        start = seed_mixture(sample, family, settings, own_rng)
        return fit_mixture(sample, start, family, settings)

    return sample, map_parallel(restart, rng.spawn(settings.n_init))


def _best(optima: Sequence[Optimum]) -> Optimum:
    return max(optima, key=lambda optimum: optimum.objective)


def _placements(
    placement: Placement, fairlets: Blocks[Fairlets] | None, records: Blocks[Units]
) -> Blocks[Placement]:
    if fairlets is None:
        return records.each(placement)
    return fairlets.map(lambda own: replace(placement, fairlets=own))


def _measured(
    optimum: Optimum,
    placement: Placement,
    batch: Batch,
    fairlets: Blocks[Fairlets] | None = None,
    cost: float = 0.0,
) -> Fit:
    scores, mass = score(_placements(placement, fairlets, batch.records), batch.records)
    ends = np.cumsum([len(judged) for judged in batch.promise.judged], dtype=int)
    masses = dict(zip(batch.attribute_names, np.split(mass, ends), strict=False))
    converged = optimum.converged and (placement.tilt is None or placement.tilt.nearest)
    scores = replace(scores, fairlet_cost=cost)
    return Fit(placement, fairlets, scores, masses, optimum.n_iter, converged)


def score(placements: Blocks[Placement], blocks: Blocks[Units]) -> tuple[Scores, Floats]:
    """The scores, and each group's mass in each cluster, (groups of all attributes, clusters)."""

    def visit(
        placement: Placement, records: Units, rows: slice
    ) -> tuple[float, float, float, Floats, Scatter]:
        mixture, points, weights = placement.mixture, records.points[rows], records.weights[rows]
        table, deciding, log_joint = placement.place(records, rows)
        weighted = table * weights
        cost = mixture.cost(deciding, log_joint, weighted)
        if placement.fairlets:
            log_joint = mixture.log_joint(points)
        likelihood = objective = float(weights @ softmax(log_joint)[1])
        if placement.tilt or placement.fairlets:
            objective = float(np.vdot(weighted, log_joint) + weights @ entropy(table))
        mass = records.group_masses(table, rows)
        return cost, likelihood, objective, mass, Scatter.of(points, weighted)

    def add_up(records: Units, placement: Placement) -> tuple[Any, ...]:
        return records.population.total, *sum_chunks(
            partial(visit, placement, records), len(records)
        )

    total, cost, likelihood, objective, mass, scatter = blocks.sum(add_up, placements)
    scores = Scores(cost, 0.0, likelihood / total, objective / total, scatter.squared_distance)
    return scores, mass
