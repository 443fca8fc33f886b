"""The user's own labels or probabilities as responsibilities."""

import numpy as np
import polars as pl

from fairsoft.errors import InputError
from fairsoft.numerics.blocks import Floats
from fairsoft.numerics.groups import UNKNOWN
from fairsoft.sources.columns import Categories, examples
from fairsoft.sources.records import Segmentation
from fairsoft.text import counted

# Rounding to two decimals moves each probability by up to this much.
ROUNDING = 0.005
# However many columns there are, a sum this far from 1 means that one was left out.
LARGEST_GAP = 0.05
NOISE = 1e-6


def from_labels(labels: Categories, keys: pl.Series, column: str) -> Segmentation:
    is_missing = labels.codes == UNKNOWN
    if is_missing.any():
        raise InputError(
            f"Column {column!r} has no label for {counted(int(is_missing.sum()))} (keys "
            f"{examples(keys.filter(is_missing))}). Give them a segment of their own, or leave "
            "them out with a query."
        )
    numbers = pl.Series(labels.names, dtype=pl.String).cast(pl.Float64, strict=False)
    order = np.arange(len(numbers)) if numbers.has_nulls() else numbers.to_numpy().argsort()
    one_hot = np.eye(len(order), dtype=np.float32)[:, order]
    return Segmentation(tuple(labels.names[place] for place in order), one_hot[labels.codes])


def from_probabilities(table: Floats, keys: pl.Series, names: tuple[str, ...]) -> Segmentation:
    """`table` is (records, segments), with NaN where a value is missing."""
    tolerance = min(ROUNDING * len(names), LARGEST_GAP) + NOISE
    with np.errstate(invalid="ignore", over="ignore"):
        is_valid = (table.min(axis=1) >= -NOISE) & (np.abs(table.sum(axis=1) - 1) <= tolerance)
    if not is_valid.all():
        raise InputError(
            f"The probabilities {list(names)} are missing, negative or do not sum to 1 in "
            f"{counted(int((~is_valid).sum()))} (keys {examples(keys.filter(~is_valid))}). List a "
            "column for every segment, as fractions and not percentages."
        )
    table.clip(min=0, out=table)
    table /= table.sum(axis=1, keepdims=True)
    return Segmentation(names, table.astype(np.float32))
