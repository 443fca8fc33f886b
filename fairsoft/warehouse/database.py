"""The one gateway through which all SQL runs."""

from contextlib import AbstractContextManager

from fairsoft.errors import InputError
from fairsoft.location import Location
from fairsoft.warehouse.connection import Connection, quoted
from fairsoft.warehouse.duck import connect_duckdb

__all__ = ["Connection", "connect", "quoted"]


def connect(
    location: Location, *, write: bool = False, wait: float = 0
) -> AbstractContextManager[Connection]:
    """Connect for the length of a `with` block. A locked DuckDB file is given `wait` seconds."""
    if not location.is_postgres:
        return connect_duckdb(location, write=write, wait=wait)
    try:
        from fairsoft.warehouse.adbc import connect_postgres
    except ModuleNotFoundError:
        raise InputError(
            "PostgreSQL needs a driver that is not installed. Install fairsoft[postgres]."
        ) from None
    return connect_postgres(location, write=write)
