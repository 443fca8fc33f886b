"""The cheapest fairlets: a set of edges between the sides in which each record has 1 to t.

Such a set falls into stars, and each star is a fairlet. Two solvers find it: the paper's
minimum-cost flow, and a much faster search of the same network.
"""

from collections.abc import Callable

import networkx as nx
import numpy as np

from fairsoft.numerics.blocks import Bools, Floats, Ints
from fairsoft.numerics.kernels import inlined, kernel
from fairsoft.numerics.mixture import Mixture

# The network simplex is only reliable on integers. Python's have no limit.
COST_STEPS = 2**48
NONE = -1

Dijkstra = tuple[Floats, Floats, Floats, Ints, Ints]  # the state of one search


def solve_stars(
    points: Floats,
    side: Bools,
    size: int,
    metric: Mixture,
    distances: Callable[[Mixture, Floats, Floats], Floats],
    cheapest_edges: Callable[[Floats, int], Ints],
) -> Ints:
    """For each record, the record at the middle of its fairlet."""
    fewer, more = sorted((side.nonzero()[0], (~side).nonzero()[0]), key=len)
    costs = np.ascontiguousarray(distances(metric, points[fewer], points[more]).T)
    edges = cheapest_edges(costs, min(size, len(more)))
    return _hubs(more[edges[:, 0]], fewer[edges[:, 1]], len(points))


@kernel
def _hubs(starts: Ints, ends: Ints, n_records: int) -> Ints:
    """An edge whose ends both have another edge can go; in a cheapest set it joins equal points.

    Without such edges, every component is a star.
    """
    degrees = np.zeros(n_records, dtype=np.int64)
    for edge in range(len(starts)):
        degrees[starts[edge]] += 1
        degrees[ends[edge]] += 1
    kept = []
    for edge in range(len(starts)):
        a, b = starts[edge], ends[edge]
        if degrees[a] > 1 and degrees[b] > 1:
            degrees[a] -= 1
            degrees[b] -= 1
        else:
            kept.append((a, b))
    hubs = np.empty(n_records, dtype=np.int64)
    for a, b in kept:
        hubs[a] = hubs[b] = a if degrees[a] > 1 else b
    return hubs


def flow_edges(costs: Floats, size: int) -> Ints:
    """The cheapest (row, column) pairs in which each row and column occurs 1 to `size` times.

    Each row supplies one unit and each column takes one. Further units pass through a spare node.
    """
    n_rows, n_columns = costs.shape
    steps = np.rint(costs / (costs.max() or 1) * COST_STEPS).astype(np.int64).tolist()
    rows, columns, spare = range(n_rows), range(n_rows, n_rows + n_columns), -1

    graph = nx.DiGraph()
    graph.add_nodes_from(rows, demand=-1)
    graph.add_nodes_from(columns, demand=1)
    graph.add_node(spare, demand=n_rows - n_columns)
    graph.add_edges_from(((spare, row) for row in rows), capacity=size - 1)
    graph.add_edges_from(((column, spare) for column in columns), capacity=size - 1)
    graph.add_weighted_edges_from(
        ((row, column, steps[row][column - n_rows]) for row in rows for column in columns),
        capacity=1,
    )
    _, flow = nx.network_simplex(graph)
    return np.array([(r, c - n_rows) for r in rows for c, units in flow[r].items() if units])


