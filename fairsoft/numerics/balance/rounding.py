"""Labels that keep the balance promise, and otherwise are each record's likeliest cluster.

The likeliest clusters need not be fair even when the responsibilities are. So each bound, of each
group in each cluster, has a price for every record by which it is missed. Records move, the least
certain first, wherever that saves more than the log-probability that it loses, and they return
when they can. The price of a bound rises in each round that ends with it broken.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fairsoft.numerics.balance.constraints import Promise
from fairsoft.numerics.blocks import Floats, Ints, map_chunks
from fairsoft.numerics.kernels import inlined, kernel
from fairsoft.numerics.units import Units

# What any move costs, in nats, or many near ties would move to spare one clearer record.
MOVE_COST = 0.25
FIRST_PRICE, PRICE_RISE, LAST_PRICE = 0.1, 1.2, 2_000.0
MAX_ROUNDS, PATIENCE = 400, 60
LEAST_PROBABILITY = 1e-30
# Records are taken in the order of their leads, counted in these steps of a nat.
LEAD_STEPS = 512
# To keep the promise to the letter, a cluster may grow or shrink by this much more.
SPARE_RECORDS, SPARE_SHARE = 10, 0.05
TOLERANCE = 1e-9  # in records


def balanced_labels(
    table: Floats, likeliest: Ints, places: Ints, records: Units, promise: Promise
) -> Ints:
    """`table` and `likeliest` are in the input's order, where `records` stand at `places`.

    The bounds are first eased to what whole records are sure to meet. The exact ones then get a
    try, which counts only if it meets them all and leaves the clusters about as large.
    """
    market = _Market(table, likeliest, places, records, promise)
    start = likeliest[places]
    mass = market.masses(start)
    # A group that is due less than one record of a cluster cannot have its share of it. It is
    # only kept from gaining more there.
    exempt = np.tile(mass @ market.fair < promise.min_balance * market.record_weights, 2)
    held = np.tile(market.record_weights, 2) / 2 - mass @ market.rows
    held[:, : len(market.record_weights)] = np.inf

    def eased(mass: Floats) -> Floats:
        width = mass @ market.fair * (1 / market.balance - market.balance)
        return np.where(exempt, held, np.tile(np.maximum(market.record_weights - width, 0) / 2, 2))

    labels, _ = market.settle(start, eased)
    mass, sizes = market.masses(labels), np.bincount(labels, minlength=table.shape[1])
    spare = np.maximum(SPARE_RECORDS, SPARE_SHARE * sizes)
    most_due = (mass @ market.fair / market.record_weights).min(axis=1) * (
        1 + spare / sizes.clip(1)
    )
    if ((most_due >= promise.min_balance) | (sizes <= spare)).all():
        exact, is_met = market.settle(labels, lambda _: 0.0)
        if is_met and (np.abs(np.bincount(exact, minlength=len(sizes)) - sizes) <= spare).all():
            labels = exact
    result = np.empty_like(likeliest)
    result[places] = labels
    return result


class _Market:
    """The bounds on each judged group's weight in a cluster, and the records that can meet them.

    The lower bounds come first, then the upper. Labels here are in the order of `records`.
    """

    def __init__(
        self, table: Floats, likeliest: Ints, places: Ints, records: Units, promise: Promise
    ) -> None:
        self.table, self.likeliest, self.places, self.records = table, likeliest, places, records
        self.balance = min(promise.min_balance + TOLERANCE, 1)
        population = records.cell_weights @ records.composition
        attribute = np.arange(len(promise.judged)).repeat([len(each) for each in promise.judged])
        judged = np.flatnonzero(np.concatenate(promise.judged))
        siblings = attribute[:, None] == attribute[judged]
        # From a cluster's group masses: what each group is due, and the slack of each bound.
        self.fair = siblings * population[judged] / (population @ siblings)
        own = np.eye(len(population))[:, judged]
        self.rows = np.hstack([own - self.balance * self.fair, self.fair / self.balance - own])
        self.effects = np.ascontiguousarray(records.composition @ self.rows)  # (cells, bounds)
        counts = np.bincount(records.cells, records.weights > 0, len(self.effects))
        self.record_weights = population[judged] / (counts @ records.composition)[judged]

    def masses(self, labels: Ints) -> Floats:
        """Each group's weight under each label, (clusters, groups)."""
        shape = self.table.shape[1], len(self.effects)
        slots = labels.astype(np.intp) * shape[1] + self.records.cells
        by_cell = np.bincount(slots, self.records.weights, math.prod(shape)).reshape(shape)
        return np.asarray(by_cell @ self.records.composition)

    @cached_property
    def _queue(self) -> tuple[Ints, Ints, Ints]:
        """The records, least certain first, with their leads and cells."""
        parts = map_chunks(lambda rows: _leads(self.table[rows]), len(self.table))
        leads = np.concatenate(parts)[self.places]
        order = leads.argsort(kind="stable").astype(np.int32)
        return order, leads[order], self.records.cells[order]

    def settle(
        self, labels: Ints, allowance: Callable[[Floats], Floats | float]
    ) -> tuple[Ints, bool]:
        """The labels that came nearest to the bounds, each eased by `allowance` of the masses."""
        records, labels, mass = self.records, labels.copy(), self.masses(labels)
        prices = np.full((len(mass), self.rows.shape[1]), FIRST_PRICE)
        horizons = np.full(len(self.effects), -1.0)
        best, least, last_gain = labels, np.inf, 0
        for done in range(MAX_ROUNDS):
            slack = mass @ self.rows + allowance(mass)
            broken = slack < -TOLERANCE
            if (missed := -slack[broken].sum()) < least - TOLERANCE:
                best, least, last_gain = labels.copy(), missed, done
            if not (prices[broken] < LAST_PRICE).any() or done > last_gain + PATIENCE:
                break
            prices[broken] *= PRICE_RISE
            # A record whose lead is past its cell's horizon has had no reason to move so far.
            gains = np.ptp(self.effects @ (prices * broken).T, axis=1)
            horizons = np.maximum(horizons, (gains - MOVE_COST) * LEAD_STEPS)
            change = _move(
                (self.table, self.likeliest, self.places, records.weights),
                self._queue,
                (horizons, self.effects, prices),
                labels,
                slack,
            )
            mass = mass + change @ records.composition
        return best, not least


