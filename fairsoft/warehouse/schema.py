"""The `fairsoft` schema: its format version, and the files in sql/ that bring it up to date.

A migration is `migrations/NNNN_name.sql`. One named `NNNN_name.postgres.sql` runs only there.
After any migration, all of `views/` runs again in order of name. In these files a semicolon at
the end of a line ends a statement.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from fairsoft.errors import InputError
from fairsoft.location import Location
from fairsoft.warehouse.database import Connection, connect

SQL = files("fairsoft.sql")
# Any number will do for PostgreSQL's advisory lock, if no other program picks it.
WRITER_LOCK = int.from_bytes(b"fairsoft")
# DuckDB's lock on a file keeps other processes out, but not other threads.
_THREAD_LOCK = threading.Lock()


@contextmanager
def writing(location: Location, wait: float) -> Iterator[Connection]:
    """One transaction on an up-to-date warehouse. Writers take turns, as in a DuckDB file."""
    check_name(location)
    turn = nullcontext() if location.is_postgres else _THREAD_LOCK
    with connect(location, write=True, wait=wait) as connection, turn, connection.transaction():
        if connection.is_postgres:
            # A stricter level would hide what the writer before this one has just committed.
            connection.execute("set transaction isolation level read committed")
            connection.execute(f"set local lock_timeout = {max(1, round(wait * 1000))}")
            connection.execute(f"select pg_advisory_xact_lock({WRITER_LOCK})")
        _migrate(connection)
        yield connection


def stored_version(connection: Connection) -> int:
    """The warehouse's format version, 0 before the first run. A newer format is refused."""
    found = connection.query(
        """
        select 1 from information_schema.tables
        where table_catalog = current_database()
            and table_schema = 'fairsoft' and table_name = 'migrations'
        """
    )
    if found.is_empty():
        return 0
    version: int = connection.query("select max(version) from fairsoft.migrations").item()
    if version > format_version():
        raise InputError(
            f"The warehouse has format {version}, from a newer fairsoft; this one knows formats "
            f"up to {format_version()}. Upgrade fairsoft. Nothing was changed."
        )
    return version


def format_version() -> int:
    return max(map(_version, _scripts("migrations")))


def check_name(location: Location) -> None:
    """DuckDB names a database after its file, and no client could tell that from the schema."""
    if not location.is_postgres and Path(location.address).name.split(".")[0].lower() == "fairsoft":
        raise InputError(
            f"DuckDB would confuse {location} with the schema fairsoft inside it. Give the file "
            "another name, such as warehouse.duckdb."
        )


def _migrate(connection: Connection) -> None:
    stored = stored_version(connection)
    due = [script for script in _scripts("migrations") if _version(script) > stored]
    if not due:
        return
    _create_schema(connection)
    for script in sorted(due, key=lambda script: (_version(script), _is_for_postgres(script))):
        if connection.is_postgres or not _is_for_postgres(script):
            _run(connection, script)
    for script in _scripts("views"):
        _run(connection, script)
    for version in sorted(set(map(_version, due))):
        connection.execute("insert into fairsoft.migrations (version) values ($1)", [version])


def _create_schema(connection: Connection) -> None:
    # Even with `if not exists`, PostgreSQL wants a privilege that a role with its own schema lacks.
    found = connection.query(
        """
        select 1 from information_schema.schemata
        where catalog_name = current_database() and schema_name = 'fairsoft'
        """
    )
    if found.is_empty():
        connection.execute("create schema fairsoft")


def _run(connection: Connection, script: Traversable) -> None:
    for statement in re.split(r";$", script.read_text(encoding="utf-8"), flags=re.MULTILINE):
        if statement.strip():
            connection.execute(statement)


def _scripts(folder: str) -> list[Traversable]:
    scripts = (file for file in SQL.joinpath(folder).iterdir() if file.name.endswith(".sql"))
    return sorted(scripts, key=lambda script: script.name)


def _version(script: Traversable) -> int:
    return int(script.name.partition("_")[0])


def _is_for_postgres(script: Traversable) -> bool:
    return script.name.endswith(".postgres.sql")
