"""From log-odds to responsibilities, tilted towards balance. Tables are (clusters, units)."""

from dataclasses import dataclass

import numpy as np

from fairsoft.numerics.arrays import Floats, Ints
from fairsoft.numerics.compiled import decay, kernel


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
    return np.abs((table * logs).sum(axis=0))
