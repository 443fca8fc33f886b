"""The paper's solver: the minimum-cost flow of Chierichetti et al. (2017), in networkx."""

import networkx as nx
import numpy as np

from fairsoft.numerics.arrays import Floats, Ints

# The network simplex is only reliable on integers. Python's have no limit.
COST_STEPS = 2**48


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