@kernel
def exact_edges(costs: Floats, size: int) -> Ints:
    """The optimum of `flow_edges`'s network, by successive shortest paths.

    Rows join one at a time, each along the cheapest chain of reassignments. A row only ever passes
    a unit from one column to another, so the search runs on the columns and the spare node alone.
    There are no fewer rows than columns, and no more than `size` times as many.
    """
    n_rows, n_columns = costs.shape
    spare, n_nodes = n_columns, n_columns + 1
    partners = np.empty((n_columns, size + 1), dtype=np.int64)  # each column's rows
    degrees = np.zeros(n_columns, dtype=np.int64)
    extras = np.zeros(n_rows, dtype=np.int64)  # edges of a row beyond its first
    spare_demand = n_rows - n_columns
    cheapest = np.array([costs[:, column].argmin() for column in range(n_columns)])

    potentials = np.zeros(n_nodes)
    # Dijkstra's labels. An offer must beat `bar`; settling a node lowers its bar to -infinity
    # and takes it off the `frontier`, which keeps both inner loops free of a further test.
    reached, frontier, bar = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    previous, carried = np.empty(n_nodes, np.int64), np.empty(n_nodes, np.int64)

    for new_row in range(n_rows):
        bar[:] = np.inf
        frontier[:] = np.inf
        reached[:] = np.inf
        search = (potentials, bar, frontier, previous, carried)
        _offer_all(search, costs[new_row], 0.0, NONE, new_row)
        if extras[new_row]:
            _offer(search, spare, 0.0, NONE, new_row)

        while True:
            node = _least(frontier)
            reached[node], frontier[node], bar[node] = frontier[node], np.inf, -np.inf
            if spare_demand > 0 if node == spare else degrees[node] == 0:
                break
            so_far = reached[node] + potentials[node]
            if node == spare:
                for column in range(n_columns):
                    if degrees[column] > 1:
                        _offer(search, column, so_far, spare, NONE)
                        continue
                    if extras[cheapest[column]] == size - 1:
                        cheapest[column] = _cheapest_with_room(costs[:, column], extras, size)
                    row = cheapest[column]
                    if extras[row] < size - 1:
                        _offer(search, column, so_far + costs[row, column], spare, row)
                continue
            if degrees[node] < size:
                _offer(search, spare, so_far, node, NONE)
            for row in partners[node, : degrees[node]]:
                _offer_all(search, costs[row], so_far - costs[row, node], node, row)
                if extras[row]:
                    _offer(search, spare, so_far - costs[row, node], node, row)

        length = reached[node]
        for other in range(n_nodes):
            potentials[other] += min(reached[other], length) - length
        spare_demand -= node == spare

        # Each step hands the row that it carries from the node before to this one.
        while node != NONE:
            source, row = previous[node], carried[node]
            if row != NONE:
                if node == spare:
                    extras[row] -= 1
                    _reconsider(costs, row, cheapest)
                else:
                    partners[node, degrees[node]] = row
                    degrees[node] += 1
                if source == spare:
                    extras[row] += 1
                elif source != NONE:
                    degrees[source] -= 1
                    slot = 0
                    while partners[source, slot] != row:
                        slot += 1
                    partners[source, slot] = partners[source, degrees[source]]
            node = source

    return np.array(
        [
            (row, column)
            for column in range(n_columns)
            for row in partners[column, : degrees[column]]
        ]
    )


@inlined
def _offer(search: Dijkstra, node: int, cost: float, source: int, row: int) -> None:
    potentials, bar, frontier, previous, carried = search
    reduced = cost - potentials[node]
    if reduced < bar[node]:
        bar[node] = frontier[node] = reduced
        previous[node], carried[node] = source, row


@inlined
def _offer_all(search: Dijkstra, costs: Floats, so_far: float, source: int, row: int) -> None:
    potentials, bar, frontier, previous, carried = search
    for column in range(len(costs)):
        reduced = so_far + costs[column] - potentials[column]
        if reduced < bar[column]:
            bar[column] = frontier[column] = reduced
            previous[column], carried[column] = source, row


@inlined
def _least(values: Floats) -> int:
    best, least = 0, values[0]
    for index in range(1, len(values)):
        if values[index] < least:
            best, least = index, values[index]
    return best


@kernel
def _cheapest_with_room(costs: Floats, extras: Ints, size: int) -> int:
    best, least = 0, np.inf
    for row in range(len(costs)):
        if costs[row] < least and extras[row] < size - 1:
            best, least = row, costs[row]
    return best


@kernel
def _reconsider(costs: Floats, row: int, cheapest: Ints) -> None:
    """`row` has room again, so it may be some columns' cheapest."""
    for column in range(len(cheapest)):
        if costs[row, column] < costs[cheapest[column], column]:
            cheapest[column] = row
