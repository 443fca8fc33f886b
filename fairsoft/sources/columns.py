"""From a column's raw values to numbers, categories, segments or keys."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from fairsoft.config import ReadOptions, Recode
from fairsoft.errors import InputError
from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.groups import UNKNOWN
from fairsoft.numerics.segmentation import Segmentation
from fairsoft.text import counted

N_EXAMPLES = 3
LONGEST_EXAMPLE = 40

# Missing in a column of numbers. Among groups they may be real: NA is also North America.
MISSING_MARKS = (
    *("?", "-", "na", "n/a", "n.a", "null", "none", r"\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!"),
)
ALWAYS_MISSING = ("", "nan")


def tidied(values: pl.Series) -> pl.Series:
    """Without the differences that cannot be seen."""
    return values.str.normalize("NFC").str.replace_all(r"[\s\x00]+", " ").str.strip_chars()


def folded(values: Iterable[str]) -> pl.Series:
    """What the spellings of one value share: `Female`, `FEMALE ` and `female.`; `1` and `1.0`."""
    text = values if isinstance(values, pl.Series) else pl.Series(list(values), dtype=pl.String)
    text = tidied(text.str.normalize("NFKC")).str.to_lowercase()
    return text.str.replace(r"^(-?\d+)\.0+$", "$1").str.strip_chars_end(". ")


def examples(values: pl.Series) -> str:
    """The first few distinct values, quoted so that none can pass for part of the message."""
    distinct = values.unique(maintain_order=True).head(N_EXAMPLES + 1).to_list()
    shown = [repr((value or "")[:LONGEST_EXAMPLE]) for value in distinct[:N_EXAMPLES]]
    return ", ".join(shown + ["..."] * (len(distinct) > N_EXAMPLES))


@dataclass(frozen=True)
class Notation:
    """How one column's values are written, and what the config changes about them."""

    column: str
    recode: Recode
    options: ReadOptions
    decimal_point: bool  # whether 1.234 is one and a fraction, unless the options say otherwise

    @property
    def missing(self) -> tuple[str, ...]:
        """The values that the config declares to be missing."""
        return (*self.recode.unknown, *(self.options.missing or ()))

    @property
    def is_recoded(self) -> bool:
        return bool(self.recode.map or self.missing)


def to_numbers(values: pl.Series, notation: Notation, keys: pl.Series | None) -> pl.Series:
    """Doubles, null where missing. Other text is refused, with `keys` as examples if given."""
    if values.dtype != pl.String:
        return values
    plain = values.cast(pl.Float64, strict=False)
    if plain.null_count() == values.null_count() and _cast_suffices(values, notation):
        return plain

    distinct = values.drop_nulls().unique().sort()
    spelling = folded(distinct)
    marks = MISSING_MARKS if notation.options.missing is None else ()
    is_missing = spelling.is_in(folded([*ALWAYS_MISSING, *marks, *notation.missing]).implode())
    mapping = {"true": 1.0, "false": 0.0}
    mapping.update(
        zip(folded(notation.recode.map), map(float, notation.recode.map.values()), strict=True)
    )
    is_mapped = spelling.is_in(list(mapping))

    written = distinct.filter(~is_mapped & ~is_missing)
    parsed = _parse(written, notation)
    if parsed.has_nulls():
        raise _not_numbers(values, written.filter(parsed.is_null()), notation, keys)
    mapped = spelling.filter(is_mapped).replace_strict(mapping, return_dtype=pl.Float64)
    old, new = pl.concat([written, distinct.filter(is_mapped)]), pl.concat([parsed, mapped])
    return values.replace_strict(old, new, default=None, return_dtype=pl.Float64)


def _cast_suffices(values: pl.Series, notation: Notation) -> bool:
    if notation.is_recoded or notation.options.decimal == ",":
        return False
    if notation.decimal_point or notation.options.decimal:
        return True
    fractions = values.filter(values.str.contains(".", literal=True))
    return fractions.is_empty() or _read_with(",", fractions.head(1000)).has_nulls()


def _parse(written: pl.Series, notation: Notation) -> pl.Series:
    """Read all values with the one decimal mark that fits them. Null where it does not."""
    text = written.str.normalize("NFKC").str.strip_chars().str.replace_all("\N{MINUS SIGN}", "-")
    if notation.options.decimal:
        return _read_with(notation.options.decimal, text)
    point, comma = _read_with(".", text), _read_with(",", text)
    if point.has_nulls() or comma.has_nulls():
        return min(point, comma, key=pl.Series.null_count)
    doubtful = point != comma
    if notation.decimal_point:
        doubtful &= text.str.contains(",", literal=True)
    if doubtful.any():
        raise InputError(
            f"Column {notation.column!r} has numbers such as {examples(written.filter(doubtful))}, "
            'whose mark may set off thousands or decimals. For a file, set read.decimal to "." or '
            '","; for a table, cast the column in a query.'
        )
    return point


def _read_with(decimal: str, text: pl.Series) -> pl.Series:
    other = "," if decimal == "." else "."
    thousands = f"[{other} '’]"
    value = pl.first()
    is_grouped = value.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{decimal}]\d*)?$")
    digits = (
        pl.when(is_grouped)
        .then(value.str.replace_all(thousands, ""))
        .when(~value.str.contains(other, literal=True))
        .then(value)
    )
    number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return text.to_frame().select(number).to_series()


def _not_numbers(
    values: pl.Series, strays: pl.Series, notation: Notation, keys: pl.Series | None
) -> InputError:
    is_stray = values.is_in(strays.implode()).fill_null(False)
    where = "" if keys is None else f" (keys {examples(keys.filter(is_stray))})"
    return InputError(
        f"Column {notation.column!r} must hold numbers, but has text such as "
        f"{examples(values.filter(is_stray))} in {counted(int(is_stray.sum()))}{where}. Mend the "
        "values, convert the column in a query or leave it out; or give it a recode table, whose "
        "map turns text into numbers and whose unknown lists text that means missing."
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
    names = tuple(labels.names[place] for place in order)
    return Segmentation.of_labels(names, order.argsort().astype(np.int16)[labels.codes])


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
    return Segmentation.of_probabilities(names, table.astype(np.float32))
