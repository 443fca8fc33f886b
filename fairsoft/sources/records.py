"""The validated rows of one audit, as arrays."""

from dataclasses import dataclass

import polars as pl

from fairsoft.numerics.blocks import Floats
from fairsoft.numerics.groups import Attribute


@dataclass(frozen=True)
class Segmentation:
    """The user's own segmentation. Labels are one-hot responsibilities."""

    names: tuple[str, ...]  # sorted labels, or the probability columns in the config's order
    responsibilities: Floats  # (records, segments) float32; rows sum to 1


@dataclass(frozen=True)
class Records:
    """Sorted by key, so that results do not depend on the order in which a source gives rows."""

    keys: pl.Series  # (records,) text, exactly as the source's database casts the key to text
    feature_names: tuple[str, ...]
    features: Floats  # (records, features) float64, finite, in their own units
    attributes: tuple[Attribute, ...]  # the protected columns, then the intersections
    existing: Segmentation | None
    n_dropped: int  # source rows left out by `missing_features = "drop"`
    notes: tuple[str, ...]  # what reading changed, such as spellings that were merged
    input_hash: str  # of the keys and all audited values
