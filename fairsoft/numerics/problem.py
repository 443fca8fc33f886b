"""One table made ready for fitting: checked, scaled and sorted by cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairsoft.errors import InputError
from fairsoft.limits import MAX_FEATURES, MAX_GROUP_CLUSTER_PAIRS
from fairsoft.numerics.balance.constraints import Promise
from fairsoft.numerics.blocks import Floats, Ints, map_chunks
from fairsoft.numerics.encoding import Scaling
from fairsoft.numerics.fairlets.decomposition import Sides
from fairsoft.numerics.groups import Attribute
from fairsoft.numerics.mixture import Family
from fairsoft.numerics.units import Units, record_cells
from fairsoft.settings import Settings


@dataclass(frozen=True)
class Batch:
    """Records to be placed, and the promise made about them."""

    records: Units
    order: Ints  # (records,) where each of `records` stood in the input
    attribute_names: tuple[str, ...]
    promise: Promise

    @classmethod
    def of(
        cls,
        features: Floats,
        attributes: Sequence[Attribute],
        scaling: Scaling,
        settings: Settings,
        min_group_size: int,
    ) -> Self:
        judged = [attribute.counts >= min_group_size for attribute in attributes]
        promise = Promise(settings.min_balance, judged)
        n_groups = sum(map(len, judged))
        if promise.binds and n_groups * settings.n_clusters > MAX_GROUP_CLUSTER_PAIRS:
            raise InputError(
                f"{n_groups:,} groups times {settings.n_clusters} clusters is past the limit of "
                f"{MAX_GROUP_CLUSTER_PAIRS:,}. Merge groups, drop an intersection or use fewer "
                "clusters."
            )
        cells, composition = record_cells(attributes, len(features))
        # MAX_CELLS fits 16 bits, for which NumPy's stable sort is linear.
        order = cells.astype(np.uint16).argsort(kind="stable").astype(np.int32)
        points = np.empty(features.shape)

        def fill(rows: slice) -> None:
            points[rows] = scaling.apply(features[order[rows]])

        map_chunks(fill, len(points))
        records = Units(points, np.ones(len(points)), cells[order], composition)
        return cls(records, order, tuple(attribute.name for attribute in attributes), promise)


@dataclass(frozen=True)
class Problem:
    batch: Batch
    settings: Settings
    scaling: Scaling
    family: Family
    sides: Sides | None  # None without fairlets

    @classmethod
    def of(
        cls,
        features: Floats,
        attributes: Sequence[Attribute],
        settings: Settings,
        min_group_size: int = 1,
    ) -> Self:
        """Refuse what cannot be fitted. `features` is (records, features) and finite."""
        _check_features(features, settings.n_clusters)
        scaling = Scaling.fit(features, settings.scale)
        batch = Batch.of(features, attributes, scaling, settings, min_group_size)
        family = Family.of(batch.records.points, settings.covariance, settings.reg_covar)
        sides = None
        if attributes:
            sides = Sides.of(attributes[0], batch.promise.judged[0], batch.order, settings)
        return cls(batch, settings, scaling, family, sides)

    @property
    def guaranteed_balance(self) -> dict[str, float]:
        bounds = dict.fromkeys(self.batch.attribute_names, self.settings.min_balance)
        if self.sides:
            first = self.batch.attribute_names[0]
            bounds[first] = max(bounds[first], self.sides.balance)
        return bounds


def _check_features(features: Floats, n_clusters: int) -> None:
    if features.shape[1] > MAX_FEATURES:
        raise InputError(
            f"There are {features.shape[1]:,} features; the limit is {MAX_FEATURES}. Choose the "
            "ones that the segmentation rests on."
        )
    # The first rows nearly always settle it, without sorting the table.
    for rows in features[: 20 * n_clusters], features:
        if (n_distinct := len(np.unique(rows, axis=0))) >= n_clusters:
            return
    raise InputError(
        f"{n_clusters} clusters were asked for, but the records have only {n_distinct} distinct "
        "points. Use fewer clusters or more features."
    )
