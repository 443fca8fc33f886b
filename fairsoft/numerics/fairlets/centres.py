"""Fairlets' centres, and how far their records lie from them."""

import math

import numpy as np

from fairsoft.numerics.blocks import Floats, Ints, map_chunks, sum_chunks
from fairsoft.numerics.fairlets.distance import CHUNK_POINTS, paired_paths
from fairsoft.numerics.mixture import Mixture


def numbered(hubs: Ints) -> Ints:
    """Each record's fairlet, counted from 0, given the record at the middle of it."""
    return (np.cumsum(hubs == np.arange(len(hubs)), dtype=np.int32) - 1)[hubs]


def fairlet_means(points: Floats, fairlets: Ints) -> Floats:
    sums = np.column_stack([np.bincount(fairlets, column) for column in points.T])
    return sums / np.bincount(fairlets)[:, None]


def fairlet_medoids(metric: Mixture, points: Floats, fairlets: Ints) -> Floats:
    """In each fairlet, the point with the least total distance to the others."""
    order = fairlets.argsort(kind="stable")
    points, fairlets, sizes = points[order], fairlets[order], np.bincount(fairlets)
    starts = sizes.cumsum() - sizes
    totals = np.zeros(len(points))
    for step in range(1, sizes.max()):
        rows = np.flatnonzero(fairlets[step:] == fairlets[:-step])
        distances = _distances(metric, points[rows], points[rows + step])
        totals[rows] += distances
        totals[rows + step] += distances
    central: Ints = np.lexsort((totals, fairlets))[starts]
    return points[central]


def fairlet_cost(mixture: Mixture, points: Floats, centres: Floats) -> float:
    """Eq. 19: the summed model-weighted distance from each record to its fairlet's centre."""
    return float(_distances(mixture, points, centres).sum())


def fairlet_log_likelihood(mixture: Mixture, points: Floats, centres: Floats) -> float:
    """Appendix B, summed over records: a normal density around the centre, with G as precision."""

    def visit(rows: slice) -> tuple[float]:
        squares, weights = paired_paths(mixture, points[rows], centres[rows])
        _, log_determinants = np.linalg.slogdet(np.tensordot(weights.T, mixture.precisions, 1))
        return (float((log_determinants - squares).sum()),)

    (total,) = sum_chunks(visit, len(points), CHUNK_POINTS)
    return float(total - points.size * math.log(2 * math.pi)) / 2


def _distances(metric: Mixture, first: Floats, second: Floats) -> Floats:
    def visit(rows: slice) -> Floats:
        return np.sqrt(paired_paths(metric, first[rows], second[rows])[0])

    return np.concatenate(map_chunks(visit, len(first), CHUNK_POINTS))
