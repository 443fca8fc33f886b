"""An open source of any kind: named columns that SQL can select."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from fairsoft.errors import InputError
from fairsoft.text import column_key, suggestion
from fairsoft.warehouse.connection import Batches
from fairsoft.warehouse.database import Connection, quoted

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
