"""Fairlets' centres, and how far their records lie from them."""

import math

import numpy as np

from fairsoft.numerics.arrays import Floats, Ints
from fairsoft.numerics.chunks import sum_chunks
from fairsoft.numerics.compiled import kernel
from fairsoft.numerics.distance import CHUNK_POINTS, paired_paths
from fairsoft.numerics.mixture import Mixture


def numbered(hubs: Ints) -> Ints:
    """Each record's fairlet, counted from 0, given the record at the middle of it."""
    return (np.cumsum(hubs == np.arange(len(hubs)), dtype=np.int32) - 1)[hubs]


def fairlet_means(points: Floats, fairlets: Ints) -> Floats:
    sums = np.column_stack([np.bincount(fairlets, column) for column in points.T])
    return sums / np.bincount(fairlets)[:, None]


def fairlet_medoids(points: Floats, fairlets: Ints) -> Floats:
    """In each fairlet, the point with the least total Euclidean distance to the others."""
    members = points[fairlets.argsort(kind="stable")]
    return members[_medoid_rows(members, np.r_[0, np.bincount(fairlets).cumsum()])]


def fairlet_cost(mixture: Mixture, points: Floats, centres: Floats, fairlets: Ints) -> float:
    """Eq. 19: the summed model-weighted distance from each record to its fairlet's centre."""

    def visit(rows: slice) -> tuple[float]:
        squares, _ = paired_paths(mixture, points[rows], centres[fairlets[rows]])
        return (float(np.sqrt(squares).sum()),)

    return float(sum_chunks(visit, len(points), CHUNK_POINTS)[0])


def fairlet_log_likelihood(mixture: Mixture, points: Floats, fairlets: Ints) -> float:
    """Appendix B, summed over records: a normal density around the medoid, with G as precision."""
    medoids = fairlet_medoids(points, fairlets)

    def visit(rows: slice) -> tuple[float]:
        squares, weights = paired_paths(mixture, points[rows], medoids[fairlets[rows]])
        _, log_determinants = np.linalg.slogdet(np.tensordot(weights.T, mixture.precisions, 1))
        return (float((log_determinants - squares).sum()),)

    (total,) = sum_chunks(visit, len(points), CHUNK_POINTS)
    return float(total - points.size * math.log(2 * math.pi)) / 2


@kernel
def _medoid_rows(members: Floats, bounds: Ints) -> Ints:
    rows = bounds[:-1].copy()
    for fairlet in range(len(rows)):
        least = np.inf
        for row in range(bounds[fairlet], bounds[fairlet + 1]):
            total = 0.0
            for other in range(bounds[fairlet], bounds[fairlet + 1]):
                square = 0.0
                for feature in range(members.shape[1]):
                    square += (members[row, feature] - members[other, feature]) ** 2
                total += math.sqrt(square)
            if total < least:
                rows[fairlet], least = row, total
    return rows
