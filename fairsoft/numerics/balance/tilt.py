"""Responsibilities from log-odds that offsets have tilted, and how group masses move with those.

Tables are (clusters, units), so that each kernel's inner loop runs over adjacent memory.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.kernels import decay, inlined, kernel
from fairsoft.settings import Covariance

# Log-odds further than this below a unit's best are compressed before a projection.
PLAIN_DEPTH = 30.0


@dataclass(frozen=True)
class Tilt:
    """A unit's groups' offsets are added to its log-odds. Then `blend` is mixed into each row."""

    offsets: Floats  # (groups, clusters)
    blend: Floats  # (clusters,) zero, unless the offsets fell short of the bound
    nearest: bool  # whether the search for the offsets converged

    def apply(self, log_odds: Floats, cells: Ints, composition: csr_array) -> Floats:
        table, _ = softmax(shifted(log_odds, self.offsets, cells, composition))
        if self.blend.any():
            return np.asarray((1 - self.blend.sum()) * table + self.blend[:, None])
        return table


def tiltable_log_odds(log_joint: Floats, covariance: Covariance) -> Floats:
    """Near-singular components put log-odds millions apart, where the projection stalls.

    Compressing keeps their order. A flat floor would not, and EM would cycle between spreading
    a component over far records and shrinking it again. k-means is never singular.
    """
    return log_joint if covariance == "kmeans" else _compressed(log_joint, log_joint.max(axis=0))


@kernel
def _compressed(log_odds: Floats, best: Floats) -> Floats:
    result = np.empty(log_odds.shape)
    for k in range(len(log_odds)):
        for i in range(len(best)):
            depth = (best[i] - log_odds[k, i]) * (1 / PLAIN_DEPTH)
            # The fourth root, joined smoothly to the identity at depth 1.
            deep = best[i] - PLAIN_DEPTH * (4 * math.sqrt(math.sqrt(depth)) - 3)
            result[k, i] = deep if depth > 1 else log_odds[k, i]
    return result


def shifted(log_odds: Floats, offsets: Floats, cells: Ints, composition: csr_array) -> Floats:
    starts, groups = composition.indptr, composition.indices
    return _shifted(log_odds, offsets, cells, starts, groups, composition.data)


@kernel
def _shifted(
    log_odds: Floats,
    offsets: Floats,
    cells: Ints,
    cell_starts: Ints,
    cell_groups: Ints,
    cell_shares: Floats,
) -> Floats:
    result, start = np.empty(log_odds.shape), 0
    while start < len(cells):
        stop = _run_end(cells, start)
        for k in range(len(log_odds)):
            offset = 0.0
            for p in range(cell_starts[cells[start]], cell_starts[cells[start] + 1]):
                offset += cell_shares[p] * offsets[cell_groups[p], k]
            source, target = log_odds[k, start:stop], result[k, start:stop]
            for i in range(len(source)):
                target[i] = source[i] + offset
        start = stop
    return result


@inlined
def _run_end(cells: Ints, start: int) -> int:
    """Units are sorted by cell, so a chunk has few runs of one cell."""
    stop = start + 1
    while stop < len(cells) and cells[stop] == cells[start]:
        stop += 1
    return stop


@kernel
def softmax(log_odds: Floats) -> tuple[Floats, Floats]:
    """Eq. 10, and the logarithm of each unit's denominator."""
    n_clusters, n_units = log_odds.shape
    table = np.empty((n_clusters, n_units))
    top, total = np.full(n_units, -np.inf), np.zeros(n_units)
    for k in range(n_clusters):
        for i in range(n_units):
            top[i] = max(top[i], log_odds[k, i])
    for k in range(n_clusters):
        for i in range(n_units):
            table[k, i] = decay(log_odds[k, i] - top[i])
            total[i] += table[k, i]
    for i in range(n_units):
        top[i] += np.log(total[i])
        total[i] = 1 / total[i]
    for k in range(n_clusters):
        for i in range(n_units):
            table[k, i] *= total[i]
    return table, top


def entropy(table: Floats) -> Floats:
    """Of each unit's responsibilities, in nats."""
    # NumPy's logarithm is vectorised in single precision only, and 1e-7 is close enough.
    logs = np.log(np.maximum(table, 1e-30), dtype=np.float32)
    return np.asarray(np.abs((table * logs).sum(axis=0)))


def mass_derivatives(
    table: Floats, weights: Floats, cells: Ints, composition: csr_array
) -> tuple[Floats, Floats]:
    """Masses, (clusters, groups), and their derivatives by an offset for each cluster and group."""
    starts, groups = composition.indptr, composition.indices
    mass, hessian = _derivatives(
        table, weights, cells, starts, groups, composition.data, composition.shape[1]
    )
    return mass.T, hessian.reshape(len(mass), len(mass), len(table), -1).transpose(2, 0, 3, 1)


@kernel
def _derivatives(
    table: Floats,
    weights: Floats,
    cells: Ints,
    cell_starts: Ints,
    cell_groups: Ints,
    cell_shares: Floats,
    n_groups: int,
) -> tuple[Floats, Floats]:
    n_clusters, n_units = table.shape
    # Clusters come last, so that a cell adds whole blocks to adjacent memory.
    mass = np.zeros((n_groups, n_clusters))
    hessian = np.zeros((n_groups, n_groups, n_clusters**2))
    cell_mass, covariance = np.empty(n_clusters), np.empty((n_clusters, n_clusters))
    block = covariance.reshape(-1)
    start = 0
    while start < n_units:
        cell, stop = cells[start], _run_end(cells, start)
        _cell_moments(table, weights, start, stop, cell_mass, covariance)
        entries = range(cell_starts[cell], cell_starts[cell + 1])
        for p in entries:
            group, share = cell_groups[p], cell_shares[p]
            for k in range(n_clusters):
                mass[group, k] += share * cell_mass[k]
            for q in entries:
                other, both = cell_groups[q], share * cell_shares[q]
                for index in range(len(block)):
                    hessian[group, other, index] += both * block[index]
        start = stop
    return mass, hessian


@kernel
def _cell_moments(
    table: Floats, weights: Floats, start: int, stop: int, mass: Floats, covariance: Floats
) -> None:
    """Fill `mass` and the summed `covariance` of the cluster indicators for a run of units."""
    weight = weights[start:stop]
    covariance[:] = 0
    for k in range(len(table)):
        own = table[k, start:stop]
        total = 0.0
        for i in range(len(own)):
            total += weight[i] * own[i]
        mass[k] = total
        for m in range(k):
            other = table[m, start:stop]
            shared = 0.0
            for i in range(len(own)):
                shared += weight[i] * own[i] * other[i]
            # Rows sum to 1, so the diagonal follows from the rest without cancellation.
            covariance[k, m] = covariance[m, k] = -shared
            covariance[k, k] += shared
            covariance[m, m] += shared
