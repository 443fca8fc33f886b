"""Matching clusters between tables of responsibilities with the Hungarian method."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fairsoft.numerics.blocks import Floats, Ints


def best_order(overlap: Floats) -> Ints:
    """For each reference cluster (row), the cluster (column) that overlaps most, one to one."""
    return np.asarray(linear_sum_assignment(overlap, maximize=True)[1])


def align(overlaps: Floats) -> Ints:
    """For each member, the order of clusters that brings it nearest to the members' mean.

    `overlaps[a, :, b, :]` is CaᵀCb for tables Ca and Cb. Overlap with a mean of tables is the
    mean of the overlaps, so the tables themselves are not needed. Each member is aligned to the
    mean of those before it, then to the mean of all others until nothing moves. The first
    member's clusters keep their numbers. Returns (members, clusters).
    """
    n_members, n_clusters = overlaps.shape[:2]
    orders = np.tile(np.arange(n_clusters), (n_members, 1))

    def realign(member: int, others: range) -> bool:
        overlap = np.sum([overlaps[o, orders[o], member] for o in others if o != member], axis=0)
        order = best_order(overlap)
        gain = np.trace(overlap[:, order]) - np.trace(overlap[:, orders[member]])
        if moved := bool(gain > 1e-12 * overlap.sum()):
            orders[member] = order
        return moved

    for member in range(1, n_members):
        realign(member, range(member))
    moved = n_members > 2
    while moved:
        moved = sum(realign(member, range(n_members)) for member in range(n_members)) > 0
    return orders[:, orders[0].argsort()]
