"""Tables as people save them, as delimited text or in a workbook, often under a title."""

import csv
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TextIO

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from fairsoft.config import ReadOptions
from fairsoft.errors import InputError
from fairsoft.sources.relation import Column, Relation, typed_columns
from fairsoft.text import column_key
from fairsoft.warehouse.connection import Connection

SEARCHED_ROWS = 100
DELIMITERS = ",;\t|"
# More full rows than this above a header are no heading of several levels.
MOST_HEADINGS = 3
FULL_SHEET = 1_048_576
BLOCK_CHARACTERS = 1 << 22
# Past this a double no longer holds every whole number.
LARGEST_WHOLE = 2**53
# A number whose comma cannot set off thousands.
DECIMAL_COMMA = re.compile(r"[-+]?\d[\d.]*,(\d\d?|\d{4,})")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    skipped: int  # rows above it
    first_record: int  # rows above the first record
    n_wanted: int  # how many of the audit's columns it names
    n_aligned: int  # rows that are as wide as it, which is what tells the right delimiter
    n_full_above: int = 0  # rows above it that hold as many values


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
    best = max((header(rows[p], p, p + 1) for p in places), key=lambda found: found.n_wanted)
    *above, own = filled[: best.skipped - skip + 1]
    return replace(best, n_full_above=sum(count >= own for count in above))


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
    if header.n_full_above > MOST_HEADINGS:
        raise InputError(
            f"The header is in row {header.skipped + 1}, under rows that look like records, as if "
            f"it was sorted with them. Move it to the top, or set read.skip to {header.skipped}."
        )


def _without_repeats(
    relation: Relation, path: Path, wanted: Collection[str]
) -> tuple[Relation, int]:
    """Pass over the headers of parts that were joined. Also gives the rows, with those headers."""
    string = relation.connection.dialect.string
    columns = [column for column in relation.columns if column.name.strip()]
    names = [column.name.strip().lower() for column in columns]
    known = f"[{', '.join(map(string, names))}]::text[]"
    cells = [f"lower(trim({column.as_text}, ' \"\ufeff'))" for column in columns] or ["''"]
    row = f"[{', '.join(cells)}]"
    # The first cells spare nearly all rows the full test.
    may_be = " or ".join(f"list_contains({known}, {cell})" for cell in cells[:2])
    most = len(set(names)) // 2
    header = (
        f"case when {may_be} then if(len(list_intersect({row}, {known})) > {most}, {row}, null) end"
    )
    found = relation.connection.query(f"select {header}, count(*) from {relation.sql} group by all")
    repeats = found.drop_nulls().rows()

    audited = set(map(column_key, wanted))
    for repeat, _ in repeats:
        for name, other in zip(names, repeat, strict=True):
            if column_key(name) in audited and column_key(other or "") != column_key(name):
                raise InputError(
                    f"A later part of {path.name} has its own header, with {other!r} in the place "
                    f"of {name!r}. Give all parts the same columns in the same order."
                )
    if repeats:
        sql = f"(from {relation.sql} where {header} is null)"
        relation = replace(relation, sql=sql, repeats=sum(count for _, count in repeats))
    return relation, int(found.to_series(1).sum())


@contextmanager
def open_delimited(
    connection: Connection,
    text: TextIO,
    scratch: Path,
    options: ReadOptions,
    wanted: Collection[str],
) -> Iterator[Relation]:
    """Every value is read as text, so that nothing is guessed from a sample."""
    path = Path(text.name)
    top = list(islice(text, (options.skip or 0) + SEARCHED_ROWS))
    delimiter, header = _layout(top[options.skip :], options, wanted)
    # DuckDB's own `skip` would follow a stray quote in a title into the records.
    start = "\n" * header.first_record + "".join(top[header.first_record :])
    n_lines = _copy_records(start, text, delimiter, scratch)

    types = {f"c{place}": "text" for place in range(len(header.names))}
    connection.execute("set variable file = $1", [str(scratch)])
    quote = "" if options.quotes is False else '"'
    sql = f"""read_csv(
        getvariable('file'), auto_detect = false, header = false, columns = {types},
        delim = {connection.dialect.string(delimiter)}, quote = '{quote}', escape = '{quote}')"""
    has_point = delimiter == "," and not _shows_decimal_comma(start, header, wanted, options)
    columns = tuple(
        Column(name, f"trim({cell})", decimal_point=has_point)
        for name, cell in zip(header.names, types, strict=True)
    )
    try:
        relation = Relation(connection, sql, columns, header.skipped)
        relation, n_rows = _without_repeats(relation, path, wanted)
        if n_rows < n_lines and options.quotes is None:
            _refuse_swallowed_records(scratch, delimiter, len(columns), path)
        yield relation
    except InputError as error:
        raise _in_plain_words(error, path) from None


