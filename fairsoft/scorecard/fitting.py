"""A repair or new segments, fitted to records whose groups are known.

Both are the same search. In a repair the loss is 1 for leaving one's segment, and each old segment
has points of its own. For new segments it is the squared distance to the segment's mean.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from threadpoolctl import threadpool_limits

from fairsoft.errors import InputError
from fairsoft.limits import MAX_SCORECARD_BANDS, MAX_SCORECARD_SEGMENTS
from fairsoft.numerics.blocks import Floats, Ints, map_parallel, serial_blas
from fairsoft.numerics.encoding import Encoding, Features
from fairsoft.numerics.groups import Attribute, Strata, combinations
from fairsoft.numerics.segmentation import Segmentation
from fairsoft.scorecard import MARGIN, MAX_SIZE_CHANGE
from fairsoft.scorecard.bands import design, edges, shapes, tell_apart
from fairsoft.scorecard.bounds import Bounds, Demand, fewest_moves, within
from fairsoft.scorecard.card import (
    Cut,
    LevelBands,
    Likeliest,
    Number,
    NumberBands,
    Scorecard,
    Text,
    Way,
    banded,
)
from fairsoft.scorecard.descent import POINTS, Descent, Goal, Sample
from fairsoft.scorecard.search import FOLDS, Candidate, Margins, Search
from fairsoft.settings import Scale

MOST_RECORDS = 60_000
FEWEST_RECORDS = 5 * FOLDS
HELD_OUT = 0.25
# A repair that needs this many times the fewest moves is mixing the segments, not mending them.
MOST_WASTE = 4.0
# A move to a segment that is quite unlike the record costs this much more than another.
FARTHEST = 0.2
# A way that would take less than this part of the smaller of its two segments is not worth its SQL.
LEAST_TRAFFIC = 0.003
# A new segment keeps this much of an even share, so that none meets the bounds by vanishing.
LEAST_SIZE = 0.2


@dataclass(frozen=True)
class Schedule:
    slope: float  # for `shapes`
    wander: float  # likewise
    caution: float  # for `Descent`
    warm: float  # the temperature at which points take shape
    sharp: float  # and that at which they settle


REPAIR = Schedule(slope=2, wander=0.7, caution=40, warm=0.06, sharp=0.01)
# Distances are smooth in the numbers, so here a curve would mostly fit chance.
FRESH = Schedule(slope=4.5, wander=0.3, caution=100, warm=0.1, sharp=0.03)
# The first temperature of each try at new segments. Only heat lets a far, small cluster move.
FIRST_TEMPERATURES = (0.3, *[2.0] * 9)
# The tries are compared on this many records, and only the best goes on to all.
TRIAL_RECORDS = 6_000


@dataclass(frozen=True)
class Option:
    """One point of the trade-off, as expected on new records."""

    balance: float
    impact_ratio: float
    price: float  # the share of records moved, or the cost over that of k-means
    is_chosen: bool
    fewest_share: float | None = None  # the least that any repair as fair would move


@dataclass(frozen=True)
class Fit:
    card: Scorecard
    blind: Scorecard  # today's segments, or those of k-means
    options: tuple[Option, ...]  # from `blind` to the fairest
    unseen: tuple[str, ...]  # the attributes whose groups no feature tells apart
    n_records: int


@dataclass(frozen=True)
class Training:
    """The records that a scorecard is fitted to: all that it is given, or a sample."""

    rows: Ints  # of those given
    features: Features
    attributes: tuple[Attribute, ...]
    demands: Sequence[Demand]  # one for each attribute
    strata: Strata | None
    weights: Floats
    stands_for: Floats  # (records,) how many of those given
    encoding: Encoding
    cuts: tuple[NumberBands | LevelBands, ...]
    margin: float
    seed: int

    @classmethod
    def of(
        cls,
        features: Features,
        sources: Mapping[str, Number | Text | Cut],
        attributes: Sequence[Attribute],
        demands: Sequence[Demand],
        *,
        scale: Scale,
        strata: Strata | None = None,
        weights: Floats | None = None,
        margin: float = MARGIN,
        seed: int = 0,
    ) -> Self:
        """`sources` says, for each feature by name, how the SQL is to read it."""
        weights = np.ones(len(features)) if weights is None else weights
        counted = np.flatnonzero(weights > 0)
        if len(counted) < FEWEST_RECORDS:
            raise InputError(
                f"A scorecard cannot be fitted to {len(counted)} records. Give it at least "
                f"{FEWEST_RECORDS}, and some thousands for it to hold."
            )
        cells = combinations([attribute.codes[counted] for attribute in attributes])[1]
        chosen, stands_for = _sampled(cells, np.random.default_rng(seed))
        rows = counted[chosen]
        features, weights = features[rows], weights[rows] * stands_for

        encoding = Encoding.fit(features, scale, weights)
        numbers = {each.name: each for each in encoding.numbers}
        categories = {each.name: each for each in encoding.categories}
        cuts = tuple(
            NumberBands(name=name, source=source, edges=edges(values, numbers[name]))
            if isinstance(source := sources[name], Number)
            else LevelBands.of(source, categories[name])
            for name, values in zip(features.names, features.values.T, strict=True)
        )
        within(sum(len(cut.band_names) for cut in cuts), MAX_SCORECARD_BANDS, "bands and levels")
        own = tuple(Attribute(each.name, each.groups, each.codes[rows]) for each in attributes)
        return cls(
            rows,
            features,
            own,
            demands,
            strata and replace(strata, codes=strata.codes[rows]),
            weights,
            stands_for,
            encoding,
            cuts,
            margin,
            seed,
        )

    @cached_property
    def bands(self) -> Ints:
        return banded(self.cuts, self.features)

    @property
    def widths(self) -> list[int]:
        return [len(cut.band_names) for cut in self.cuts]


@serial_blas()
def repair(
    training: Training,
    today: Segmentation,
    source: Text | Cut | Likeliest,
    max_size_change: float = MAX_SIZE_CHANGE,
) -> Fit:
    """`today` covers all the records that `training` was given."""
    n_segments, origins = today.n_clusters, today.labels[training.rows]
    task = _Task.of(training, origins, n_segments, n_segments)
    sample, stay = task.sample, np.eye(n_segments)
    base = np.zeros((n_segments, 1 + sum(training.widths), n_segments))
    base[:, 0] = stay
    unchanged = task.candidate(POINTS * base, loss=0)
    mass = sample.mass(unchanged.points)
    sizes, aim = mass.sum(axis=0), task.margins.aim(sample.bounds.floor, mass)
    fewest = fewest_moves(sample.bounds.at(aim), mass, max_size_change)

    candidates = []
    if fewest > 0:
        # Sizes on new records differ by chance, by about the root of the number who move.
        chance = np.sqrt(np.minimum(sizes, 3 * fewest) * (sample.shares**2).sum())
        room = (0.95 * max_size_change * sizes - 1.5 * chance).clip(0)
        limit = (room + max_size_change * sizes) / 2
        # Of two who would do as well, move the one whom today's probabilities are less sure of.
        loss = 1 - (3 * stay[origins] + _nearness(today, training.rows)) / 4
        loss += FARTHEST * _unlikeness(training, origins, n_segments)
        # In a segment of a few records, any move is a large change of size.
        can_change = np.bincount(origins, minlength=n_segments) >= FEWEST_RECORDS
        is_open = np.outer(can_change, can_change) | (stay == 1)
        head_start = np.where(is_open, stay / 2, -np.inf)
        goal = Goal(loss, head_start, aim, sizes - room, sizes + room, REPAIR.warm)

        descent = task.descent(base, REPAIR)
        for temperature in np.geomspace(0.3, REPAIR.warm, 5)[:-1]:
            descent = descent.step(replace(goal, temperature=temperature))
        search = Search.start(descent, task.margins, (sizes - limit, sizes + limit))
        goal = replace(goal, floor=sample.bounds.floor)
        search.settle(goal, REPAIR.sharp)

        # With few distinct records, a way that is needed may not have won its first block yet.
        reached = sample.mass(search.whole.points)
        fits_sizes = (np.abs(reached.sum(axis=0) - sizes) <= limit).all()
        if fits_sizes and (sample.bounds.ratios(reached) >= goal.floor).all():
            traffic = _traffic(sample, origins, search.whole.points)
            is_open &= (traffic >= LEAST_TRAFFIC * np.minimum.outer(sizes, sizes)) | (stay == 1)
        head_start = np.where(is_open, head_start, -np.inf)
        goal = replace(goal, head_start=head_start, temperature=REPAIR.sharp)
        candidates = [
            replace(each, loss=float(sample.shares @ (sample.labels(each.points) != origins)))
            for each in search.candidates(goal, unchanged.ratios)
        ]

    def fewest_for(candidate: Candidate) -> float:
        reached = sample.bounds.at(np.minimum(aim, candidate.ratios))
        return fewest_moves(reached, mass, max_size_change)

    priced = [(each, fewest_for(each)) for each in [*candidates, unchanged] if each.fits_sizes]
    chosen = task.choose([each for each, least in priced if each.loss <= MOST_WASTE * least])

    def card(candidate: Candidate) -> Scorecard:
        points, names = candidate.points, today.names
        used = (_traffic(sample, origins, points) > 0) & (stay == 0)
        ways = [
            task.way(
                names[old], names[new], np.floor(points[old, :, new]) - points[old, :, old] // 1
            )
            for old, new in np.argwhere(used)
        ]
        return task.card(names, source, ways)

    options = (
        replace(task.option(each, chosen), fewest_share=least) for each, least in reversed(priced)
    )
    return Fit(card(chosen), card(unchanged), tuple(options), task.unseen, len(training.rows))


@serial_blas()
def fresh(training: Training, names: tuple[str, ...]) -> Fit:
    """The largest segment gets the first name. Any that stays empty is left out."""
    n_clusters = len(names)
    task = _Task.of(training, np.zeros(len(training.rows), np.int16), 1, n_clusters)
    sample, floor = task.sample, task.sample.bounds.floor
    space = _Space(training, sample)
    best_means = space.k_means(n_clusters, 0)
    blind = task.candidate(np.round(POINTS * space.totals(best_means)), loss=1)
    mass = sample.mass(blind.points)

    candidates = []
    if (blind.ratios < task.margins.aim(floor, mass)).any():
        least, most = np.full(n_clusters, LEAST_SIZE / n_clusters), np.ones(n_clusters)

        def goal_for(descent: Descent, temperature: float) -> Goal:
            aim = task.margins.aim(floor, sample.mass(descent.points))
            loss = space.loss(space.means(descent.points))
            return Goal(loss, np.zeros((1, n_clusters)), aim, least, most, temperature)

        def cooled(descent: Descent, heat: float, n_steps: int) -> Descent:
            for temperature in np.geomspace(heat, FRESH.warm, n_steps):
                descent = replace(descent, base=space.totals(space.means(descent.points)))
                descent = descent.step(goal_for(descent, temperature))
            return descent

        def tried(start: tuple[Floats, float]) -> Descent:
            few = np.arange(min(len(training.rows), TRIAL_RECORDS))
            return cooled(task.descent(space.totals(start[0]), FRESH).on(few), start[1], 14)

        def promise(descent: Descent) -> float:
            """The cost, and about what it would take to close the shortfall."""
            goal, labels = goal_for(descent, FRESH.warm), sample.labels(descent.points)
            shortfall = goal.floor - sample.bounds.ratios(descent.sample.mass(descent.points))
            cost = goal.loss[np.arange(len(labels)), labels] @ sample.shares
            return float(cost + shortfall.max(initial=0))

        def on_all(descent: Descent) -> Descent:
            return cooled(
                replace(descent, rows=np.arange(len(training.rows)), sample=sample), 0.2, 5
            )

        # The best of k-means is tried both cool and hot.
        others = (space.k_means(n_clusters, try_) for try_ in range(1, len(FIRST_TEMPERATURES) - 1))
        starts = list(zip([best_means, best_means, *others], FIRST_TEMPERATURES, strict=True))
        finalists = sorted(map_parallel(tried, starts), key=promise)[:3]
        descent = min(map_parallel(on_all, finalists), key=promise)
        search = Search.start(descent, task.margins, (least / 2, most))
        search.settle(replace(goal_for(descent, FRESH.warm), floor=floor), FRESH.sharp)
        goal = replace(goal_for(search.whole, FRESH.sharp), floor=floor)
        candidates = [
            replace(each, loss=space.cost(each.points) / space.cost(blind.points))
            for each in search.candidates(goal, blind.ratios)
            if each.fits_sizes
        ]

    def card(candidate: Candidate) -> Scorecard:
        sizes = sample.mass(candidate.points).sum(axis=0)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        points, own = candidate.points[0][:, order], names[: len(order)]
        points = points - points.mean(axis=1, keepdims=True).round()
        return task.card(own, None, list(map(task.way, [None] * len(own), own, points.T)))

    chosen = task.choose([blind, *candidates])
    options = (task.option(each, chosen) for each in [blind, *reversed(candidates)])
    return Fit(card(chosen), card(blind), tuple(options), task.unseen, len(training.rows))


@dataclass(frozen=True)
class _Task:
    """What repairs and new segments share."""

    training: Training
    sample: Sample
    margins: Margins
    unseen: tuple[str, ...]

    @classmethod
    def of(cls, training: Training, origins: Ints, n_origins: int, n_segments: int) -> Self:
        within(n_segments, MAX_SCORECARD_SEGMENTS, "segments")
        rng = np.random.default_rng(training.seed)
        attributes, demands = training.attributes, training.demands
        bounds = Bounds.of(attributes, training.strata, training.weights, demands, n_segments)
        is_unseen = [
            demand.judged.any() and not tell_apart(training.bands, origins, attribute, rng)
            for attribute, demand in zip(attributes, demands, strict=True)
        ]
        unseen = tuple(attribute.name for attribute in compress(attributes, is_unseen))
        # Aimed at such groups, points could only chase the chance in their records.
        bounds = bounds.at(np.where(np.array(is_unseen)[bounds.attribute], 0, bounds.floor))
        # New segments are taken to be of one size.
        weights = training.weights
        labels = origins if n_origins > 1 else np.arange(len(origins)) % n_segments
        squares = np.bincount(bounds.cells, (weights / weights.sum()) ** 2).astype(float)
        bounds = bounds.telling(bounds.mass(labels, weights, n_segments), squares)
        rows = design(training.bands, training.widths, origins, n_origins)
        sample = Sample(rows, origins, training.weights, bounds)
        in_test = (1 - HELD_OUT) / HELD_OUT / training.stands_for
        squares = np.bincount(bounds.cells, sample.shares**2 * (1 + in_test)).astype(float)
        return cls(training, sample, Margins(bounds, squares, training.margin), unseen)

    def descent(self, base: Floats, schedule: Schedule) -> Descent:
        ways = shapes(self.training.cuts, self.training.bands, schedule.slope, schedule.wander)
        return Descent.start(self.sample, ways, base, schedule.caution)

    def candidate(self, points: Floats, loss: float) -> Candidate:
        """For points that were made without the groups, and so cannot have learnt their chance."""
        return Candidate(points, self.sample.bounds.ratios(self.sample.mass(points)), loss)

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """The nearest to the aim, and of those that meet it the cheapest."""
        bounds = self.sample.bounds

        def distance(candidate: Candidate) -> tuple[float, float]:
            aim = self.margins.aim(bounds.floor, self.sample.mass(candidate.points))
            return round(float((aim - candidate.ratios).clip(0).sum()), 2), candidate.loss

        return min(candidates, key=distance)

    def option(self, candidate: Candidate, chosen: Candidate) -> Option:
        is_balance = self.sample.bounds.is_balance
        return Option(
            balance=float(candidate.ratios[is_balance].min(initial=1)),
            impact_ratio=float(candidate.ratios[~is_balance].min(initial=1)),
            price=float(candidate.loss),
            is_chosen=candidate is chosen,
        )

    def way(self, origin: str | None, segment: str, points: Floats) -> Way:
        base, *by_feature, _ = np.split(points.astype(int), np.cumsum([1, *self.training.widths]))
        each_band = tuple(tuple(each.tolist()) for each in by_feature)
        return Way(origin=origin, segment=segment, base=base.item(), points=each_band)

    def card(
        self, names: tuple[str, ...], today: Text | Cut | Likeliest | None, ways: list[Way]
    ) -> Scorecard:
        """It reads only the features that give points."""
        cuts = self.training.cuts
        used = [any(any(way.points[place]) for way in ways) for place in range(len(cuts))]
        return Scorecard(
            segments=names,
            today=today,
            features=tuple(compress(cuts, used)),
            ways=tuple(
                way.model_copy(update={"points": tuple(compress(way.points, used))}) for way in ways
            ),
            encoding=self.training.encoding,
        )


class _Space:
    """The encoded records, in which new segments are to be tight."""

    def __init__(self, training: Training, sample: Sample) -> None:
        self.training, self.sample = training, sample
        self.records = filled(training.encoding, training.features)
        # A squared distance is a sum over features, so each band has a part in it: its mean's.
        weight = sample.design.T @ sample.shares
        sums = sample.design.T @ (self.records * sample.shares[:, None])
        means = np.where(weight[:, None] > 0, sums / weight[:, None].clip(1e-300), sums[0])
        owners = np.repeat([cut.name for cut in training.cuts], training.widths)
        self.bands = means[1:] * (owners[:, None] == np.array(training.encoding.owners))
        self.unit = 1.0

    def k_means(self, n_clusters: int, try_: int) -> Floats:
        """The means. The first try is the most thorough, and its cost is the unit of loss."""
        if n_clusters > len(self.records):
            raise InputError(f"There are too few records for {n_clusters} segments. Ask for fewer.")
        seed = self.training.seed + try_
        k_means = KMeans(n_clusters, n_init=1 if try_ else 10, random_state=seed)
        # With fewer distinct records than segments, some stay empty, and are left out.
        quietly = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
        with quietly, threadpool_limits(1):  # Threads would change the last bits of its sums.
            k_means.fit(self.records, sample_weight=self.sample.shares)
        if not try_:
            self.unit = max(k_means.inertia_, 1e-3 * self.records.var(axis=0).sum()) or 1.0
        return np.asarray(k_means.cluster_centers_)

    def means(self, points: Floats) -> Floats:
        inside = np.eye(points.shape[-1])[self.sample.labels(points)].T * self.sample.shares
        return np.asarray(inside @ self.records / inside.sum(axis=1, keepdims=True).clip(1e-300))

    def loss(self, means: Floats) -> Floats:
        return np.asarray(euclidean_distances(self.records, means, squared=True) / self.unit)

    def cost(self, points: Floats) -> float:
        labels = self.sample.labels(points)
        return max(cost(self.records, labels, self.sample.shares), 1e-300)

    def totals(self, means: Floats) -> Floats:
        """Those under which the nearest mean wins, (1, bands, segments)."""
        totals = np.vstack([-(means**2).sum(axis=1), 2 * self.bands @ means.T])
        return np.asarray(totals[None] / self.unit)


def filled(encoding: Encoding, features: Features) -> Floats:
    """The encoded records, with the mean for what is missing."""
    records = encoding.apply(features)
    return np.where(np.isnan(records), encoding.means, records)


def cost(records: Floats, labels: Ints, weights: Floats) -> float:
    """The mean squared distance of the records from their segments' means."""
    total = 0.0
    for label in np.unique(labels[weights > 0]):
        own, weight = records[labels == label], weights[labels == label]
        total += weight @ ((own - np.average(own, axis=0, weights=weight)) ** 2).sum(axis=1)
    return float(total / weights.sum())


