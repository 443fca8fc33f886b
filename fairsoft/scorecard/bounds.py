"""What a scorecard aims at, as linear bounds, and the fewest moves that could meet them.

A population's rate in a segment is the share of it that is placed there. Balance and the impact
ratio both ask that one population's rate be at least some part of another's, so `Bounds.of` is
the one place that knows the audit's policy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from fairsoft.config import Thresholds
from fairsoft.numerics.blocks import Bools, Floats, Ints
from fairsoft.numerics.groups import UNKNOWN, Attribute, combinations


@dataclass(frozen=True)
class Bounds:
    """rate[above, segment] >= floor * rate[below, segment], for each bound."""

    cells: Ints  # (records,) each record's combination of groups
    members: Floats  # (cells, populations) how much of a cell counts towards a population
    above: Ints  # (bounds,) a population
    below: Ints  # (bounds,) a population
    segment: Ints  # (bounds,)
    floor: Floats  # (bounds,)
    attribute: Ints  # (bounds,) whose groups it is about
    is_balance: Bools  # (bounds,) else it is on an impact ratio

    @classmethod
    def of(
        cls,
        attributes: Sequence[Attribute],
        judged: Sequence[Bools],
        thresholds: Thresholds,
        n_segments: int,
    ) -> Self:
        """The populations are each attribute's records of known group, and its judged groups."""
        distinct, cells = combinations([attribute.codes for attribute in attributes])
        members: list[Bools] = []
        pairs: list[tuple[int, int, int, bool]] = []
        for place, (codes, wanted) in enumerate(zip(distinct.T, judged, strict=True)):
            if not wanted.any():
                continue
            known = len(members)
            members += [codes != UNKNOWN, *(codes == group for group in np.flatnonzero(wanted))]
            groups = range(known + 1, len(members))
            pairs += [(group, known, place, True) for group in groups]
            pairs += [(known, group, place, True) for group in groups]
            pairs += [(one, other, place, False) for one, other in permutations(groups, 2)]
        table = np.array(pairs, dtype=np.intp).reshape(-1, 4).repeat(n_segments, axis=0)
        above, below, attribute, is_balance = table.T
        bounds = cls(
            cells=cells,
            members=np.array(members, dtype=np.float64).reshape(-1, len(distinct)).T,
            above=above,
            below=below,
            segment=np.tile(np.arange(n_segments), len(pairs)),
            floor=np.where(is_balance, thresholds.min_balance, thresholds.min_impact_ratio),
            attribute=attribute,
            is_balance=is_balance == 1,
        )
        return bounds.on(np.arange(len(cells)))

    def on(self, rows: Ints) -> Self:
        """The same bounds for some of the records. Those on a population that they lack go."""
        cells = self.cells[rows]
        present = np.bincount(cells, minlength=len(self.members)) @ self.members > 0
        kept = present[self.above] & present[self.below]
        each = ("above", "below", "segment", "floor", "attribute", "is_balance")
        return replace(self, cells=cells, **{name: getattr(self, name)[kept] for name in each})

    def at(self, floor: Floats) -> Self:
        return replace(self, floor=floor)

    def mass(self, labels: Ints, weights: Floats, n_segments: int) -> Floats:
        """Each cell's share of all weight under each label, (cells, segments)."""
        slots = self.cells.astype(np.intp) * n_segments + labels
        sums = np.bincount(slots, weights, len(self.members) * n_segments)
        return np.asarray(sums.reshape(-1, n_segments) / weights.sum())

    def to_rates(self, mass: Floats) -> Floats:
        """The (populations, cells) matrix that turns any `mass` of these records into rates."""
        sizes = mass.sum(axis=1) @ self.members
        return np.asarray((self.members / np.where(sizes > 0, sizes, 1)).T)

    def ratios(self, mass: Floats, to_rates: Floats | None = None) -> Floats:
        """What each bound holds to its floor. Infinite where there is nothing to compare with."""
        rates = (self.to_rates(mass) if to_rates is None else to_rates) @ mass
        top, bottom = rates[self.above, self.segment], rates[self.below, self.segment]
        return np.asarray(np.divide(top, bottom, out=np.full_like(top, np.inf), where=bottom > 0))

    def errors(self, mass: Floats, squares: Floats) -> Floats:
        """The standard error of each ratio's logarithm, were the groups placed alike.

        `squares` is (cells,): the sum of the squares of the records' shares of all weight.
        """
        to_rates = self.to_rates(mass)
        products = (to_rates * squares) @ to_rates.T
        own = products.diagonal()
        spread = own[self.above] + own[self.below] - 2 * products[self.above, self.below]
        size = mass.sum(axis=0)[self.segment].clip(1e-9, 1)
        return np.asarray(np.sqrt(spread.clip(0) * (1 - size) / size))


def fewest_moves(bounds: Bounds, mass: Floats, max_size_change: float) -> float:
    """The least share of records that any repair must move, even one that sees their groups.

    `mass` is today's. Records of one cell are alike to the bounds, so the linear program only
    chooses how much of each cell joins and leaves each segment. It may split a record, so whole
    records can need a few more moves, and never fewer.
    """
    n_cells, n_segments = mass.shape
    if (bounds.ratios(mass) >= bounds.floor).all():
        return 0.0
    each_segment = sparse.eye_array(n_segments)
    # The variables are the joining, the leaving, and the rates that result.
    change = sparse.hstack([sparse.eye_array(mass.size), -sparse.eye_array(mass.size)])
    to_rates = sparse.kron(bounds.to_rates(mass), each_segment)
    by_cell = sparse.kron(sparse.eye_array(n_cells), np.ones((1, n_segments))) @ change
    growth = sparse.kron(np.ones((1, n_cells)), each_segment) @ change
    rates = sparse.eye_array(to_rates.shape[0], format="csr")
    shortfall = (
        sparse.diags_array(bounds.floor) @ rates[bounds.below * n_segments + bounds.segment]
        - rates[bounds.above * n_segments + bounds.segment]
    )
    room = max_size_change * mass.sum(axis=0)
    most = np.concatenate([np.ones(mass.size), mass.ravel(), np.full(rates.shape[0], np.inf)])
    solution = linprog(
        np.concatenate([np.ones(mass.size), np.zeros(mass.size + rates.shape[0])]),
        A_ub=sparse.block_array([[None, shortfall], [growth, None], [-growth, None]]),
        b_ub=np.concatenate([np.zeros(len(bounds.floor)), room, room]),
        A_eq=sparse.block_array([[by_cell, None], [-to_rates @ change, rates]]),
        b_eq=np.concatenate([np.zeros(n_cells), to_rates @ mass.ravel()]),
        bounds=np.column_stack([np.zeros_like(most), most]),
    )
    return float(solution.fun)
