"""Tables as people save them, as delimited text or in a workbook, often under a title."""

import csv
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import fastexcel
import polars as pl

from fairsoft.config import ReadOptions
from fairsoft.errors import InputError
from fairsoft.sources.relation import Column, Relation, typed_columns
from fairsoft.text import column_key
from fairsoft.warehouse.connection import Connection

SEARCHED_ROWS = 100


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    skipped: int  # rows above it
    first_record: int  # rows above the first record
    n_wanted: int  # how many of the audit's columns it names
    n_aligned: int  # rows that are as wide as it, which is what tells the right delimiter


def _find_header(
    rows: Sequence[Sequence[str]], wanted: Collection[str], options: ReadOptions
) -> Header:
    """The row that names most of the `wanted` columns, else the first that is too full for a title.

    `rows` are those after `options.skip`. If that is given, only empty rows are passed over.
    """
    skip = options.skip or 0
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    keys = {column_key(name) for name in wanted}

    def header(names: Sequence[str], skipped: int, first_record: int) -> Header:
        n_wanted = len(keys.intersection(map(column_key, names)))
        n_aligned = sum(len(row) == len(names) > 1 for row in rows)
        return Header(tuple(names), skip + skipped, skip + first_record, n_wanted, n_aligned)

    if options.columns or not any(filled):
        return header(options.columns, 0, 0)
    places = [place for place, count in enumerate(filled) if count]
    if options.skip is None:
        places.sort(key=lambda place: filled[place] <= max(filled) / 2)
    else:
        del places[1:]
    return max((header(rows[p], p, p + 1) for p in places), key=lambda found: found.n_wanted)


def _require_header(header: Header, wanted: Collection[str]) -> None:
    if not header.names:
        raise InputError("The file has no rows. Export it again, or lower read.skip.")
    if wanted and not header.n_wanted:
        # The row that was taken for the header may be a record, so it is not shown.
        raise InputError(
            f"No header names any of the columns {list(wanted)}. Check their spelling. If the "
            "file has no header, list its columns in read.columns; else see read.skip, "
            "read.delimiter, read.encoding and read.sheet."
        )


DELIMITERS = ",;\t|"
BLOCK_CHARACTERS = 1 << 22


@contextmanager
def open_delimited(
    connection: Connection,
    text: TextIO,
    scratch: Path,
    options: ReadOptions,
    wanted: Collection[str],
) -> Iterator[Relation]:
    """Every value is read as text, so that nothing is guessed from a sample."""
    top = list(islice(text, (options.skip or 0) + SEARCHED_ROWS))
    delimiter, header = _layout(top[options.skip :], options, wanted)
    # DuckDB's own `skip` would follow a stray quote in a title into the records.
    above = "\n" * header.first_record
    _copy_records(above + "".join(top[header.first_record :]), text, delimiter, scratch)

    types = {f"c{place}": "text" for place in range(len(header.names))}
    connection.execute("set variable file = $1", [str(scratch)])
    connection.execute("set variable delimiter = $1", [delimiter])
    sql = f"""read_csv(
        getvariable('file'), auto_detect = false, header = false, columns = {types},
        delim = getvariable('delimiter'), quote = '"', escape = '"')"""
    columns = tuple(
        Column(name, f"trim({cell})", decimal_point=delimiter == ",")
        for name, cell in zip(header.names, types, strict=True)
    )
    try:
        yield Relation(connection, sql, columns, header.skipped)
    except InputError as error:
        raise _in_plain_words(error, Path(text.name)) from None


def _layout(lines: list[str], options: ReadOptions, wanted: Collection[str]) -> tuple[str, Header]:
    headers = {}
    for delimiter in options.delimiter or DELIMITERS:
        rows = [_first_row(lines[start:], delimiter) for start in range(len(lines))]
        headers[delimiter] = _find_header(rows, wanted, options)
    delimiter = max(headers, key=lambda d: (headers[d].n_wanted, headers[d].n_aligned))
    header = headers[delimiter]
    _require_header(header, wanted)
    line_breaks = "".join(header.names).count("\n")
    return delimiter, replace(header, first_record=header.first_record + line_breaks)


def _first_row(lines: list[str], delimiter: str) -> list[str]:
    """Each line is tried as the start of a row, so a title's open quote cannot hide the header."""
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "))
    except csv.Error:  # a value too long to be in a header
        return []


