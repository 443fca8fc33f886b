"""Hard labels that keep a soft table's balance.

The most likely cluster is not fair. So within each cell, each cluster gets its soft mass rounded
up or down, and among such labellings the one with the most probability is chosen. That is a
transport problem, solved by moving records along the cheapest chains between clusters.
Where a group spans several cells, `apportion` first decides which masses go up.
"""

import heapq

import numpy as np
from scipy.sparse import csr_array, hstack

from fairsoft.numerics.blocks import Floats, Ints, map_chunks
from fairsoft.numerics.kernels import kernel

# Cells up to this size are solved whole. In larger ones the clearest records are settled first.
WHOLE_RECORDS = 20_000
SAMPLE_STEP = 8
# Records of each cluster that stay open beyond its surplus, in units of √(records).
OPEN_MARGIN = 4
# Probabilities are counted in whole steps, so that sums of them are exact. With rounding, a
# circle of near ties can seem to gain, and records would be moved round it for ever.
STEPS = 2.0**36

# For each ordered pair of clusters, a heap of (probability lost by moving, record).
Moves = list[list[tuple[float, int]]]


def apportion(masses: Floats, composition: csr_array) -> Ints:
    """Round (cells, clusters) masses up or down so that each group's totals stay close as well.

    Left to itself, every cell rounds towards the same likely clusters, and a group of many
    cells adds those errors up. So each cell makes up for what its groups are owed so far,
    attending most to the smallest group.
    """
    sizes = masses.sum(axis=1)
    holds = hstack([composition, np.ones((len(sizes), 1))], format="csr")  # last: everyone
    attention = 1 / (sizes @ holds)
    owed = np.zeros((holds.shape[1], masses.shape[1]))
    counts: Ints = np.floor(masses + 1e-9).astype(np.int64)
    for cell, mass in enumerate(masses):
        groups = holds.indices[holds.indptr[cell] : holds.indptr[cell + 1]]
        remainders = mass - counts[cell]
        claims = attention[groups] @ (owed[groups] + remainders)
        # No record goes where its cell has next to no mass. Enough clusters always remain.
        claims[remainders < 0.5 / len(mass)] = -np.inf
        counts[cell, np.argsort(-claims)[: round(remainders.sum())]] += 1
        owed[groups] += mass - counts[cell]
    return counts


def cell_mass(table: Floats) -> Floats:
    """Each cluster's mass, scaled to make up for rounding in the rows' sums."""
    mass = table.sum(axis=0, dtype=np.float64)
    return np.asarray(mass * (len(table) / mass.sum()))


def round_cell(table: Floats, counts: Ints | None = None) -> Ints:
    """Labels for one cell's (records, clusters) responsibilities, with `counts` if given."""
    return _round(table, counts)[0]


def _round(table: Floats, counts: Ints | None = None) -> tuple[Ints, Floats]:
    """Labels, and prices under which each record's label is its best."""
    mass = cell_mass(table) if counts is None else counts
    least, most = np.floor(mass + 1e-9).astype(np.int64), np.ceil(mass - 1e-9).astype(np.int64)
    if len(table) <= WHOLE_RECORDS:
        return _transport(_in_steps(table), least, most)

    # A sample's prices are nearly the cell's, so only records near a tie can be mislabelled.
    _, prices = _round(table[::SAMPLE_STEP])
    parts = map_chunks(lambda rows: _leads(table[rows] + prices), len(table))
    labels, leads = (np.concatenate(column) for column in zip(*parts, strict=True))
    is_open = np.ones(len(table), dtype=bool)
    for cluster in range(len(mass)):
        own = np.flatnonzero(labels == cluster)
        n_settled = min(len(own), least[cluster]) - int(OPEN_MARGIN * len(table) ** 0.5)
        if n_settled > 0:
            is_open[own[leads[own].argpartition(-n_settled)[-n_settled:]]] = False
            least[cluster] -= n_settled
            most[cluster] -= n_settled
    labels[is_open], prices = _transport(_in_steps(table[is_open]), least, most)
    return labels, prices


def _in_steps(table: Floats) -> Floats:
    return np.rint(np.ascontiguousarray(table, np.float64) * STEPS)


@kernel
def _leads(scores: Floats) -> tuple[Ints, Floats]:
    """Each row's best column, and its lead over the next."""
    labels, leads = np.zeros(len(scores), dtype=np.int32), np.empty(len(scores))
    for row in range(len(scores)):
        best = second = -np.inf
        for cluster in range(scores.shape[1]):
            score = scores[row, cluster]
            if score > best:
                labels[row] = cluster
            best, second = max(best, score), max(second, min(best, score))
        leads[row] = best - second
    return labels, leads


@kernel
def _transport(table: Floats, least: Ints, most: Ints) -> tuple[Ints, Floats]:
    n_clusters = table.shape[1]
    labels = _leads(table)[0].astype(np.int64)
    counts = np.zeros(n_clusters, dtype=np.int64)
    moves = [[(np.inf, -1)] for _ in range(n_clusters**2)]
    for record in range(len(table)):
        counts[labels[record]] += 1
        _list_moves(moves, table, record, labels[record])

    penalty = 2 * n_clusters * STEPS  # for a count out of bounds: more than any chain can lose
    costs, losses = np.empty(n_clusters), np.empty((n_clusters, n_clusters))
    for cluster in range(n_clusters):
        _least_losses(moves, labels, cluster, losses[cluster])
    while True:
        for k in range(n_clusters):
            costs[k] = -penalty if counts[k] > most[k] else penalty * (counts[k] <= least[k])
        previous = _cheapest_chains(losses, costs)
        for k in range(n_clusters):
            costs[k] += -penalty if counts[k] < least[k] else penalty * (counts[k] >= most[k])
        cluster = int(costs.argmin())
        if costs[cluster] >= 0:
            break
        counts[cluster] += 1
        while previous[cluster] >= 0:
            record = moves[previous[cluster] * n_clusters + cluster][0][1]
            labels[record] = cluster
            _list_moves(moves, table, record, cluster)
            _least_losses(moves, labels, cluster, losses[cluster])
            cluster = previous[cluster]
        counts[cluster] -= 1
        _least_losses(moves, labels, cluster, losses[cluster])

    prices = np.zeros(n_clusters)
    _cheapest_chains(losses, prices)
    return labels, prices / STEPS


@kernel
def _list_moves(moves: Moves, table: Floats, record: int, cluster: int) -> None:
    n_clusters = table.shape[1]
    for other in range(n_clusters):
        if other != cluster:
            loss = table[record, cluster] - table[record, other]
            heapq.heappush(moves[cluster * n_clusters + other], (loss, record))


@kernel
def _least_losses(moves: Moves, labels: Ints, cluster: int, losses: Floats) -> None:
    """Fill in the cheapest move out of `cluster` to each other, dropping records that have left."""
    for other in range(len(losses)):
        heap = moves[cluster * len(losses) + other]
        while heap[0][1] >= 0 and labels[heap[0][1]] != cluster:
            heapq.heappop(heap)
        losses[other] = heap[0][0]


@kernel
def _cheapest_chains(losses: Floats, costs: Floats) -> Ints:
    """Bellman-Ford: lower each cluster's starting cost in place; return where each comes from."""
    previous = np.full(len(costs), -1)
    for _ in range(len(costs)):
        changed = False
        for source in range(len(costs)):
            for target in range(len(costs)):
                if costs[source] + losses[source, target] < costs[target]:
                    costs[target] = costs[source] + losses[source, target]
                    previous[target], changed = source, True
        if not changed:
            break
    return previous