def _layout(lines: list[str], options: ReadOptions, wanted: Collection[str]) -> tuple[str, Header]:
    headers = {}
    for delimiter in options.delimiter or DELIMITERS:
        # Each line is tried as the start of a row, so a title's open quote cannot hide the header.
        rows = [
            next(_rows(lines[start:], delimiter, options.quotes)) for start in range(len(lines))
        ]
        headers[delimiter] = _find_header(rows, wanted, options)
    delimiter = max(headers, key=lambda d: (headers[d].n_wanted, headers[d].n_aligned))
    header = headers[delimiter]
    _require_header(header, wanted)
    line_breaks = "".join(header.names).count("\n")
    return delimiter, replace(header, first_record=header.first_record + line_breaks)


def _shows_decimal_comma(
    text: str, header: Header, wanted: Collection[str], options: ReadOptions
) -> bool:
    """Some spreadsheets part values with commas in every country, and so write 1.250,"2,5"."""
    audited = set(map(column_key, wanted or header.names))
    return any(
        column_key(name) in audited and DECIMAL_COMMA.fullmatch(cell)
        for row in _rows(text.split("\n"), ",", options.quotes)
        for name, cell in zip(header.names, row, strict=False)
    )


def _rows(lines: Iterable[str], delimiter: str, quotes: bool | None) -> Iterator[list[str]]:
    csv.field_size_limit(sys.maxsize)
    quoting: Literal[0, 3] = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    return csv.reader(
        lines, delimiter=delimiter, skipinitialspace=delimiter != " ", quoting=quoting
    )


def _copy_records(block: str, rest: TextIO, delimiter: str, scratch: Path) -> int:
    """Write UTF-8 for DuckDB, and count the lines that hold something.

    Rows of bare delimiters are emptied and not removed, so that lines keep their numbers.
    """
    blank = re.compile(rf'\n(?:[ \t\x1a{re.escape(delimiter)}]|"")*(?=\n|\Z)')
    n_lines = 0
    with scratch.open("w", encoding="utf-8", newline="\n") as copy:
        while block:
            emptied, n_blank = blank.subn("\n", "\n" + block)
            copy.write(emptied[1:])
            n_lines += emptied.count("\n") - n_blank
            block = rest.read(BLOCK_CHARACTERS) + rest.readline()
    return n_lines


def _refuse_swallowed_records(scratch: Path, delimiter: str, width: int, path: Path) -> None:
    """Two stray quotes make one value of all between them, whose lines are then whole records."""
    start = 1
    with scratch.open(encoding="utf-8") as text:
        for row in _rows(text, delimiter, quotes=True):
            lines = delimiter.join(cell * ("\n" in cell) for cell in row).split("\n")
            widths = [line.count(delimiter) + 1 for line in lines if line]
            n_whole = sum(each in (width, len(row)) for each in widths)
            if len(widths) > 1 and n_whole > len(widths) / 2:
                raise InputError(
                    f"Line {start} of {path.name} opens a quote that closes only on line "
                    f"{start + len(lines) - 1}, though these lines look like records. If quotes "
                    "are plain text here, set read.quotes = false; if this is one value, "
                    "read.quotes = true."
                )
            start += len(lines)


def _in_plain_words(error: InputError, path: Path) -> InputError:
    line = re.search(r"CSV Error on Line: (\d+)", str(error))
    if line is None:
        return error
    place = f"Line {line[1]} of {path.name}"
    if "Maximum line size" in str(error):
        return InputError(
            f"{place} starts a row of over 2 MB. Look for a quote that is not closed, or export "
            "the file without its longest column."
        )
    if counts := re.search(r"Columns: (\d+) Found: (\d+)", str(error)):
        amount = "many" if int(counts[2]) > int(counts[1]) else "few"
        return InputError(
            f"{place} has too {amount} values for its {counts[1]} columns. Mend or remove the "
            "line, or see read.skip, read.delimiter and read.columns."
        )
    return InputError(
        f"{place} cannot be split into values. Look for a quote that is not closed, or one "
        "within a value that is not doubled. If quotes are plain text in this file, set "
        "read.quotes = false."
    )


