"""The PostgreSQL back end, through ADBC."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import polars as pl
import pyarrow as pa
from adbc_driver_manager import Error, dbapi
from adbc_driver_postgresql.dbapi import connect  # type: ignore[import-untyped]

from fairsoft.errors import FairsoftError, InputError, UnavailableError
from fairsoft.location import Location
from fairsoft.warehouse.connection import Batches, Connection
from fairsoft.warehouse.frames import to_frames

# SQLSTATEs of a lost connection, a deadlock, a lack of resources, a lock, a shutdown, an I/O fault.
PASSING_STATES = ("08", "40", "53", "55P03", "57", "58")
# The driver encodes a whole batch before it sends any of it.
BATCH_ROWS = 100_000


class PostgresConnection(Connection):
    is_postgres = True

    def __init__(self, driver: dbapi.Connection) -> None:
        self._driver = driver

    def batches(self, sql: str, parameters: Sequence[object] = ()) -> Batches:
        with self._cursor(sql) as cursor:
            yield from to_frames(cursor.execute(sql, tuple(parameters)).fetch_record_batch())

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> None:
        with self._cursor(sql) as cursor:
            # Unlike `execute`, this asks for no rows, so the driver does not wrap it in COPY.
            cursor.executemany(sql, [tuple(parameters)] if parameters else None)

    def append(self, table: str, frame: pl.DataFrame) -> None:
        schema, _, name = table.rpartition(".")
        with self._cursor(f"copy {table}") as cursor:
            stored = self._driver.adbc_get_table_schema(name, db_schema_filter=schema or None)
            if unknown := sorted(set(frame.columns) - set(stored.names)):
                raise InputError(f"Table {table} has no column {unknown[0]!r}.")
            # The driver sends bytes as they are: a float would be read as a huge integer.
            exact = pa.schema(stored.field(column) for column in frame.columns)
            batches = (
                batch
                for part in frame.iter_slices(BATCH_ROWS)
                for batch in part.to_arrow().cast(exact).to_batches()
            )
            rows = pa.RecordBatchReader.from_batches(exact, batches)
            cursor.adbc_ingest(name, rows, mode="append", db_schema_name=schema or None)

    @contextmanager
    def _cursor(self, sql: str) -> Iterator[dbapi.Cursor]:
        try:
            with self._driver.cursor() as cursor:
                yield cursor
        # Arrow reports an error that comes after the first rows as an OSError.
        except (Error, OSError) as error:
            translated = _statement_error(error)
            translated.add_note(f"Statement: {sql}")
            raise translated from None


@contextmanager
def connect_postgres(location: Location, *, write: bool) -> Iterator[Connection]:
    with _open(location) as driver:
        connection = PostgresConnection(driver)
        connection.execute("set time zone 'UTC'")
        connection.execute("set client_min_messages = error")
        if not write:
            connection.execute("set default_transaction_read_only = on")
        yield connection


def _open(location: Location) -> dbapi.Connection:
    try:
        return cast(dbapi.Connection, connect(location.address, autocommit=True))
    except Error as error:
        message = " ".join(str(error).split())
    # Raised out here so that the driver's error, which may quote the address, is not chained.
    raise _connection_error(location, message)


def _connection_error(location: Location, message: str) -> FairsoftError:
    reason = re.search(r"(connection to server|could not translate host name).*", message)
    if reason is None:
        return InputError(
            "The PostgreSQL address is not valid. Write postgresql://user:password@host:port/name, "
            "and percent-encode any punctuation in the password."
        )
    refused = re.search("FATAL|password", reason[0])
    busy = re.search("the database system is|too many|connection slots", reason[0])
    if refused and not busy:
        return InputError(
            f"{location} refused the login: {reason[0]}. Check the user, password and database."
        )
    return UnavailableError(f"Cannot reach {location}: {reason[0]}")


def _statement_error(error: Error | OSError) -> FairsoftError:
    message = str(error).partition("Query was:")[0]
    reason = re.search(r"(?:ERROR|FATAL): +(.*)", message, re.DOTALL)
    state = (getattr(error, "sqlstate", None) or "").strip("\0")
    lost = not state and "connection" in message
    kind = UnavailableError if lost or state.startswith(PASSING_STATES) else InputError
    return kind(f"PostgreSQL: {(reason[1] if reason else message).strip()}")