@kernel
def _leads(table: Floats) -> Ints:
    """By how much each row's likeliest cluster leads the next."""
    leads = np.empty(len(table), dtype=np.uint16)
    for row in range(len(table)):
        best = second = LEAST_PROBABILITY
        for cluster in range(table.shape[1]):
            value = table[row, cluster]
            best, second = max(best, value), max(second, min(best, value))
        leads[row] = math.log(best / second) * LEAD_STEPS
    return leads


@kernel
def _move(
    records: tuple[Floats, Ints, Ints, Floats],
    queue: tuple[Ints, Ints, Ints],
    bounds: tuple[Floats, Floats, Floats],
    labels: Ints,
    slack: Floats,
) -> Floats:
    """One round, on `labels` and `slack` in place. Gives the change in (clusters, cells) mass."""
    table, likeliest, places, weights = records
    order, leads, cells = queue
    horizons, effects, prices = bounds
    n_clusters = table.shape[1]
    change = np.zeros((n_clusters, len(effects)))
    # What a cell's record pays to join or leave a cluster holds until that cluster changes.
    joining, leaving = np.empty(change.T.shape), np.empty(change.T.shape)
    versions, priced = np.zeros(n_clusters, np.int64), np.full(change.T.shape, -1)
    priced_weights = np.zeros(len(effects))
    furthest = horizons.max()
    for turn in range(len(order)):
        if leads[turn] > furthest:
            break
        record, cell = order[turn], cells[turn]
        if leads[turn] > horizons[cell] or weights[record] == 0:
            continue
        weight, old, place = weights[record], labels[record], places[record]
        for k in range(n_clusters):
            if priced[cell, k] != versions[k] or priced_weights[cell] != weight:
                joining[cell, k] = _charge(slack, prices, k, effects, cell, weight)
                leaving[cell, k] = _charge(slack, prices, k, effects, cell, -weight)
                priced[cell, k] = versions[k]
        priced_weights[cell] = weight

        first = likeliest[place]
        new, lowest = old, -TOLERANCE
        for k in range(n_clusters):
            cost = leaving[cell, old] + joining[cell, k]
            cost += MOVE_COST * (int(k != first) - int(old != first))
            if k != old and (cost < lowest or old != first):
                cost += math.log(
                    max(table[place, old], LEAST_PROBABILITY)
                    / max(table[place, k], LEAST_PROBABILITY)
                )
                if cost < lowest:
                    new, lowest = k, cost
        if new != old:
            labels[record] = new
            for k, signed in (old, -weight), (np.int32(new), weight):
                versions[k] += 1
                change[k, cell] += signed
                for bound in range(slack.shape[1]):
                    slack[k, bound] += signed * effects[cell, bound]
    return change


@inlined
def _charge(
    slack: Floats, prices: Floats, cluster: int, effects: Floats, cell: int, weight: float
) -> float:
    """The rise in what a cluster's broken bounds cost, for each unit of weight that it gains."""
    total = 0.0
    for bound in range(slack.shape[1]):
        before = slack[cluster, bound]
        after = before + weight * effects[cell, bound]
        total += prices[cluster, bound] * (max(-after, 0.0) - max(-before, 0.0))
    return total / abs(weight)
