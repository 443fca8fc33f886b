"""The driver for every database but DuckDB, through ADBC."""

from collections.abc import Generator, Sequence

import polars as pl
import pyarrow as pa
from adbc_driver_manager import Error, dbapi
from adbc_driver_postgresql.dbapi import connect  # type: ignore[import-untyped]

from fairsoft.errors import InputError
from fairsoft.location import Location
from fairsoft.warehouse.dialects import dialect_of

# The driver encodes a whole batch before it sends any of it.
BATCH_ROWS = 100_000


class AdbcDriver:
    error: type[Exception] = Error

    def __init__(self, location: Location) -> None:
        self._adbc = _open(location)

    def read(self, sql: str, parameters: Sequence[object]) -> Generator[pa.RecordBatch]:
        with self._adbc.cursor() as cursor:
            reader = cursor.execute(sql, tuple(parameters)).fetch_record_batch()
            yield pa.RecordBatch.from_pylist([], reader.schema)
            yield from reader

    def columns(self, sql: str) -> list[tuple[str, str]]:
        with self._adbc.cursor() as cursor:
            schema = cursor.adbc_execute_schema(sql)
        return [(field.name, field.metadata[b"POSTGRESQL:type"].decode()) for field in schema]

    def execute(self, sql: str, parameters: Sequence[object]) -> None:
        with self._adbc.cursor() as cursor:
            # Unlike `execute`, this asks for no rows, so the driver does not wrap it in COPY.
            cursor.executemany(sql, [tuple(parameters)] if parameters else None)

    def append(self, table: str, frame: pl.DataFrame) -> None:
        schema, _, name = table.rpartition(".")
        stored = self._adbc.adbc_get_table_schema(name, db_schema_filter=schema or None)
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
        with self._adbc.cursor() as cursor:
            cursor.adbc_ingest(name, rows, mode="append", db_schema_name=schema or None)

    def close(self) -> None:
        self._adbc.close()


def _open(location: Location) -> dbapi.Connection:
    try:
        connection: dbapi.Connection = connect(location.address, autocommit=True)
        return connection
    except Error as error:
        message = " ".join(str(error).split())
    # Raised out here so that the driver's error, which may quote the address, is not chained.
    raise dialect_of(location).connection_error(location, message)
