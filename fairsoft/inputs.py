"""What callers of the Python API pass in, as the arrays that the numerics take."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from fairsoft.errors import InputError
from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.groups import UNKNOWN, Attribute

# Probabilities printed with three decimals still pass.
ROW_SUM_TOLERANCE = 1e-2


def as_attributes(groups: Any, n_records: int) -> list[Attribute]:
    """One column or several: lists, NumPy, pandas, Polars or a dict. None and NaN are unknown."""
    attributes = [Attribute(name, *_encoded(column)) for name, column in _columns(groups)]
    for attribute in attributes:
        if len(attribute.codes) != n_records:
            raise InputError(
                f"There are {n_records:,} records but {len(attribute.codes):,} group values. "
                "Give one row for each record, and one column for each attribute."
            )
    return attributes


def as_labels(labels: Any) -> tuple[Ints, int]:
    """Labels of any type as numbers from 0, and how many distinct ones there are."""
    names, codes = _encoded(labels)
    if (codes == UNKNOWN).any():
        raise InputError(f"{(codes == UNKNOWN).sum():,} labels are missing. Leave those rows out.")
    return codes, len(names)


def as_responsibilities(table: Any) -> Floats:
    array = np.asarray(table)
    if array.dtype != np.float32:
        array = array.astype(np.float64, copy=False)
    if array.ndim != 2 or not array.size:
        raise InputError(f"Responsibilities must be (records, clusters), not {array.shape}.")
    valid = (array >= 0).all(axis=1) & (np.abs(array.sum(axis=1) - 1) <= ROW_SUM_TOLERANCE)
    if not valid.all():
        raise InputError(
            f"{(~valid).sum():,} rows of responsibilities are negative, missing or do not sum "
            f"to 1. The first is row {valid.argmin()}."
        )
    return array


def _columns(groups: Any) -> list[tuple[str, Any]]:
    if isinstance(groups, Mapping):
        return [(str(name), column) for name, column in groups.items()]
    if hasattr(groups, "columns"):
        return [(str(name), groups[name]) for name in groups.columns]
    if hasattr(groups, "to_list") and hasattr(groups, "name"):
        return [(str(groups.name or 0), groups)]
    # As objects, so that NaN in a list of text does not become the text "nan".
    array = groups if isinstance(groups, np.ndarray) else np.asarray(groups, dtype=object)
    if array.ndim not in (1, 2):
        raise InputError("Groups must be one column of values, or a table of such columns.")
    return [(str(name), column) for name, column in enumerate(np.atleast_2d(array.T))]


def _encoded(column: Any) -> tuple[tuple[str, ...], Ints]:
    """The distinct values' names, sorted, and each value's position among them."""
    values = column.to_list() if hasattr(column, "to_list") else np.asarray(column, object).tolist()
    known = {value: str(value) for value in set(values) if not _is_missing(value)}
    positions = {name: position for position, name in enumerate(sorted(set(known.values())))}
    codes = {value: positions[name] for value, name in known.items()}
    return tuple(positions), np.fromiter(map(codes.get, values, repeat(UNKNOWN)), np.int32)


def _is_missing(value: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA will not say.
    same = value == value
    return value is None or not (same is True or same is np.True_)
