"""The steps of an audit. Each takes and returns what can be pickled, and leaves no connection open.

    begin -> read -> recall -> prepare -> fit, for each member -> combine -> assess -> publish

An audit without model settings goes from `recall` straight to `assess`. If any step after `begin`
raises, `record_failure` ends the attempt. Only `UnavailableError` is worth a retry.
"""

import logging
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from fairsoft.audit.assessment import Assessment
from fairsoft.audit.baseline import Baseline, PreviousModel, match_labels
from fairsoft.audit.outcome import Outcome
from fairsoft.audit.request import Attempt, Request
from fairsoft.config import Config
from fairsoft.errors import FairsoftError, InputError, UnavailableError
from fairsoft.numerics.member import Member, Problem, fit_member
from fairsoft.numerics.model import Model, combine_members
from fairsoft.sources import read_records
from fairsoft.sources.records import Records
from fairsoft.warehouse import history, publishing
from fairsoft.warehouse.database import connect
from fairsoft.warehouse.publishing import Spool

logger = logging.getLogger(__name__)

# Seconds to wait for the warehouse when the write can as well be done later.
SHORT_WAIT = 2
MOST_DAYS_AHEAD = 366


def begin(config: Config, request: Request) -> Attempt:
    audit = config.audit(request.audit)
    if request.model is not None:
        audit = audit.model_copy(update={"model": request.model})
    now = datetime.now(UTC)
    as_of = request.as_of or now.astimezone(ZoneInfo(audit.timezone)).date()
    if not request.trial and (as_of - now.date()).days > MOST_DAYS_AHEAD:
        raise InputError(
            f"{as_of} is over a year ahead, and its run would hide every night's until then. "
            "Correct the date, or make the run a trial."
        )
    return Attempt(secrets.token_hex(8), request, config, audit, as_of, now)


def read(attempt: Attempt) -> Records:
    logger.info("Reading %s as of %s", attempt.request.audit, attempt.as_of)
    records = read_records(attempt.config, attempt.request.audit, attempt.as_of)
    _warn_of_doubtful_date(attempt)
    return records


def recall(attempt: Attempt, records: Records) -> Baseline | None:
    """Make the warehouse ready, and fetch the current run of the latest earlier date.

    This comes before the fit, so that an unusable warehouse is found early, and so that results
    can be finished and kept whatever happens to the warehouse meanwhile.
    """
    config = attempt.config
    try:
        wait = min(config.lock_wait, SHORT_WAIT)
        publishing.catch_up(config.warehouse, wait=wait, keep_runs=config.keep_runs)
    except UnavailableError:
        # Someone who is reading a DuckDB file may well be gone by the time the results are ready.
        logger.info("Cannot write to %s yet", config.warehouse)
    with connect(config.warehouse, wait=config.lock_wait) as connection:
        run_id = history.latest_run_id(connection, attempt.request.audit, before=attempt.as_of)
        if run_id is None:
            return None
        stored = history.read_run(connection, run_id)
        # Without a key, row 7 is the same record as before only if nothing has changed.
        matchable = attempt.audit.key is not None or stored.run["input_hash"] == records.input_hash
        models = {}
        for model in stored.models["model"]:
            labels = None
            if matchable:
                labels = match_labels(records.keys, history.read_labels(connection, run_id, model))
            models[model] = PreviousModel.of(stored, model, labels)
    return Baseline(stored.run, models)


def prepare(attempt: Attempt, records: Records) -> Problem:
    audit = attempt.audit
    if audit.model is None or not records.feature_names:
        raise InputError(
            f"Audit {attempt.request.audit!r} needs features and a model table to fit clusters."
        )
    return Problem.of(records.features, records.attributes, audit.model, audit.min_group_size)


def fit(problem: Problem, index: int) -> Member:
    """`index` is in range(problem.settings.n_runs)."""
    logger.info("Fitting member %d of %d", index + 1, problem.settings.n_runs)
    return fit_member(problem, index)


def combine(problem: Problem, members: Sequence[Member]) -> dict[str, Model]:
    logger.info("Combining the members")
    return combine_members(problem, members)


def assess(
    attempt: Attempt,
    records: Records,
    clustering: dict[str, Model] | None,
    baseline: Baseline | None,
) -> Assessment:
    logger.info("Assessing %s records", f"{len(records.keys):,}")
    return Assessment.of(attempt, records, clustering, baseline)


def publish(attempt: Attempt, assessment: Assessment) -> Outcome:
    """Safe to call again: a run is stored once."""
    config = attempt.config
    logger.info("Writing to %s", config.warehouse)
    publishing.publish(
        config.warehouse, assessment.results, wait=config.lock_wait, keep_runs=config.keep_runs
    )
    return assessment.outcome


def record_failure(attempt: Attempt, error: BaseException) -> Outcome:
    """Store a failed attempt as far as that is possible, and never hide `error` behind another."""
    logger.debug("The run failed", exc_info=error)
    failure, config = Assessment.of_failure(attempt, error), attempt.config
    if _needs_failure_row(attempt):
        try:
            publishing.publish(
                config.warehouse,
                failure.results,
                wait=min(config.lock_wait, SHORT_WAIT),
                keep_runs=config.keep_runs,
            )
        except (FairsoftError, OSError):
            logger.debug("The failure is not in the warehouse", exc_info=True)
    return failure.outcome


def is_kept(attempt: Attempt) -> bool:
    """Whether its finished results are on disk, for a later run to publish."""
    return attempt.run_id in Spool.of(attempt.config.warehouse).run_ids()


def _warn_of_doubtful_date(attempt: Attempt) -> None:
    """A day either way is ordinary, given time zones and a job that runs at night."""
    as_of = attempt.as_of
    days_ahead = (as_of - attempt.started_at.date()).days
    if days_ahead > 1 and not attempt.request.trial:
        logger.warning("This run is dated ahead, so it stays the latest until %s.", as_of)
    if days_ahead < -1 and "$as_of" not in (attempt.audit.query or ""):
        logger.warning("The source takes no $as_of, so today's rows will stand for %s.", as_of)


def _needs_failure_row(attempt: Attempt) -> bool:
    warehouse, audit = attempt.config.warehouse, attempt.audit
    if is_kept(attempt):
        return False  # It will be stored as a completed run.
    # A new, empty file under a mistyped path would only hide the mistake from the next run.
    is_source = audit.file is None and audit.source in (None, warehouse)
    return warehouse.is_postgres or not is_source or Path(warehouse.address).exists()
