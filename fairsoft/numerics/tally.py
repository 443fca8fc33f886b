"""The sums that every metric, interval, profile and verdict is made from.

Tallies add: that of a table is the sum of its parts'. So it makes no difference whether NumPy made
one from records, or a database from a GROUP BY.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from fairsoft.numerics.blocks import Floats, Ints, sum_chunks
from fairsoft.numerics.encoding import Levels
from fairsoft.numerics.groups import UNKNOWN, Attribute
from fairsoft.numerics.segmentation import Segmentation


@dataclass(frozen=True)
class Moments:
    """Weighted sums of the known values of features, in clusters or in groups: the parts.

    A category's values are codes, so only its mass and its sums by level mean anything.
    """

    origin: Floats  # (features,) sums about a value, not 0, keep a small spread of large values
    levels: Levels
    totals: Floats  # (parts,) the mass of all records, be their values known or not
    mass: Floats  # (parts, features)
    sums: Floats  # (parts, features) of value - origin
    squares: Floats  # (parts, features) of (value - origin)²
    by_level: Floats  # (parts, levels of all categories) mass

    @classmethod
    def of(cls, values: Floats, levels: Levels, origin: Floats, parts: Floats | csc_array) -> Self:
        """`values` is (rows, features), and `parts` each row's weight in each, (parts, rows)."""
        offsets = np.nan_to_num(values - origin)
        mass, sums, squares = (parts @ each for each in (~np.isnan(values), offsets, offsets**2))
        by_level = sum_by_level(parts, values, levels)
        return cls(origin, levels, parts.sum(axis=1), mass, sums, squares, by_level)

    def __add__(self, other: Self) -> Self:
        shift = other.origin - self.origin
        sums = other.sums + shift * other.mass
        moved = replace(other, sums=sums, squares=other.squares + shift * (other.sums + sums))
        return type(self)(self.origin, self.levels, *map(operator.add, self._sums, moved._sums))

    def __getitem__(self, parts: Ints) -> Self:
        return type(self)(self.origin, self.levels, *(each[parts] for each in self._sums))

    def total(self) -> Self:
        """All parts as one."""
        sums = (each.sum(axis=0, keepdims=True) for each in self._sums)
        return type(self)(self.origin, self.levels, *sums)

    @property
    def _sums(self) -> tuple[Floats, ...]:
        return self.totals, self.mass, self.sums, self.squares, self.by_level

    @property
    def means(self) -> Floats:
        """NaN where there is no mass, as are the variances."""
        return self.origin + self._per_mass(self.sums)

    @property
    def variances(self) -> Floats:
        return np.maximum(self._per_mass(self.squares) - self._per_mass(self.sums) ** 2, 0)

    @property
    def within(self) -> Floats:
        """Each feature's variance within the parts, (features,)."""
        return self._average(self.variances)

    @property
    def between(self) -> Floats:
        """Each feature's variance between the parts' means, (features,)."""
        total = self.total()
        return self._average((self._per_mass(self.sums) - total._per_mass(total.sums)) ** 2)

    def _per_mass(self, sums: Floats) -> Floats:
        return np.asarray(sums / np.where(self.mass > 0, self.mass, np.nan))

    def _average(self, values: Floats) -> Floats:
        weighted = np.nansum(self.mass * values, axis=0, keepdims=True)
        return np.asarray(self.total()._per_mass(weighted)[0])


@dataclass(frozen=True)
class GroupSums:
    """One attribute's part of a tally.

    Arrays have a row for each group, and a last one, at `UNKNOWN`, for records of unknown group.
    """

    attribute: str
    groups: tuple[str, ...]
    counts: Floats  # (groups + 1, clusters) records under each label
    mass: Floats  # (groups + 1, clusters) their responsibilities
    squares: Floats  # (groups + 1, clusters) their squared responsibilities
    features: Moments  # (groups + 1, features)

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            counts=self.counts + other.counts,
            mass=self.mass + other.mass,
            squares=self.squares + other.squares,
            features=self.features + other.features,
        )

    @property
    def sizes(self) -> Ints:
        """Records in each known group, (groups,)."""
        return np.asarray(self.counts[:UNKNOWN].sum(axis=1), dtype=np.int64)

    @property
    def n_unknown(self) -> int:
        return int(self.counts[UNKNOWN].sum())

    def reordered(self, order: Ints) -> Self:
        counts, mass, squares = (each[:, order] for each in (self.counts, self.mass, self.squares))
        return replace(self, counts=counts, mass=mass, squares=squares)


