"""CSV, TSV and their kin. Every value is read as text, so that nothing is guessed from a sample."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

from fairsoft.config import ReadOptions
from fairsoft.errors import InputError
from fairsoft.sources.header import SEARCHED_ROWS, Header, find_header, require_header
from fairsoft.sources.relation import Column, Relation
from fairsoft.sources.text import open_text
from fairsoft.warehouse.database import Connection

DELIMITERS = ",;\t|"
BLOCK_CHARACTERS = 1 << 22


@contextmanager
def open_delimited(
    connection: Connection, path: Path, scratch: Path, options: ReadOptions, wanted: Collection[str]
) -> Iterator[Relation]:
    with open_text(path, options.encoding) as text:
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
    columns = tuple(map(Column, header.names, (f"trim({name})" for name in types)))
    try:
        yield Relation(connection, sql, columns, header.skipped, decimal_point=delimiter == ",")
    except InputError as error:
        raise _in_plain_words(error, path) from None


def _layout(lines: list[str], options: ReadOptions, wanted: Collection[str]) -> tuple[str, Header]:
    headers = {}
    for delimiter in options.delimiter or DELIMITERS:
        rows = [_first_row(lines[start:], delimiter) for start in range(len(lines))]
        headers[delimiter] = find_header(rows, wanted, options)
    delimiter = max(headers, key=lambda d: (headers[d].n_wanted, headers[d].n_aligned))
    header = headers[delimiter]
    require_header(header, wanted)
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
