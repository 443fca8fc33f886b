"""A column as codes for a few named values: the groups of an attribute, or segments."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from fairsoft.errors import InputError
from fairsoft.numerics.arrays import Ints
from fairsoft.numerics.groups import UNKNOWN
from fairsoft.sources.numbers import Notation, to_numbers
from fairsoft.sources.values import (
    ALWAYS_MISSING,
    MISSING_MARKS,
    examples,
    folded,
    tidied,
)

# Past this many spellings for each value that is allowed, merging them cannot help.
SPELLINGS_PER_VALUE = 20


@dataclass(frozen=True)
class Categories:
    names: tuple[str, ...]  # sorted
    codes: Ints  # (records,) positions in `names`, or UNKNOWN
    notes: tuple[str, ...]


def to_categories(values: pl.Series, rows: Ints, notation: Notation, limit: int) -> Categories:
    """The values at `rows`. Unless they are to be cut into bands, they come as a categorical."""
    if notation.recode.bands:
        values = _banded(to_numbers(values, notation, keys=None), notation.recode.bands)
    values = values.rechunk().gather(rows)
    tally = values.drop_nulls().alias("value").value_counts()
    check_spellings(len(tally), notation, limit)
    commonest_first = tally.sort("count", "value", descending=[True, False])["value"]
    name_of, notes = _names(commonest_first.cast(pl.String), notation)
    names = sorted(set(name_of.values()))
    if len(names) > limit:
        raise _too_many(notation.column, len(names), limit)

    # Slot 0 is for nulls, and the others for the categorical's own codes.
    slots = (values.to_physical() + 1).fill_null(0).to_numpy()
    code_of = np.full(slots.max(initial=0) + 1, UNKNOWN, dtype=np.int32)
    for value, slot in zip(commonest_first, commonest_first.to_physical() + 1, strict=True):
        if value in name_of:
            code_of[slot] = names.index(name_of[value])
    return Categories(tuple(names), code_of[slots], notes)


def new_categorical() -> pl.Categorical:
    """With codes of its own. By default, Polars shares one set among all columns of a process."""
    return pl.Categorical(pl.Categories.random())


def check_spellings(count: int, notation: Notation, limit: int) -> None:
    if count > limit * SPELLINGS_PER_VALUE + len(notation.recode.map):
        raise _too_many(notation.column, count, limit)


def _names(values: pl.Series, notation: Notation) -> tuple[dict[str, str], tuple[str, ...]]:
    """Each known value's name: what the config maps it to, else its commonest spelling."""
    targets = [to if isinstance(to, str) else f"{to:.15g}" for to in notation.recode.map.values()]
    mapped = dict(zip(folded(notation.recode.map), targets, strict=True))
    missing = set(folded([*ALWAYS_MISSING, *notation.missing]))
    chosen = dict(zip(folded(targets), targets, strict=True)) | mapped

    name_of, spellings = {}, defaultdict(list)
    for value, tidy, spelling in zip(values, tidied(values), folded(values), strict=True):
        if spelling not in mapped and spelling in missing:
            continue
        # Mapping a value to "" makes it unknown.
        if name := chosen.setdefault(spelling, tidy):
            name_of[value] = name
            if spelling not in mapped:
                spellings[name].append(value)

    notes = [
        f"In {notation.column!r}, the spellings {examples(pl.Series(merged))} were merged as "
        f"{name!r}."
        for name, merged in sorted(spellings.items())
        if len(merged) > 1
    ]
    if notation.options.missing is None:
        notes += [
            f"In {notation.column!r}, {chosen[mark]!r} is taken for a value of its own. If it "
            "means missing, list it as unknown in the column's recode table."
            for mark in MISSING_MARKS
            if mark in chosen and chosen[mark] not in targets
        ]
    return name_of, tuple(notes)


def _banded(numbers: pl.Series, edges: tuple[float, ...]) -> pl.Series:
    marks = [f"{edge:.15g}" for edge in edges]
    inner = [f"{low} to under {high}" for low, high in pairwise(marks)]
    names = pl.Series([f"under {marks[0]}", *inner, f"{marks[-1]} and over", None])
    values = numbers.to_numpy()
    return names.cast(new_categorical()).gather(
        np.where(np.isnan(values), -1, np.digitize(values, edges))
    )


def _too_many(column: str, count: int, limit: int) -> InputError:
    return InputError(
        f"Column {column!r} has {count:,} or more distinct values; the limit is {limit}. If it is "
        "an identifier, name another column. Else give it a recode table, to cut numbers into "
        "bands or to map values to fewer."
    )
