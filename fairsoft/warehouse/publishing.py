"""Writing runs: each one whole, once, and never lost to a lock."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from fairsoft.errors import UnavailableError
from fairsoft.location import Location
from fairsoft.warehouse.connection import Connection
from fairsoft.warehouse.schema import RECORDS, format_version, small_tables, upgraded, writing

logger = logging.getLogger(__name__)

# Four of DuckDB's row groups: whole ones go straight to disk, and the copy stays small.
SLICE_ROWS = 4 * 122_880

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


@dataclass(frozen=True)
class Rows:
    table: str  # in schema fairsoft
    frame: pl.DataFrame  # without run_id; a column that is left out is stored as NULL


@dataclass(frozen=True)
class Results:
    """A table may come in many parts, each made as it is needed, so that memory stays flat."""

    run_id: str
    parts: Iterable[Rows]  # gone through again if the warehouse is lost part way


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
        for results in new:
            if not _is_stored(connection, results.run_id):
                _store(connection, results.run_id, results.parts, keep_runs)
        for run_id in spool.run_ids():
            if _is_stored(connection, run_id):
                published.append(run_id)
            elif kept := spool.load(run_id):
                logger.info("Publishing run %s, which was kept in %s", run_id, spool.folder)
                _store(connection, run_id, kept, keep_runs)
                published.append(run_id)
    for run_id in published:
        spool.discard(run_id)


def _is_stored(connection: Connection, run_id: str) -> bool:
    found = connection.query("select 1 from fairsoft.runs where run_id = $1", [run_id])
    return not found.is_empty()


def _store(
    connection: Connection, run_id: str, parts: Iterable[Rows], keep_runs: int | None
) -> None:
    for rows in parts:
        for part in rows.frame.iter_slices(SLICE_ROWS):
            connection.append(f"fairsoft.{rows.table}", _as_stored(part, run_id))
    if keep_runs is not None:
        connection.execute(PRUNE, [run_id, keep_runs])


def _as_stored(frame: pl.DataFrame, run_id: str) -> pl.DataFrame:
    return frame.with_columns(run_id=pl.lit(run_id)).fill_nan(None)


@dataclass(frozen=True)
class Spool:
    """Kept results: a folder for each run, which appears whole or not at all.

    It is named `RUN_ID.runN` for format N, or `RUN_ID.run` for format 2, and has a Parquet file
    `POSITION.TABLE.parquet` for each part.
    """

    folder: Path

    @classmethod
    def of(cls, warehouse: Location) -> Self:
        if warehouse.file:
            return cls(Path(f"{warehouse.file}.pending"))
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        name = hashlib.sha256(str(warehouse).encode()).hexdigest()[:16]
        return cls(state / "fairsoft" / f"{name}.pending")

    def run_ids(self) -> list[str]:
        return sorted(self._paths())

    def keep(self, results: Results) -> None:
        if results.run_id in self._paths():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(suffix=".partial", dir=self.folder) as scratch:
            partial = Path(scratch, results.run_id)
            partial.mkdir(mode=0o700)
            for position, rows in enumerate(results.parts):
                with (partial / f"{position:06}.{rows.table}.parquet").open("wb") as file:
                    rows.frame.write_parquet(file, compression="lz4")
                    file.flush()
                    os.fsync(file.fileno())
            partial.rename(self.folder / (results.run_id + _suffix(format_version())))

    def load(self, run_id: str) -> list[Rows] | None:
        """None if the files are damaged. They are set aside, so that they stop no later run."""
        path = self._paths()[run_id]
        try:
            return list(_read_kept(path))
        except PermissionError:
            logger.warning("Left the results in %s for the user who may read them.", path)
        except (OSError, pl.exceptions.PolarsError) as error:
            aside = path.rename(path.with_suffix(".damaged"))
            logger.warning("Cannot read the kept results, now in %s: %s", aside, error)
        return None

    def discard(self, run_id: str) -> None:
        if path := self._paths().get(run_id):
            shutil.rmtree(path, ignore_errors=True)

    def _paths(self) -> dict[str, Path]:
        """Results in a newer format are left for the fairsoft that kept them."""
        known = set(map(_suffix, range(format_version() + 1)))
        return {path.stem: path for path in self.folder.glob("*") if path.suffix in known}


def _suffix(version: int) -> str:
    return ".run" if version == 2 else f".run{version}"


def _read_kept(path: Path) -> Iterator[Rows]:
    """In today's format: older rows go through the migrations, as if they had been stored."""
    version, older = int(path.suffix.removeprefix(".run") or 2), []
    for file in sorted(path.iterdir()):
        table, frame = file.name.split(".")[1], pl.read_parquet(file, glob=False)
        if table == RECORDS or version == format_version():
            yield Rows(table, frame)
        else:
            older.append((table, _as_stored(frame, path.stem)))
    if older:
        with upgraded(older, version) as copy:
            for table in small_tables(format_version()):
                rows = copy.query(f"select * from fairsoft.{table}")
                if "run_id" in rows.columns:
                    yield Rows(table, rows)
