"""The previous run, as far as alignment and drift need it."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Self

import numpy as np
import polars as pl

from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.warehouse.history import StoredRun

ABSENT = -1


@dataclass(frozen=True)
class PreviousModel:
    names: tuple[str, ...]
    shares: Floats  # (clusters,) of all records
    labels: Ints | None  # (this run's records,) or ABSENT; None if records cannot be matched
    profiles: pl.DataFrame  # its rows of `profiles`
    balances: dict[str, float | None]  # soft, for each attribute's name

    @classmethod
    def of(cls, stored: StoredRun, model: str, labels: Ints | None) -> Self:
        clusters, metrics = stored.clusters.filter(model=model), stored.metrics.filter(model=model)
        return cls(
            tuple(clusters["cluster_name"]),
            clusters["share"].to_numpy(),
            labels,
            stored.profiles.filter(model=model),
            dict(metrics.select("attribute", "soft_balance").iter_rows()),
        )


@dataclass(frozen=True)
class Baseline:
    run: dict[str, Any]  # its row of `runs`
    models: dict[str, PreviousModel]

    @property
    def as_of(self) -> date:
        as_of: date = self.run["as_of"]
        return as_of


def match_labels(keys: pl.Series, previous: pl.DataFrame) -> Ints | None:
    """Each key's label among the `previous` row_key and label. None if no key is there."""
    matched = keys.to_frame("row_key").join(
        previous, on="row_key", how="left", maintain_order="left"
    )["label"]
    if matched.null_count() == len(matched):
        return None
    return matched.fill_null(ABSENT).to_numpy().astype(np.int16)
