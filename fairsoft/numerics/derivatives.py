"""Group masses, and how they move with the offsets: the gradient and Hessian of the dual."""

import numpy as np
from scipy.sparse import csr_array

from fairsoft.numerics.arrays import Floats, Ints
from fairsoft.numerics.compiled import kernel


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
        cell = cells[start]
        stop = start + 1
        while stop < n_units and cells[stop] == cell:
            stop += 1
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
