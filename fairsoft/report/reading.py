"""What a report is made from. No record-level row is read."""

import json
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from fairsoft.audit.verdicts import decide
from fairsoft.config import Config, Thresholds
from fairsoft.errors import InputError
from fairsoft.warehouse.connection import Connection
from fairsoft.warehouse.history import StoredRun, latest_run_id, read_run
from fairsoft.warehouse.schema import reading

Row = dict[str, Any]

# A quarter's nights still fit in a small chart.
EARLIER_DATES = 90

# Unlike the trend view, this ends in the given run, even if that is a trial or was replaced.
TREND = """
    select
        runs.as_of, runs.changes, metrics.model, metrics.attribute, metrics.soft_balance,
        drift.previous_balance, coalesce(drift.is_alert, false) as is_alert
    from fairsoft.runs
    join fairsoft.metrics using (run_id)
    left join fairsoft.drift using (run_id, model, attribute)
    where run_id = $1 or run_id in (
        select run_id from fairsoft.current_runs
        where audit = $2 and as_of < $3
        order by as_of desc
        limit $4
    )
    order by runs.as_of, metrics.attribute
"""

ATTEMPTS = """
    select run_id, as_of, started_at, is_trial, status, error from fairsoft.runs
    where audit = $1
    order by as_of desc, started_at desc, run_id
"""


@dataclass(frozen=True)
class Report:
    stored: StoredRun
    trend: pl.DataFrame
    is_latest: bool
    later_failure: Row | None  # the audit's last attempt, if that failed and came after this run

    @cached_property
    def settings(self) -> Row:
        """As they were for the run, whatever the config says now."""
        return dict(json.loads(self.stored.run["config"]))

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds.model_validate(self.settings["thresholds"])

    @cached_property
    def cells(self) -> pl.DataFrame:
        """Format 2 did not store what decided a shortfall, so there the judge is asked again."""
        cells = self.stored.cluster_metrics
        is_short = pl.col("verdict").is_in(["fail", "warn"])
        if cells.filter(is_short, pl.col("measure").is_null()).is_empty():
            return cells
        deciding = decide(cells, self.thresholds).select("measure", "threshold")
        return cells.with_columns(
            pl.when(is_short).then(column).alias(column.name) for column in deciding
        )

    @property
    def audited_model(self) -> str:
        return str(self.stored.run["audited_model"])

    @property
    def reasons(self) -> list[Row]:
        """For the verdict, the gravest first."""
        judgements = self.stored.reasons.filter(pl.col("severity") != "note")
        return judgements.filter(model=self.audited_model).to_dicts()

    @property
    def attributes(self) -> list[str]:
        """In the order of their reasons, so the gravest first."""
        return list(dict.fromkeys(row["attribute"] for row in self.reasons if row["attribute"]))

    @property
    def notes(self) -> list[Row]:
        return self.stored.reasons.filter(severity="note").to_dicts()


def read_report(config: Config, run_id: str) -> Report:
    with reading(config.warehouse, config.lock_wait) as connection:
        _check_completed(connection, run_id)
        stored = read_run(connection, run_id)
        audit, as_of = stored.run["audit"], stored.run["as_of"]
        return Report(
            stored,
            connection.query(TREND, [run_id, audit, as_of, EARLIER_DATES]),
            is_latest=run_id == latest_run_id(connection, audit),
            later_failure=_later_failure(_attempts(connection, audit), stored.run),
        )


def current_run_id(config: Config, audit: str, as_of: date | None) -> str:
    """The run that counts for a date, or for the latest date."""
    with reading(config.warehouse, config.lock_wait) as connection:
        attempts = [run for run in _attempts(connection, audit) if as_of in (None, run["as_of"])]
    for run in attempts:
        if run["status"] == "completed" and not run["is_trial"]:
            return str(run["run_id"])

    cause = f"Audit {audit!r} has no result{f' for {as_of}' if as_of else ''}."
    if not attempts:
        config.audit(audit)  # A mistyped name has its own remedy.
        option = f" --as-of {as_of}" if as_of else ""
        raise InputError(f"{cause} Run it first, with `fairsoft run{option}`.")
    if attempts[0]["status"] == "failed":
        raise InputError(f"{cause} The last attempt failed: {attempts[0]['error']}")
    raise InputError(f"{cause} To read its last trial, use --run {attempts[0]['run_id']}.")


def _attempts(connection: Connection, audit: str) -> list[Row]:
    return connection.query(ATTEMPTS, [audit]).to_dicts()


def _check_completed(connection: Connection, run_id: str) -> None:
    sql = "select status, error from fairsoft.runs where run_id = $1"
    found = connection.query(sql, [run_id]).to_dicts()
    if not found:
        raise InputError(f"There is no run {run_id!r}. The table fairsoft.runs lists the runs.")
    if found[0]["status"] == "failed":
        raise InputError(f"Run {run_id} failed, so it has no results. {found[0]['error']}")


def _later_failure(attempts: list[Row], run: Row) -> Row | None:
    last = next((attempt for attempt in attempts if not attempt["is_trial"]), run)
    is_later = (last["as_of"], last["started_at"]) > (run["as_of"], run["started_at"])
    return last if is_later and last["status"] == "failed" else None
