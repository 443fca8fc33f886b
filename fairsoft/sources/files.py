"""A file of any format, opened in a DuckDB database of its own."""

import codecs
import glob
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from fairsoft.config import ReadOptions, file_format
from fairsoft.errors import InputError
from fairsoft.location import IN_MEMORY
from fairsoft.sources.relation import Column, Relation, typed_columns
from fairsoft.sources.sheets import open_delimited, open_sheet
from fairsoft.warehouse.connection import Connection, connect
from fairsoft.warehouse.dialects import quoted

# As text, these would only seem to have the wrong encoding.
UNREAD_SUFFIXES = {".bz2", ".gz", ".ods", ".xls", ".xlsb", ".zip", ".zst"}


@contextmanager
def open_file(path: Path, options: ReadOptions, wanted: Collection[str] = ()) -> Iterator[Relation]:
    """`wanted` names the columns that will be asked for, which tells the header from a title."""
    if path.suffix.lower() in UNREAD_SUFFIXES:
        raise InputError(
            f"{path.name} cannot be read as it is. Unpack it, or save it as CSV or xlsx."
        )
    paths = _matches(path)
    with TemporaryDirectory(prefix="fairsoft-") as folder, connect(IN_MEMORY) as connection:
        scratch = Path(folder, "copy")
        match file_format(path):
            case "parquet":
                yield _open_parquet(connection, paths)
            case "json":
                yield _open_json(connection, path, scratch, options)
            case "xlsx":
                yield open_sheet(connection, path, scratch, options, wanted)
            case "text":
                with (
                    _open_text(path, options.encoding) as text,
                    open_delimited(connection, text, scratch, options, wanted) as relation,
                ):
                    yield relation


def _matches(path: Path) -> list[Path]:
    paths = [path]
    if file_format(path) == "parquet" and not path.exists():
        # Brackets in the names of folders that exist are not a pattern.
        root = next(folder for folder in path.parents if folder.is_dir())
        paths = sorted(root.glob(str(path.relative_to(root)))) or paths
    for match in paths:
        try:
            with match.open("rb") as file:
                is_empty = not file.read(1)
        except OSError as error:
            raise InputError(f"Cannot read {match}: {error.strerror}. Check the path.") from None
        if is_empty:
            raise InputError(f"The file {match} is empty. Export it again.")
    return paths


def _open_parquet(connection: Connection, paths: list[Path]) -> Relation:
    connection.execute("set variable files = $1", [[glob.escape(str(path)) for path in paths]])
    sql = "read_parquet(getvariable('files'), union_by_name = true)"
    return Relation(connection, sql, typed_columns(connection, sql))


def _open_json(connection: Connection, path: Path, scratch: Path, options: ReadOptions) -> Relation:
    """Only the names are detected. Detected types would round long keys and rewrite others."""
    with _open_text(path, options.encoding) as text, scratch.open("w", encoding="utf-8") as copy:
        shutil.copyfileobj(text, copy)
    connection.execute("set variable file = $1", [str(scratch)])
    try:
        names = connection.query(
            """describe from read_json(
                getvariable('file'), records = true, sample_size = -1, maximum_depth = 1,
                map_inference_threshold = -1, field_appearance_threshold = 0)"""
        )["column_name"].to_list()
    except InputError as error:
        cause = str(error).splitlines()[0].replace(str(scratch), path.name)
        raise InputError(f"Each line should be one JSON object. {cause}") from None
    connection.execute("set variable types = $1", [dict.fromkeys(names, "text")])
    sql = """read_json(
        getvariable('file'), format = 'auto', records = true, columns = getvariable('types'))"""
    return Relation(connection, sql, tuple(Column(name, quoted(name)) for name in names))


@contextmanager
def _open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Every kind of line end is read as a newline, and UTF-8 loses its byte order mark."""
    is_utf8 = codecs.lookup(encoding or "utf-8").name == "utf-8"
    try:
        with path.open(encoding="utf-8-sig" if is_utf8 else encoding) as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding or 'UTF-8'} text. Set read.encoding: Excel saves CSV as "
            '"cp1252" in western Europe and the Americas, and Unicode text as "utf-16".'
        ) from None