def open_sheet(
    connection: Connection, path: Path, scratch: Path, options: ReadOptions, wanted: Collection[str]
) -> Relation:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet, header = _choose_sheet(book, options, wanted)
    except CalamineError:
        raise InputError(
            f"{path.name} is not a workbook that can be read. Save it again as xlsx, without a "
            "password."
        ) from None
    rows = _cells(sheet)
    if len(rows) == FULL_SHEET:
        raise InputError(
            f"The sheet {sheet.name!r} is filled to its last row, so the export was probably cut "
            "off there. Export it as CSV or Parquet."
        )
    _spread_merged_cells(sheet, rows, header.first_record)
    width = max(map(len, rows), default=0)
    if width != len(header.names):
        raise InputError(
            f"read.columns has {len(header.names)} names for a sheet of {width} columns."
        )
    records = [row for row in rows[header.first_record :] if not all(map(_is_blank, row))]
    values = {
        f"c{place}": _column([row[place] for row in records], options.decimal or ".")
        for place in range(width)
    }
    pl.DataFrame(values).write_parquet(scratch)

    connection.execute("set variable file = $1", [str(scratch)])
    sql = "read_parquet(getvariable('file'))"
    # A number that was typed as text has its writer's marks, and 1.250 may be over a thousand.
    typed_point = {
        place
        for row in records
        for place, cell in enumerate(row)
        if isinstance(cell, str) and "." in cell and cell[-1].isdigit()
    }
    named = tuple(
        replace(column, name=header.names[place], decimal_point=place not in typed_point)
        for place, column in enumerate(typed_columns(connection, sql))
    )
    return _without_repeats(Relation(connection, sql, named, header.skipped), path, wanted)[0]


def _choose_sheet(
    book: CalamineWorkbook, options: ReadOptions, wanted: Collection[str]
) -> tuple[CalamineSheet, Header]:
    names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None:
        names = [name for name in names if column_key(name) == column_key(options.sheet)]
        if not names:
            raise InputError(f"There is no sheet {options.sheet!r}, only {book.sheet_names}.")
    sheets = {name: book.get_sheet_by_name(name) for name in names}
    headers = {}
    for name, sheet in sheets.items():
        top = _cells(sheet, (options.skip or 0) + SEARCHED_ROWS)[options.skip :]
        headers[name] = _find_header([list(map(_text, row)) for row in top], wanted, options)
    # A sheet that is empty, or has one column of notes, is no rival to a table.
    merits = {name: (h.n_wanted, h.n_aligned > 0) for name, h in headers.items()}
    best = [name for name in names if merits[name] == max(merits.values())]
    _require_header(headers[best[0]], wanted)
    if len(best) > 1:
        raise InputError(f"The records could be on any of the sheets {best}. Set read.sheet.")
    return sheets[best[0]], headers[best[0]]


def _cells(sheet: CalamineSheet, n_rows: int | None = None) -> list[list[Any]]:
    """From the sheet's first row, but from its first column that holds anything."""
    above = sheet.start[0] if sheet.start else 0
    return [*[[""] * sheet.width] * above, *sheet.to_python(nrows=n_rows)]


def _spread_merged_cells(sheet: CalamineSheet, rows: list[list[Any]], first_record: int) -> None:
    """A cell that spans several records is stored in the first alone, but stands for them all."""
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        place = left - (sheet.start[1] if sheet.start else 0)
        if top >= first_record and 0 <= place < sheet.width:
            for row in rows[top + 1 : bottom + 1]:
                if not all(map(_is_blank, row)):
                    row[place] = rows[top][place]


def _is_blank(cell: object) -> bool:
    """An error such as #N/A comes as a blank too."""
    return isinstance(cell, str) and not cell.strip()


def _column(cells: list[object], decimal: str) -> pl.Series:
    """Numbers if all its cells are, and else text, as they would stand in a CSV file."""
    values = [None if _is_blank(cell) else cell for cell in cells]
    if {type(value) for value in values} <= {int, float, type(None)}:
        numbers = pl.Series(values, dtype=pl.Float64)
        is_whole = (numbers % 1 == 0) & (numbers.abs() <= LARGEST_WHOLE)
        return numbers.cast(pl.Int64) if is_whole.all() else numbers
    return pl.Series([v if v is None else _text(v, decimal) for v in values], dtype=pl.String)


def _text(cell: object, decimal: str = ".") -> str:
    match cell:
        case bool():
            return str(cell).lower()
        case float():  # A workbook holds every number as a double, but the key 7 is not 7.0.
            return repr(cell).removesuffix(".0").replace(".", decimal)
        case date() if not isinstance(cell, datetime):
            return str(datetime.combine(cell, time()))
    return str(cell)
