"""Reading stored runs back."""

from dataclasses import dataclass, fields
from datetime import date
from typing import Any

import polars as pl

from fairsoft.models import MODELS
from fairsoft.warehouse.connection import Connection

ORDERED_BY = ("position", "model", "member", "attribute", "cluster", "group_name", "feature")


@dataclass(frozen=True)
class StoredRun:
    """A completed run's rows in each table but those of records, members and parameters."""

    run: dict[str, Any]  # its row of `runs`
    reasons: pl.DataFrame
    models: pl.DataFrame
    clusters: pl.DataFrame
    metrics: pl.DataFrame
    cluster_metrics: pl.DataFrame
    drift: pl.DataFrame
    profiles: pl.DataFrame
    proxies: pl.DataFrame


def read_run(connection: Connection, run_id: str) -> StoredRun:
    """Rows come in reading order, with the models as in `MODELS`."""

    def read(table: str) -> pl.DataFrame:
        rows = connection.query(f"select * from fairsoft.{table} where run_id = $1", [run_id])
        keys = [
            pl.col(name).cast(pl.Enum(list(MODELS))) if name == "model" else pl.col(name)
            for name in ORDERED_BY
            if name in rows.columns
        ]
        return rows.sort(keys) if keys else rows

    tables = {field.name: read(field.name) for field in fields(StoredRun) if field.name != "run"}
    return StoredRun(read("runs").row(0, named=True), **tables)


def latest_run_id(connection: Connection, audit: str, before: date = date.max) -> str | None:
    """The run that counts for the audit's latest date, or its latest before a given one."""
    found = connection.query(
        """
        select run_id from fairsoft.current_runs
        where audit = $1 and as_of < $2
        order by as_of desc
        limit 1
        """,
        [audit, before],
    )
    return None if found.is_empty() else str(found.item())


def read_labels(connection: Connection, run_id: str, model: str) -> pl.DataFrame:
    """Columns row_key and label. No rows if retention has pruned them."""
    return connection.query(
        "select row_key, label from fairsoft.assignments where run_id = $1 and model = $2",
        [run_id, model],
    )
