"""What a mixture is fitted to: weighted points, each a record or the centre of a fairlet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from fairsoft.errors import InputError
from fairsoft.limits import MAX_CELLS
from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.groups import UNKNOWN, Attribute, combinations

# A sample holds about this many units of every group that has them.
SAMPLE_PER_GROUP = 2_000


@dataclass(frozen=True)
class Units:
    """Units are sorted by cell. Those of one cell have the same shares of the groups."""

    points: Floats  # (units, features)
    weights: Floats  # (units,) how many records each stands for
    cells: Ints  # (units,) int32, ascending
    composition: csr_array  # (cells, groups of all attributes)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def cell_weights(self) -> Floats:
        return np.asarray(np.bincount(self.cells, self.weights, self.composition.shape[0]), float)

    def take(self, rows: Ints, weights: Floats) -> Self:
        return replace(self, points=self.points[rows], weights=weights, cells=self.cells[rows])

    def sample(self, size: int, rng: np.random.Generator) -> Self:
        """About `size` units that stand for all, with rare groups drawn more often."""
        if len(self) <= size:
            return self
        counts = np.bincount(self.cells, minlength=self.composition.shape[0])
        holds = self.composition.sign()
        wanted = SAMPLE_PER_GROUP / np.maximum(counts @ holds, 1)
        rarest = holds.multiply(wanted).max(axis=1).toarray() if wanted.size else np.zeros(1)
        chances = np.clip(rarest, size / len(self), 1)
        rows = np.flatnonzero(rng.random(len(self)) < chances[self.cells])
        return self.take(rows, self.weights[rows] / chances[self.cells[rows]])

    def merged(self) -> Self:
        """Equal points of one cell as one heavier unit."""
        # Equal points have equal projections, so sorting by one brings them together.
        direction = np.random.default_rng(0).normal(size=self.points.shape[1])
        order = np.lexsort((np.einsum("ij,j->i", self.points, direction), self.cells))
        points, cells = self.points[order], self.cells[order]
        differs = (points[1:] != points[:-1]).any(axis=1) | (cells[1:] != cells[:-1])
        starts = np.flatnonzero(np.r_[True, differs])
        return self.take(order[starts], np.add.reduceat(self.weights[order], starts))


def record_cells(attributes: Sequence[Attribute], n_records: int) -> tuple[Ints, csr_array]:
    """Each record's cell, its combination of groups, and which groups each cell is in."""
    if not attributes:
        return np.zeros(n_records, dtype=np.int32), csr_array((1, 0))
    codes, cells = combinations([attribute.codes for attribute in attributes])
    if len(codes) > MAX_CELLS:
        raise InputError(
            f"The protected attributes occur in {len(codes):,} combinations; the limit is "
            f"{MAX_CELLS:,}. Merge groups, or audit fewer attributes at once."
        )
    starts = np.cumsum([0, *(len(attribute.groups) for attribute in attributes)])
    cell, attribute = np.nonzero(codes != UNKNOWN)
    group = starts[attribute] + codes[cell, attribute]
    return cells, csr_array((np.ones(len(cell)), (cell, group)), shape=(len(codes), starts[-1]))


@dataclass(frozen=True)
class Fairlets:
    """Algorithm 1's multiset: each centre, weighted by its fairlet's size."""

    centres: Units
    ids: Ints  # (records,) positions in `centres`

    @classmethod
    def of(cls, records: Units, ids: Ints, centres: Floats) -> Self:
        """A fairlet's cell is the multiset of its records' cells."""
        # Sums of random 64-bit tags tell multisets apart, but for a chance of 2⁻⁶⁴ a pair.
        tags = np.random.default_rng(0).integers(
            2**64, size=records.composition.shape[0], dtype=np.uint64
        )
        signatures = np.zeros(len(centres), dtype=np.uint64)
        np.add.at(signatures, ids, tags[records.cells])
        _, examples, cells = np.unique(signatures, return_index=True, return_inverse=True)

        sizes = np.bincount(ids).astype(np.float64)
        shares = csr_array((1 / sizes[ids], (ids, records.cells)))
        composition = shares[examples] @ records.composition
        order = cells.argsort(kind="stable")
        units = Units(centres[order], sizes[order], cells[order].astype(np.int32), composition)
        return cls(units, order.argsort().astype(np.int32)[ids])
