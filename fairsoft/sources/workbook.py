"""One sheet of an xlsx workbook."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import fastexcel
import polars as pl

from fairsoft.config import ReadOptions
from fairsoft.errors import InputError
from fairsoft.sources.header import SEARCHED_ROWS, Header, find_header, require_header
from fairsoft.sources.relation import Relation, typed_columns
from fairsoft.text import column_key
from fairsoft.warehouse.database import Connection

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
    headers = {sheet: find_header(_top(book, sheet, options), wanted, options) for sheet in sheets}
    # A sheet that is empty, or has one column of notes, is no rival to a table.
    merits = {sheet: (h.n_wanted, h.n_aligned > 0) for sheet, h in headers.items()}
    best = [sheet for sheet in sheets if merits[sheet] == max(merits.values())]
    require_header(headers[best[0]], wanted)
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
