"""Writing runs: each one whole, once, and never lost to a lock."""

import logging

import polars as pl

from fairsoft.errors import UnavailableError
from fairsoft.warehouse.database import Connection
from fairsoft.warehouse.location import Location
from fairsoft.warehouse.results import Results
from fairsoft.warehouse.schema import writing
from fairsoft.warehouse.spool import Spool

logger = logging.getLogger(__name__)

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
