"""A finished sweep, as the rows of its tables."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import polars as pl

from fairsoft.sweep.grid import Measurements

POINT = ("n_clusters", "method", "min_balance")


@dataclass(frozen=True)
class Sweep:
    """Frames are in the order of the grid, and lack the column `sweep_id`."""

    header: dict[str, Any]  # its row of `sweeps`
    points: pl.DataFrame
    values: pl.DataFrame

    @classmethod
    def of(cls, header: dict[str, Any], fitted: Sequence[Measurements]) -> Self:
        points = [
            asdict(each.point) | {"n_unconverged": each.n_unconverged, "error": each.error}
            for each in fitted
        ]
        values = [
            asdict(each.point) | {"seed": seed} | asdict(measure)
            for each in fitted
            for seed, measures in each.measures.items()
            for measure in measures
        ]
        return cls(
            header,
            pl.DataFrame(points, schema_overrides={"error": pl.String}),
            pl.DataFrame(values, schema_overrides={"attribute": pl.String, "value": pl.Float64}),
        )

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """Each metric's mean over seeds. The standard error is the jackknife's, or null."""
        n_seeds = self.header["n_seeds"]
        error = pl.col("value").std() / n_seeds**0.5
        # A seed's stability involves all the others, so leaving one out moves the mean further.
        of_pairs = error * 2 * (n_seeds - 1) / (n_seeds - 2) if n_seeds > 2 else None
        is_stability = pl.col("metric").first() == "stability"
        return self.values.group_by(*POINT, "attribute", "metric", maintain_order=True).agg(
            mean=pl.col("value").mean(),
            standard_error=pl.when(is_stability).then(of_pairs).otherwise(error),
        )

    @cached_property
    def worst(self) -> pl.DataFrame:
        """`metrics` with one row for each point and metric: that of the least fair attribute."""
        lowest = pl.all().get(pl.col("mean").arg_min())
        return self.metrics.group_by(*POINT, "metric", maintain_order=True).agg(lowest)

    @property
    def attributes(self) -> list[str]:
        """Those with two groups to compare."""
        return self.values["attribute"].drop_nulls().unique(maintain_order=True).to_list()