def _sampled(cells: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Rows in random order, and how many each stands for. Small cells are kept whole."""
    order, sizes = rng.permutation(len(cells)), np.bincount(cells)
    if len(cells) <= MOST_RECORDS:
        return order, np.ones(len(cells))
    # Half of the sample is in proportion to the cells' sizes, and half is shared out evenly.
    kept = (MOST_RECORDS / 2 * (1 / len(cells) + 1 / len(sizes) / sizes)).clip(max=1)
    rows = order[rng.random(len(cells)) < kept[cells[order]]]
    return rows, (sizes / np.bincount(cells[rows], minlength=len(sizes)).clip(1))[cells[rows]]


def _nearness(today: Segmentation, rows: Ints) -> Floats:
    """(records, segments): each probability over that of the record's own segment."""
    table = today.responsibilities[rows].astype(np.float64)
    return np.asarray(table / table.max(axis=1, keepdims=True))


def _unlikeness(training: Training, origins: Ints, n_segments: int) -> Floats:
    """(records, segments) from 0 to 1: how much farther each mean is than the record's own."""
    inside = np.eye(n_segments)[origins].T * training.weights
    records = filled(training.encoding, training.features)
    means = inside @ records / inside.sum(axis=1, keepdims=True).clip(1e-300)
    distances = euclidean_distances(records, means, squared=True)
    farther = (distances - distances[np.arange(len(origins)), origins, None]).clip(0)
    return np.asarray((farther / (np.quantile(farther, 0.95) or 1)).clip(max=1))


def _traffic(sample: Sample, origins: Ints, points: Floats) -> Floats:
    """The share of all weight that goes from each segment to each, staying included."""
    traffic = np.zeros((len(points), len(points)))
    np.add.at(traffic, (origins, sample.labels(points)), sample.shares)
    return traffic