def _copy_records(block: str, rest: TextIO, delimiter: str, scratch: Path) -> None:
    """Write UTF-8 for DuckDB. Rows of bare delimiters are emptied, so lines keep their numbers."""
    blank = re.compile(rf'\n(?:[ \t{re.escape(delimiter)}]|"")+(?=\n|\Z)')
    with scratch.open("w", encoding="utf-8", newline="\n") as copy:
        while block:
            copy.write(blank.sub("\n", "\n" + block)[1:])
            block = rest.read(BLOCK_CHARACTERS) + rest.readline()


def _in_plain_words(error: InputError, path: Path) -> InputError:
    line = re.search(r"CSV Error on Line: (\d+)", str(error))
    if line is None:
        return error
    place = f"Line {line[1]} of {path.name}"
    if counts := re.search(r"Columns: (\d+) Found: (\d+)", str(error)):
        amount = "many" if int(counts[2]) > int(counts[1]) else "few"
        return InputError(
            f"{place} has too {amount} values for its {counts[1]} columns. Mend or remove the "
            "line, or see read.skip, read.delimiter and read.columns."
        )
    return InputError(
        f"{place} cannot be split into values. Look for a quote that is not closed, or one "
        "within a value that is not doubled."
    )


# Past this a double no longer holds every whole number.
LARGEST_WHOLE = 2**53

# It warns of every empty column.
logging.getLogger("fastexcel").setLevel(logging.ERROR)


def open_sheet(
    connection: Connection, path: Path, scratch: Path, options: ReadOptions, wanted: Collection[str]
) -> Relation:
    try:
        book = fastexcel.read_excel(path)
        sheet, header = _choose_sheet(book, options, wanted)
        cells = book.load_sheet(
            sheet,
            header_row=None,
            skip_rows=header.first_record,
            schema_sample_rows=None,
            whitespace_as_null=True,
        ).to_polars()
    except fastexcel.FastExcelError:
        raise InputError(
            f"{path.name} is not a workbook that can be read. Save it again as xlsx, without a "
            "password."
        ) from None
    if cells.width != len(header.names):
        raise InputError(
            f"read.columns has {len(header.names)} names for a sheet of {cells.width} columns."
        )
    records = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    pl.DataFrame([_as_shown(column) for column in records]).write_parquet(scratch)

    connection.execute("set variable file = $1", [str(scratch)])
    sql = "read_parquet(getvariable('file'))"
    columns = zip(typed_columns(connection, sql), header.names, strict=True)
    named = tuple(replace(column, name=name) for column, name in columns)
    return Relation(connection, sql, named, header.skipped)


def _choose_sheet(
    book: fastexcel.ExcelReader, options: ReadOptions, wanted: Collection[str]
) -> tuple[str, Header]:
    sheets = book.sheet_names
    if options.sheet is not None:
        sheets = [name for name in sheets if column_key(name) == column_key(options.sheet)]
        if not sheets:
            raise InputError(f"There is no sheet {options.sheet!r}, only {book.sheet_names}.")
    headers = {sheet: _find_header(_top(book, sheet, options), wanted, options) for sheet in sheets}
    # A sheet that is empty, or has one column of notes, is no rival to a table.
    merits = {sheet: (h.n_wanted, h.n_aligned > 0) for sheet, h in headers.items()}
    best = [sheet for sheet in sheets if merits[sheet] == max(merits.values())]
    _require_header(headers[best[0]], wanted)
    if len(best) > 1:
        raise InputError(f"The records could be on any of the sheets {best}. Set read.sheet.")
    return best[0], headers[best[0]]


def _top(book: fastexcel.ExcelReader, sheet: str, options: ReadOptions) -> list[tuple[str, ...]]:
    skip = options.skip or 0
    cells = book.load_sheet(
        sheet, header_row=None, skip_rows=0, n_rows=skip + SEARCHED_ROWS, dtypes="string"
    )
    return cells.to_polars().fill_null("").rows()[skip:]


def _as_shown(column: pl.Series) -> pl.Series:
    """A workbook holds every number as a double, but the key 7 is not 7.0."""
    if column.dtype.is_float() and ((column % 1 == 0) & (column.abs() <= LARGEST_WHOLE)).all():
        return column.cast(pl.Int64)
    return column
