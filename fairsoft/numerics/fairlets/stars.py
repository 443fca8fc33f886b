"""One exact solve: from two sides' points, through the cheapest edges, to fairlets."""

from collections.abc import Callable

import numpy as np

from fairsoft.numerics.arrays import Bools, Floats, Ints
from fairsoft.numerics.compiled import kernel
from fairsoft.numerics.mixture import Mixture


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
