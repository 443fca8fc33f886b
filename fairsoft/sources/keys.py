"""Keys: checked, and put in an order that no source or collation can change."""

import numpy as np
import polars as pl

from fairsoft.errors import InputError
from fairsoft.names import counted
from fairsoft.numerics.arrays import Ints
from fairsoft.sources.values import examples


def row_numbers(count: int) -> pl.Series:
    return pl.int_range(1, count + 1, eager=True).cast(pl.String)


def key_order(keys: pl.Series, column: str) -> Ints:
    """The positions that sort the keys: by value if all are different integers, else as text."""
    integers = keys.cast(pl.Int64, strict=False)
    if not integers.has_nulls():
        order = integers.arg_sort().to_numpy()
        if np.diff(integers.to_numpy()[order]).all():
            return order

    is_blank = (keys.str.strip_chars() == "").fill_null(True)
    positions = keys.arg_sort()
    ordered = keys.gather(positions).filter(~is_blank.gather(positions))
    repeated = ordered.filter(ordered == ordered.shift())
    faults = []
    if is_blank.any():
        rows = ", ".join(map(str, is_blank.arg_true().head(3) + 1))
        faults.append(f"is missing in {counted(int(is_blank.sum()))} (in the order read: {rows})")
    if len(repeated):
        faults.append(f"repeats in {counted(len(repeated))} ({examples(repeated)})")
    if faults:
        raise InputError(
            f"The key {column!r} {' and '.join(faults)}. Each record needs a key of its own: mend "
            "or remove these records, or name another column."
        )
    return positions.to_numpy()
