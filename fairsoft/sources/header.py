"""Finding the header of a text file or a sheet among its first rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fairsoft.config import ReadOptions
from fairsoft.errors import InputError
from fairsoft.text import column_key

SEARCHED_ROWS = 100


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    skipped: int  # rows above it
    first_record: int  # rows above the first record
    n_wanted: int  # how many of the audit's columns it names
    n_aligned: int  # rows that are as wide as it, which is what tells the right delimiter


def find_header(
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


def require_header(header: Header, wanted: Collection[str]) -> None:
    if not header.names:
        raise InputError("The file has no rows. Export it again, or lower read.skip.")
    if wanted and not header.n_wanted:
        # The row that was taken for the header may be a record, so it is not shown.
        raise InputError(
            f"No header names any of the columns {list(wanted)}. Check their spelling. If the "
            "file has no header, list its columns in read.columns; else see read.skip, "
            "read.delimiter, read.encoding and read.sheet."
        )
