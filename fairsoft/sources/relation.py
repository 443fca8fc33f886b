"""An open source of any kind, as named columns that SQL can select. Databases are only read."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from fairsoft.config import Config
from fairsoft.errors import InputError
from fairsoft.location import IN_MEMORY, Location
from fairsoft.text import column_key, suggestion
from fairsoft.warehouse.connection import Batches
from fairsoft.warehouse.database import Connection, connect, quoted

_NUMBER_TYPE = re.compile(
    r"u?(tiny|small|big|huge)?int(eger)?|(decimal|numeric)(\(.*\))?|float|real|double( precision)?"
)
# Neither type casts straight to a double in PostgreSQL.
_STEPPING_STONES = {"boolean": "integer", "money": "numeric"}


@dataclass(frozen=True)
class Column:
    name: str  # as the source spells it
    sql: str
    type: str = "text"

    @property
    def as_text(self) -> str:
        return f"cast({self.sql} as text)"

    @property
    def is_numeric(self) -> bool:
        return bool(_NUMBER_TYPE.fullmatch(self.type))

    @property
    def as_number(self) -> str:
        """A double if the column's type is one of number, else text that is yet to be parsed."""
        if self.type in _STEPPING_STONES:
            return f"cast(cast({self.sql} as {_STEPPING_STONES[self.type]}) as float8)"
        return f"cast({self.sql} as float8)" if self.is_numeric else self.as_text


@dataclass(frozen=True)
class Relation:
    connection: Connection
    sql: str  # what follows `from`
    columns: tuple[Column, ...]
    skipped: int = 0  # a file's rows above its header
    decimal_point: bool = True  # False where 1.234 may as well be a thousand and more

    def column(self, name: str) -> Column:
        exact = [column for column in self.columns if column.name == name]
        found = exact or [c for c in self.columns if column_key(c.name) == column_key(name)]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {name!r}. Rename all but one.")
        if not found:
            names = [column.name for column in self.columns]
            advice = suggestion(name, names) or f"The columns are {names}."
            raise InputError(f"There is no column {name!r}. {advice}")
        return found[0]

    def batches(self, expressions: Sequence[str]) -> Batches:
        """One column for each expression, from a single pass over the rows."""
        return self.connection.batches(self._select(expressions))

    def head(self, expressions: Sequence[str], n_rows: int) -> list[pl.Series]:
        return self.connection.query(f"{self._select(expressions)} limit {n_rows}").get_columns()

    def _select(self, expressions: Sequence[str]) -> str:
        selection = ", ".join(f"{sql} as value_{i}" for i, sql in enumerate(expressions))
        return f"select {selection} from {self.sql}"


def typed_columns(connection: Connection, sql: str) -> tuple[Column, ...]:
    """The columns of a table or subquery, found without reading its rows."""
    empty = f"(select * from {sql} limit 0) as no_rows"
    names = connection.query(f"select * from {empty}").columns
    selection = ", ".join(f"cast(pg_typeof(no_rows.{quoted(name)}) as text)" for name in names)
    types = connection.query(f"select {selection} from (select 1) as one left join {empty} on true")
    return tuple(map(Column, names, map(quoted, names), types.row(0)))


# Quoted text is matched too, so that a comment or a parameter is never seen inside it.
_TOKEN = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.|'')*' | '(?P<text>[^']*)' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag)
    | (?P<comment>--[^\n]* | /\*.*?\*/) | (?P<as_of>\$as_of\b)""",
    re.VERBOSE | re.DOTALL,
)
_NAME_PART = re.compile(r'"(?P<exact>(?:[^"]|"")+)"|(?P<bare>[^.]+)')


@contextmanager
def open_table(location: Location, table: str, folder: Path, wait: float = 0) -> Iterator[Relation]:
    with connect(location, wait=wait) as connection:
        _look_for_files_in(folder, connection)  # It may be a view of files.
        sql = _table_sql(table)
        yield Relation(connection, sql, typed_columns(connection, sql))


@contextmanager
def open_query(
    config: Config, source: Location | None, query: str, as_of: date
) -> Iterator[Relation]:
    location = source or config.warehouse
    # A query of files needs no database, and the warehouse is only created by the first run.
    absent = not (source or location.is_postgres or Path(location.address).exists())
    with connect(IN_MEMORY if absent else location, wait=config.lock_wait) as connection:
        _look_for_files_in(config.folder, connection, query)
        sql = _subquery(query, _bind(as_of, connection))
        try:
            columns = typed_columns(connection, sql)
        except InputError as error:
            remark = f"\nThe warehouse {location} does not exist yet." if absent else ""
            raise InputError(f"The query failed. {error}{remark}") from None
        yield Relation(connection, sql, columns)


def _table_sql(table: str) -> str:
    """Quote each part of a name. As in SQL, a plain word's case counts only within quotes."""

    def name(part: re.Match[str]) -> str:
        if part["exact"]:
            return part["exact"].replace('""', '"')
        return (
            part["bare"].lower() if re.fullmatch(r"\w+", part["bare"], re.ASCII) else part["bare"]
        )

    return quoted(*map(name, _NAME_PART.finditer(table)))


def _bind(as_of: date, connection: Connection) -> str:
    """Keep the date in the session: ADBC streams only those queries that have no parameter."""
    if connection.is_postgres:
        connection.query("select set_config('fairsoft.as_of', $1, false)", [as_of.isoformat()])
        return "cast(current_setting('fairsoft.as_of') as date)"
    connection.execute("set variable as_of = $1", [as_of])
    return "getvariable('as_of')"


def _subquery(query: str, as_of: str) -> str:
    def rewrite(token: re.Match[str]) -> str:
        return " " if token["comment"] else as_of if token["as_of"] else token[0]

    statement = _TOKEN.sub(rewrite, query).rstrip("; \t\r\n")
    return f"(\n{statement}\n) as source_rows"


def _look_for_files_in(folder: Path, connection: Connection, query: str = "") -> None:
    """DuckDB tries the current folder before its search path, so a namesake there is refused."""
    if connection.is_postgres:
        return
    connection.execute("set session file_search_path = $1", [str(folder)])
    for token in _TOKEN.finditer(query):
        path = token["text"] or ""
        is_relative = re.fullmatch(r"[^/~].*\.\w+", path)
        is_elsewhere = is_relative and Path(path).resolve() != (folder / path).resolve()
        if is_elsewhere and glob.glob(path):  # noqa: PTH207 (Path.glob rejects some text)
            raise InputError(
                f"The query's {path!r} would be read from the current folder, not from beside the "
                f"config. Give its full path, or run fairsoft in {folder}."
            )
