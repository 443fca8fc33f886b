"""From log-odds to responsibilities, tilted towards balance. Tables are (clusters, units)."""

import math
from dataclasses import dataclass

import numpy as np

from fairsoft.numerics.arrays import Floats, Ints
from fairsoft.numerics.compiled import decay, kernel
from fairsoft.numerics.settings import Covariance

# Log-odds further than this below a unit's best are compressed before a projection.
PLAIN_DEPTH = 30.0


@dataclass(frozen=True)
class Tilt:
    """A cell's offsets are added to its units' log-odds. Then `blend` is mixed into each row."""

    offsets: Floats  # (clusters, cells)
    blend: Floats  # (clusters,) zero, unless the offsets fell short of the bound
    nearest: bool  # whether the search for the offsets converged

    def apply(self, log_odds: Floats, cells: Ints) -> Floats:
        table, _ = softmax(shifted(log_odds, self.offsets, cells))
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


def shifted(log_odds: Floats, offsets: Floats, cells: Ints) -> Floats:
    # Units are sorted by cell, so most chunks lie within one.
    if (cells == cells[0]).all():
        return log_odds + offsets[:, cells[:1]]
    return log_odds + offsets.take(cells, axis=1)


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