@dataclass(frozen=True)
class Tally:
    """How one model places the records. It has at least one attribute."""

    clusters: tuple[str, ...]
    attributes: tuple[GroupSums, ...]
    features: Moments  # (clusters, features), weighted by responsibility
    entropy: float  # of the responsibilities, summed over records

    @classmethod
    def of(
        cls,
        segmentation: Segmentation,
        attributes: Sequence[Attribute],
        features: Floats | None = None,
        levels: Levels | None = None,
    ) -> Self:
        """`features` is (records, features), with NaN for missing, as in `Features`."""
        n_records, n_clusters = segmentation.responsibilities.shape
        values = np.empty((n_records, 0)) if features is None else features
        named = levels or (None,) * values.shape[1]
        origin = np.nan_to_num([column[np.isnan(column).argmin()] for column in values.T])

        def add_up(rows: slice) -> tuple[Self]:
            table = segmentation.responsibilities[rows].astype(np.float64)
            placed = np.eye(n_clusters)[segmentation.labels[rows]], table, table**2

            def by_group(attribute: Attribute) -> GroupSums:
                codes, n_groups = attribute.codes[rows], len(attribute.groups)
                counts, mass, squares = (sum_by_group(each, codes, n_groups) for each in placed)
                moments = Moments.of(values[rows], named, origin, memberships(codes, n_groups))
                return GroupSums(attribute.name, attribute.groups, counts, mass, squares, moments)

            profile = Moments.of(values[rows], named, origin, table.T)
            entropy = float(segmentation.uncertainty[rows].sum(dtype=np.float64))
            return (cls(segmentation.names, tuple(map(by_group, attributes)), profile, entropy),)

        tally: Self = sum_chunks(add_up, n_records)[0]
        return tally

    def __add__(self, other: Self) -> Self:
        attributes = tuple(map(operator.add, self.attributes, other.attributes))
        return type(self)(
            self.clusters, attributes, self.features + other.features, self.entropy + other.entropy
        )

    @property
    def counts(self) -> Ints:
        """Records under each label, (clusters,)."""
        return np.asarray(self.attributes[0].counts.sum(axis=0), dtype=np.int64)

    @property
    def mass(self) -> Floats:
        """Each cluster's summed responsibilities, (clusters,)."""
        return np.asarray(self.attributes[0].mass.sum(axis=0))

    @property
    def n_records(self) -> int:
        return int(self.counts.sum())

    def reordered(self, order: Ints) -> Self:
        """The old cluster `order[k]`, with its name, as cluster k."""
        return type(self)(
            tuple(self.clusters[cluster] for cluster in order),
            tuple(each.reordered(order) for each in self.attributes),
            self.features[order],
            self.entropy,
        )


def sum_by_group(values: Floats, codes: Ints, n_groups: int) -> Floats:
    """(rows, columns) summed to (groups + 1, columns), with the rows of unknown group last."""
    slots = np.where(codes == UNKNOWN, n_groups, codes).astype(np.intp)
    sums = np.empty((n_groups + 1, values.shape[1]))
    for total, column in zip(sums.T, values.T, strict=True):
        total[:] = np.bincount(slots, column, n_groups + 1)
    return sums


def memberships(codes: Ints, n_groups: int) -> csc_array:
    """1 where a row is in a group, (groups + 1, rows), with the rows of unknown group last."""
    slots, n_rows = np.where(codes == UNKNOWN, n_groups, codes), len(codes)
    return csc_array((np.ones(n_rows), slots, np.arange(n_rows + 1)), shape=(n_groups + 1, n_rows))


def sum_by_level(parts: Floats | csc_array, values: Floats, levels: Levels) -> Floats:
    """(parts, rows) weights summed to (parts, levels of all categories)."""
    sums = [np.empty((0, parts.shape[0]))]
    for column, own in zip(values.T, levels, strict=True):
        if own is not None:
            codes = np.nan_to_num(column, nan=UNKNOWN).astype(np.intp)
            product = memberships(codes, len(own)) @ parts.T
            sums.append((product if isinstance(product, np.ndarray) else product.toarray())[:-1])
    return np.vstack(sums).T
