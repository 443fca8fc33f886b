"""A column as numbers, however they were written."""

from dataclasses import dataclass

import polars as pl

from fairsoft.config import ReadOptions, Recode
from fairsoft.errors import InputError
from fairsoft.names import counted
from fairsoft.sources.values import ALWAYS_MISSING, MISSING_MARKS, examples, folded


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
