"""The DuckDB back end."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import polars as pl
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_delay,
    wait_random,
)

from fairsoft.errors import InputError, UnavailableError
from fairsoft.location import IN_MEMORY, Location
from fairsoft.warehouse.connection import Batches, Connection, quoted
from fairsoft.warehouse.frames import to_frames

logger = logging.getLogger(__name__)

# Analysts' 1.4 and 1.5 clients cannot open the format that 2.0 writes by default.
STORAGE_VERSION = "v1.4.0"


class DuckConnection(Connection):
    is_postgres = False

    def __init__(self, driver: duckdb.DuckDBPyConnection) -> None:
        self._driver = driver

    def batches(self, sql: str, parameters: Sequence[object] = ()) -> Batches:
        with _translated_errors(sql):
            rows = self._driver.sql(sql, params=list(parameters))
            yield from [pl.DataFrame()] if rows is None else to_frames(rows.to_arrow_reader())

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> None:
        with _translated_errors(sql):
            self._driver.execute(sql, list(parameters)).fetchall()

    def append(self, table: str, frame: pl.DataFrame) -> None:
        self._driver.register("appended", frame.to_arrow())
        self.execute(f"insert into {quoted(*table.split('.'))} by name select * from appended")
        self._driver.unregister("appended")


@contextmanager
def connect_duckdb(location: Location, *, write: bool, wait: float) -> Iterator[Connection]:
    on_disk = location != IN_MEMORY
    if on_disk and not write and not Path(location.address).exists():
        raise InputError(f"The DuckDB file {location} does not exist. Check its path.")

    def announce(state: RetryCallState) -> None:
        if state.attempt_number == 1:
            logger.warning("%s is locked. Waiting for up to %g seconds.", location, wait)

    patiently = Retrying(
        retry=retry_if_exception_type(UnavailableError),
        stop=stop_after_delay(wait),
        wait=wait_random(0.05, 0.25),
        before_sleep=announce,
        reraise=True,
    )
    with closing(patiently(_open, location, read_only=on_disk and not write)) as driver:
        connection = DuckConnection(driver)
        connection.execute("set TimeZone = 'UTC'")
        connection.execute("set enable_progress_bar = false")
        yield connection


def _open(location: Location, *, read_only: bool) -> duckdb.DuckDBPyConnection:
    try:
        return duckdb.connect(
            location.address,
            read_only=read_only,
            config={
                "storage_compatibility_version": STORAGE_VERSION,
                # Else a table that is missing is looked for among Python's variables.
                "python_enable_replacements": False,
            },
        )
    except duckdb.ConnectionException:
        holder = "another connection of this process"
    except duckdb.Error as error:
        if "Could not set lock" not in str(error):
            raise InputError(f"Cannot open {location} as a DuckDB database. {error}") from None
        process = re.search(r"held in (.*?\(PID \d+\))", str(error))
        holder = process[1] if process else "another process"
    raise UnavailableError(
        f"{location} is locked by {holder}. Close that connection, or raise lock_wait."
    )


@contextmanager
def _translated_errors(sql: str) -> Iterator[None]:
    try:
        yield
    # Arrow reports an error that DuckDB meets after the first rows as an OSError.
    except (duckdb.Error, OSError) as error:
        passing = isinstance(error, duckdb.TransactionException | duckdb.OutOfMemoryException)
        translated = (UnavailableError if passing else InputError)(_without_record(str(error)))
        translated.add_note(f"Statement: {sql}")
        raise translated from None


def _without_record(message: str) -> str:
    """DuckDB quotes the line of a CSV file that it rejects, protected values and all."""
    start, _, rest = message.partition("Original Line:")
    cause = re.search(
        r'Expected Number of Columns: \d+ Found: \d+|Error when converting column "[^"]*"'
        r"|Value with unterminated quote|Invalid unicode|Maximum line size",
        rest,
    )
    return start + (cause[0] if cause else "")
