"""Writing runs: each one whole, once, and never lost to a lock."""

import hashlib
import logging
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from fairsoft.errors import UnavailableError
from fairsoft.location import Location
from fairsoft.warehouse.database import Connection
from fairsoft.warehouse.schema import writing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    table: str  # in schema fairsoft
    frame: pl.DataFrame  # without run_id; a column that is left out is stored as NULL


@dataclass(frozen=True)
class Results:
    """A table may come in several parts, so that large ones need not be copied into one."""

    run_id: str
    parts: tuple[Rows, ...]


SUFFIX = ".run"


@dataclass(frozen=True)
class Spool:
    """A folder for each run, with a Parquet file for each part. It appears whole or not at all."""

    folder: Path

    @classmethod
    def of(cls, warehouse: Location) -> Self:
        if not warehouse.is_postgres:
            return cls(Path(f"{warehouse.address}.pending"))
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        name = hashlib.sha256(str(warehouse).encode()).hexdigest()[:16]
        return cls(state / "fairsoft" / f"{name}.pending")

    def run_ids(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"*{SUFFIX}"))

    def keep(self, results: Results) -> None:
        if results.run_id in self.run_ids():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(suffix=".partial", dir=self.folder) as scratch:
            partial = Path(scratch, results.run_id)
            partial.mkdir(mode=0o700)
            for position, rows in enumerate(results.parts):
                with (partial / f"{position:03}.{rows.table}.parquet").open("wb") as file:
                    rows.frame.write_parquet(file, compression="lz4")
                    file.flush()
                    os.fsync(file.fileno())
            partial.rename(self._path(results.run_id))

    def load(self, run_id: str) -> Results | None:
        """None if the files are damaged. They are set aside, so that they stop no later run."""
        path = self._path(run_id)
        try:
            parts = tuple(
                Rows(file.name.split(".")[1], pl.read_parquet(file, glob=False))
                for file in sorted(path.iterdir())
            )
        except PermissionError:
            logger.warning("Left the results in %s for the user who may read them.", path)
            return None
        except (OSError, pl.exceptions.PolarsError) as error:
            aside = path.rename(path.with_suffix(".damaged"))
            logger.warning("Cannot read the kept results, now in %s: %s", aside, error)
            return None
        return Results(run_id, parts)

    def discard(self, run_id: str) -> None:
        shutil.rmtree(self._path(run_id), ignore_errors=True)

    def _path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}{SUFFIX}"


# Four of DuckDB's row groups: whole ones go straight to disk, and the copy stays small.
SLICE_ROWS = 4 * 122_880
# Left to itself, DuckDB keeps all that it has written in memory as well.
DUCKDB_MEMORY = "512MB"

# Trials are counted apart and dates come first, so that the latest run always keeps its records.
PRUNE = """
    delete from fairsoft.assignments
    where run_id in (
        with ranked as (
            select run_id, row_number() over (
                partition by is_trial order by as_of desc, started_at desc, run_id
            ) as place
            from fairsoft.runs
            where status = 'completed'
                and audit = (select audit from fairsoft.runs where run_id = $1)
        )
        select run_id from ranked where place > $2
    )
"""


def publish(warehouse: Location, results: Results, *, wait: float, keep_runs: int | None) -> None:
    """Store a run, unless it is there already. If the warehouse is unavailable, spool it."""
    try:
        catch_up(warehouse, results, wait=wait, keep_runs=keep_runs)
    except UnavailableError as error:
        spool = Spool.of(warehouse)
        spool.keep(results)
        raise UnavailableError(
            f"{error} The results are kept in {spool.folder}, and the next run publishes them."
        ) from error


def catch_up(warehouse: Location, *new: Results, wait: float, keep_runs: int | None) -> None:
    """In one transaction: migrate the schema, then store the `new` runs and the spooled ones."""
    spool, published = Spool.of(warehouse), []
    with writing(warehouse, wait) as connection:
        if not connection.is_postgres:
            connection.execute(f"set memory_limit = '{DUCKDB_MEMORY}'")
        for results in new:
            if not _is_stored(connection, results.run_id):
                _store(connection, results, keep_runs)
        for run_id in spool.run_ids():
            if _is_stored(connection, run_id):
                published.append(run_id)
            elif kept := spool.load(run_id):
                logger.info("Publishing run %s, which was kept in %s", run_id, spool.folder)
                _store(connection, kept, keep_runs)
                published.append(run_id)
    for run_id in published:
        spool.discard(run_id)


def _is_stored(connection: Connection, run_id: str) -> bool:
    found = connection.query("select 1 from fairsoft.runs where run_id = $1", [run_id])
    return not found.is_empty()


def _store(connection: Connection, results: Results, keep_runs: int | None) -> None:
    for rows in results.parts:
        for part in rows.frame.iter_slices(SLICE_ROWS):
            part = part.with_columns(run_id=pl.lit(results.run_id)).fill_nan(None)
            connection.append(f"fairsoft.{rows.table}", part)
    if keep_runs is not None:
        connection.execute(PRUNE, [results.run_id, keep_runs])
