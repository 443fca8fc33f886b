"""A user's own SQL, run so that it can change nothing."""

import duckdb
import polars as pl

from fairsoft.errors import InputError
from fairsoft.location import Location
from fairsoft.warehouse.database import connect


def ask(warehouse: Location, sql: str, wait: float) -> pl.DataFrame:
    _check_is_one_select(sql)
    with connect(warehouse, wait=wait) as connection:
        if not connection.is_postgres:
            # Some table functions, such as those for logging, write files from within a SELECT.
            connection.execute("set enable_external_access = false")
        # PostgreSQL's driver puts the text in brackets, so it must end in no semicolon or comment.
        try:
            return connection.query(sql.rstrip("; \t\r\n") + "\n")
        except InputError as error:
            if not str(error).startswith("Permission Error"):
                raise
    raise InputError(
        f"fairsoft sql reads no file but the warehouse. To join other files, open {warehouse} in "
        "DuckDB's own client."
    )


def _check_is_one_select(sql: str) -> None:
    """A read-only connection alone would still let COPY, ATTACH and EXPORT write other files."""
    try:
        with duckdb.connect() as parser:
            kinds = [statement.type for statement in parser.extract_statements(sql)]
    except duckdb.Error as error:
        raise InputError(str(error)) from None
    if kinds != [duckdb.StatementType.SELECT]:
        raise InputError(
            "Give exactly one SELECT statement. To change or export data, use the database's own "
            "client, or --format csv."
        )
