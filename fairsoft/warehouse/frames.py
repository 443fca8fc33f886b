"""A driver's Arrow result as Polars frames, alike for both back ends."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl
import pyarrow as pa

from fairsoft.errors import InputError


def to_frames(reader: pa.RecordBatchReader) -> Iterator[pl.DataFrame]:
    """The first frame is empty, so that a result without rows still has its columns."""
    yield _to_frame(reader.schema.empty_table())
    for batch in reader:
        # A driver frees a batch only as a whole. The columns of this copy are freed one by one.
        copies = [pa.concat_arrays([column]) for column in batch.columns]
        yield _to_frame(pa.table(copies, schema=batch.schema))


def _to_frame(rows: pa.Table) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for position, (name, column) in enumerate(zip(rows.column_names, rows.columns, strict=True)):
        while name in columns:
            name = f"{name}_{position}"
        try:
            columns[name] = pl.Series(pl.from_arrow(_plain(column), rechunk=False))
        except pl.exceptions.ComputeError:
            raise InputError(
                f"Cannot fetch the type of column {name!r}. Cast it to text."
            ) from None
    return pl.DataFrame(columns)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert the types that Polars lacks."""
    if pa.types.is_interval(column.type):
        # Both databases take a month for 30 days when they compare intervals.
        durations = [
            span and timedelta(30 * span.months + span.days, microseconds=span.nanoseconds / 1000)
            for span in column.to_pylist()
        ]
        return pa.chunked_array([durations], pa.duration("us"))
    if isinstance(column.type, pa.BaseExtensionType):
        storage = column.cast(column.type.storage_type)
        # PostgreSQL's NUMERIC, the type of many a sum, arrives as text.
        is_numeric = getattr(column.type, "type_name", None) == "numeric"
        return storage.cast(pa.float64()) if is_numeric else storage
    return column
