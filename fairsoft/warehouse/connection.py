"""What a connection can do, on either back end."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar

import polars as pl

from fairsoft.errors import FairsoftError

# A reader that stops early closes this before its connection.
Batches = Generator[pl.DataFrame, None, None]


class Connection(ABC):
    """Statements name their parameters `$1`, `$2`, and commit at once outside a transaction.

    A statement that is wrong raises `InputError`, and one that may work later `UnavailableError`.
    """

    is_postgres: ClassVar[bool]

    @abstractmethod
    def batches(self, sql: str, parameters: Sequence[object] = ()) -> Batches:
        """Run one statement and give its rows as they come, in at least one frame."""

    def query(self, sql: str, parameters: Sequence[object] = ()) -> pl.DataFrame:
        """Run one statement and return its rows."""
        return pl.concat(self.batches(sql, parameters))

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> None:
        """Run one statement for its effect."""

    @abstractmethod
    def append(self, table: str, frame: pl.DataFrame) -> None:
        """Add rows to `table` or `schema.table`, by column name, cast to the table's types."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("begin")
        try:
            yield
        except BaseException:
            # A lost connection rolls back by itself, and the first error is the one to report.
            with suppress(FairsoftError):
                self.execute("rollback")
            raise
        self.execute("commit")


def quoted(*names: str) -> str:
    """An identifier, qualified if in several parts, that holds any text and stays a name."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
