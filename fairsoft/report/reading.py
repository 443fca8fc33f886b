"""What a report is made from. No record-level row is read."""

import json
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from fairsoft.config import Config, Thresholds
from fairsoft.errors import InputError
from fairsoft.warehouse.database import Connection, connect
from fairsoft.warehouse.history import StoredRun, latest_run_id, read_run
from fairsoft.warehouse.schema import stored_version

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

LAST_ATTEMPT = """
    select status, as_of, started_at, error from fairsoft.runs
    where audit = $1 and not is_trial
    order by as_of desc, started_at desc
    limit 1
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

    @property
    def audited_model(self) -> str:
        return str(self.stored.run["audited_model"])

    @property
    def reasons(self) -> list[Row]:
        """For the verdict, the gravest first."""
        judgements = self.stored.reasons.filter(pl.col("severity") != "note")
        return judgements.filter(model=self.audited_model).to_dicts()

    @property
    def notes(self) -> list[Row]:
        return self.stored.reasons.filter(severity="note").to_dicts()


def read_report(config: Config, run_id: str) -> Report:
    with connect(config.warehouse, wait=config.lock_wait) as connection:
        _check_completed(connection, run_id)
        stored = read_run(connection, run_id)
        audit, as_of = stored.run["audit"], stored.run["as_of"]
        trend = connection.query(TREND, [run_id, audit, as_of, EARLIER_DATES])
        is_latest = run_id == latest_run_id(connection, audit)
        return Report(stored, trend, is_latest, _later_failure(connection, stored.run))


def current_run_id(config: Config, audit: str, as_of: date | None) -> str:
    """The run that counts for a date, or for the latest date."""
    with connect(config.warehouse, wait=config.lock_wait) as connection:
        runs = _attempts(connection, audit)
    if as_of is not None:
        runs = [run for run in runs if run["as_of"] == as_of]
    for run in runs:
        if run["status"] == "completed" and not run["is_trial"]:
            return str(run["run_id"])

    config.audit(audit)  # A mistyped name is the likelier cause, and has its own remedy.
    cause = f"Audit {audit!r} has no completed run{f' for {as_of}' if as_of else ''}."
    if not runs:
        option = f" --as-of {as_of}" if as_of else ""
        raise InputError(f"{cause} Make one with `fairsoft run{option}`.")
    if runs[0]["status"] == "failed":
        raise InputError(f"{cause} The last attempt failed: {runs[0]['error']}")
    raise InputError(f"{cause} To read its last trial, add --run {runs[0]['run_id']}.")


def _attempts(connection: Connection, audit: str) -> list[Row]:
    if stored_version(connection) == 0:
        return []
    return connection.query(
        """
        select run_id, as_of, is_trial, status, error from fairsoft.runs
        where audit = $1
        order by as_of desc, started_at desc, run_id
        """,
        [audit],
    ).to_dicts()


def _check_completed(connection: Connection, run_id: str) -> None:
    sql = "select status, error from fairsoft.runs where run_id = $1"
    found = connection.query(sql, [run_id]).to_dicts() if stored_version(connection) else []
    if not found:
        raise InputError(f"There is no run {run_id!r}. The table fairsoft.runs lists the runs.")
    if found[0]["status"] == "failed":
        raise InputError(f"Run {run_id} failed, so it has no results. {found[0]['error']}")


def _later_failure(connection: Connection, run: Row) -> Row | None:
    for last in connection.query(LAST_ATTEMPT, [run["audit"]]).to_dicts():
        is_later = (last["as_of"], last["started_at"]) > (run["as_of"], run["started_at"])
        if is_later and last["status"] == "failed":
            return last
    return None
