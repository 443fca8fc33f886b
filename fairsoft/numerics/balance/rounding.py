"""Labels that keep the balance promise, and otherwise are each record's likeliest cluster.

The likeliest clusters need not be fair even when the responsibilities are. So each bound, of each
group in each cluster, has a price for every record by which it is missed. Records move, the least
certain first, wherever that saves more than the log-probability that it loses, and they return
when they can. The price of a bound rises in each round that ends with it broken.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fairsoft.numerics.balance.constraints import Promise
from fairsoft.numerics.blocks import Floats, Ints, map_chunks
from fairsoft.numerics.kernels import inlined, kernel
from fairsoft.numerics.units import Units

# What any move costs, in nats, or many near ties would move to spare one clearer record.
MOVE_COST = 0.25
FIRST_PRICE, PRICE_RISE, LAST_PRICE = 0.2, 1.2, 2_000.0
MAX_ROUNDS, PATIENCE, TIDYING_ROUNDS = 400, 60, 3
LEAST_PROBABILITY = 1e-30
# Records are taken in the order of their leads, counted in these steps of a nat.
LEAD_STEPS = 512
# To keep the promise to the letter, a cluster may grow or shrink by this much more.
SPARE_RECORDS, SPARE_SHARE = 10, 0.1
TOLERANCE = 1e-9  # in records


def balanced_labels(
    table: Floats, likeliest: Ints, places: Ints, records: Units, promise: Promise
) -> Ints:
    """`table` and `likeliest` are in the input's order, where `records` stand at `places`.

    The bounds are first eased to what whole records are sure to meet. The exact ones then get a
    try, which counts only if it meets them all and leaves the clusters about as large.
    """
    bounds, n_clusters = Bounds(records, promise), table.shape[1]
    mass = bounds.masses(likeliest[places], n_clusters)
    if (mass @ bounds.rows >= -TOLERANCE).all():
        return likeliest
    queue = Queue.of(table, likeliest, places, records)
    labels, mass, _ = _settle(queue, queue.likeliest, mass, bounds, bounds.easing(mass))

    sizes = np.bincount(labels, minlength=n_clusters)
    spare = np.maximum(SPARE_RECORDS, SPARE_SHARE * sizes)
    most_due = bounds.due(mass).min(axis=1) * (1 + spare / sizes.clip(1))
    if ((most_due >= bounds.balance) | (sizes <= spare)).all():
        exact, _, is_met = _settle(queue, labels, mass, bounds, lambda _: 0.0)
        if is_met and (np.abs(np.bincount(exact, minlength=n_clusters) - sizes) <= spare).all():
            labels = exact
    result = np.empty_like(likeliest)
    result[queue.places] = labels
    return result


class Bounds:
    """Each judged group's least and most weight in a cluster: the lower bounds, then the upper."""

    def __init__(self, records: Units, promise: Promise) -> None:
        self.records, self.balance = records, min(promise.min_balance + TOLERANCE, 1)
        population = records.cell_weights @ records.composition
        attribute = np.arange(len(promise.judged)).repeat([len(each) for each in promise.judged])
        self.judged = judged = np.flatnonzero(np.concatenate(promise.judged))
        siblings = attribute[:, None] == attribute[judged]
        # From a cluster's group masses: each group's fair part of it, and the slack of each bound.
        self.fair = siblings * population[judged] / (population @ siblings)
        own = np.eye(len(population))[:, judged]
        self.rows = np.hstack([own - self.balance * self.fair, self.fair / self.balance - own])
        self.effects = np.ascontiguousarray(records.composition @ self.rows)  # (cells, bounds)
        counts = np.bincount(records.cells, records.weights > 0, len(self.effects))
        self.record_weights = population[judged] / (counts @ records.composition)[judged]

    def masses(self, labels: Ints, n_clusters: int) -> Floats:
        """Each group's weight under each label, (clusters, groups)."""
        n_cells = len(self.effects)
        slots = labels.astype(np.intp) * n_cells + self.records.cells
        by_cell = np.bincount(slots, self.records.weights, n_clusters * n_cells)
        return np.asarray(by_cell.reshape(n_clusters, -1) @ self.records.composition)

    def due(self, mass: Floats) -> Floats:
        """The records that each judged group has in each cluster at perfect balance."""
        return np.asarray(mass @ self.fair / self.record_weights)

    def easing(self, start: Floats) -> Callable[[Floats], Floats]:
        """What to add to the slack at any masses, so that whole records can meet the bounds.

        A range narrower than one record is widened to that. A group that is due less than one
        record of a cluster at the start cannot have its share, so it keeps what it has.
        """
        exempt = np.tile(self.due(start) < self.balance, 2)

        def allowance(mass: Floats) -> Floats:
            gained = (mass - start)[:, self.judged]
            held = np.hstack([gained, -gained]) + np.tile(self.record_weights, 2) / 2
            held -= mass @ self.rows
            lacking = np.maximum(1 - self.due(mass) * (1 / self.balance - self.balance), 0)
            return np.where(exempt, held, np.tile(lacking * self.record_weights / 2, 2))

        return allowance


class Queue(NamedTuple):
    """The records, least certain first."""

    leads: Ints  # of the likeliest cluster over the next, in LEAD_STEPS
    likeliest: Ints
    cells: Ints
    weights: Floats
    places: Ints  # in the input
    table: Floats  # in the input's order
    losses: Floats  # (records, clusters) what each label costs, filled in when first needed
    has_losses: Ints

    @classmethod
    def of(cls, table: Floats, likeliest: Ints, places: Ints, records: Units) -> Self:
        leads = np.concatenate(map_chunks(lambda rows: _leads(table[rows]), len(table)))[places]
        order = leads.argsort(kind="stable")
        places, losses = places[order], np.empty(table.shape, np.float32)
        own = leads[order], likeliest[places], records.cells[order], records.weights[order]
        return cls(*own, places, table, losses, np.zeros(len(table), np.uint8))


def _settle(
    queue: Queue,
    labels: Ints,
    mass: Floats,
    bounds: Bounds,
    allowance: Callable[[Floats], Floats | float],
) -> tuple[Ints, Floats, bool]:
    """The labels that came nearest to the bounds, their masses, and whether they meet them."""
    prices = np.full((len(mass), bounds.rows.shape[1]), FIRST_PRICE)
    best, least, last_gain, horizon = (labels, mass), np.inf, 0, 0.0
    labels, composition = labels.copy(), bounds.records.composition
    for done in range(MAX_ROUNDS):
        slack = mass @ bounds.rows + allowance(mass)
        broken = slack < -TOLERANCE
        if (missed := -slack[broken].sum()) < least - TOLERANCE:
            best, least, last_gain = (labels.copy(), mass), missed, done
        if not (prices[broken] < LAST_PRICE).any() or done > last_gain + PATIENCE:
            break
        prices[broken] *= PRICE_RISE
        # No record with a lead past the horizon has had a reason to move so far.
        gain = np.ptp(bounds.effects @ (prices * broken).T, axis=1).max()
        horizon = max(horizon, (gain - MOVE_COST) * LEAD_STEPS)
        change = _move(queue, horizon, bounds.effects, prices, labels, slack)
        mass = mass + change @ composition
    labels, mass = best
    # Later moves may have made earlier ones needless. At a prohibitive price, only those change.
    for _ in range(0 if least else TIDYING_ROUNDS):
        slack, prices = mass @ bounds.rows + allowance(mass), np.full(prices.shape, 1 / TOLERANCE)
        mass = mass + _move(queue, horizon, bounds.effects, prices, labels, slack) @ composition
    return labels, mass, not least


@kernel
def _leads(table: Floats) -> Ints:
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
    queue: Queue, horizon: float, effects: Floats, prices: Floats, labels: Ints, slack: Floats
) -> Floats:
    """One round, on `labels` and `slack` in place. Gives the change in (clusters, cells) mass."""
    leads, likeliest, cells, weights, places, table, losses, has_losses = queue
    n_clusters, n_cells = len(prices), len(effects)
    change = np.zeros((n_clusters, n_cells))
    # What a cell's record pays to join or leave a cluster holds until that cluster changes.
    joining, leaving = np.empty((n_cells, n_clusters)), np.empty((n_cells, n_clusters))
    cheapest, priced_weight = np.empty(n_cells), np.zeros(n_cells)
    n_moves, changed_at, priced_at = 0, np.zeros(n_clusters), np.full(n_cells, -1)
    for record in range(len(leads)):
        cell, weight, old = cells[record], weights[record], labels[record]
        if leads[record] > horizon:
            break
        if weight == 0:
            continue
        if priced_at[cell] < n_moves or priced_weight[cell] != weight:
            cheapest[cell] = np.inf
            for k in range(n_clusters):
                if priced_at[cell] < changed_at[k] or priced_weight[cell] != weight:
                    joining[cell, k] = _charge(slack, prices, k, effects, cell, weight)
                    leaving[cell, k] = _charge(slack, prices, k, effects, cell, -weight)
                cheapest[cell] = min(cheapest[cell], joining[cell, k])
            priced_at[cell], priced_weight[cell] = n_moves, weight
        least_loss = MOVE_COST + leads[record] * (1 / LEAD_STEPS)
        if old == likeliest[record] and least_loss + leaving[cell, old] + cheapest[cell] >= 0:
            continue

        if not has_losses[record]:
            has_losses[record], first, place = 1, likeliest[record], places[record]
            for k in range(n_clusters):
                odds = table[place, first] / max(table[place, k], LEAST_PROBABILITY)
                losses[record, k] = math.log(odds) + MOVE_COST * (k != first)
        new, lowest = old, losses[record, old] - leaving[cell, old] - TOLERANCE
        for k in range(n_clusters):
            if k != old and losses[record, k] + joining[cell, k] < lowest:
                new, lowest = k, losses[record, k] + joining[cell, k]
        if new != old:
            labels[record], n_moves = new, n_moves + 1
            changed_at[old] = changed_at[new] = n_moves
            change[old, cell] -= weight
            change[new, cell] += weight
            for bound in range(effects.shape[1]):
                slack[old, bound] -= weight * effects[cell, bound]
                slack[new, bound] += weight * effects[cell, bound]
    return change


@inlined
def _charge(
    slack: Floats, prices: Floats, cluster: int, effects: Floats, cell: int, weight: float
) -> float:
    """The rise in what a cluster's broken bounds cost, for each unit of weight gained or lost."""
    total = 0.0
    for bound in range(slack.shape[1]):
        before = slack[cluster, bound]
        after = before + weight * effects[cell, bound]
        total += prices[cluster, bound] * (max(-after, 0.0) - max(-before, 0.0))
    return total / abs(weight)
