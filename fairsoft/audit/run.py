"""One run of an audit, from its request to its outcome.

    begin -> read -> recall -> prepare -> fit, for each member -> combine -> assess -> publish

Each step leaves no connection open. For a table of one block, it takes and returns what can be
pickled; a larger table stays at its site, and steps hand on its `Blocks`. An audit without
model settings goes from `recall` straight to `assess`, and never loads the fitting code. If a step
after `begin` raises, `record_failure` ends the attempt. Only `UnavailableError` is worth a retry.
"""

from __future__ import annotations

import logging
import operator
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from fairsoft.audit import provenance, standing
from fairsoft.audit.findings import Findings, audited_model, examine
from fairsoft.audit.history import Past, read_past
from fairsoft.audit.reasons import Reason, unknown_notes
from fairsoft.audit.tables import findings_rows, records_rows, rows
from fairsoft.audit.verdicts import Verdict, lineups_of
from fairsoft.config import Audit, Config
from fairsoft.errors import COULD_NOT_RUN, ClusterError, FairsoftError, InputError, UnavailableError
from fairsoft.scratch import Machine
from fairsoft.settings import Settings
from fairsoft.sources import read_extract, read_records, read_tally
from fairsoft.sources.extract import Extract
from fairsoft.sources.records import Census, Records
from fairsoft.warehouse import publishing
from fairsoft.warehouse.publishing import Results, Spool

if TYPE_CHECKING:
    from fairsoft.numerics.member import Member
    from fairsoft.numerics.model import Model
    from fairsoft.numerics.problem import Problem

logger = logging.getLogger(__name__)

Source = TypeVar("Source")

# Seconds to wait for the warehouse when the write can as well be done later.
SHORT_WAIT = 2
MOST_DAYS_AHEAD = 366
EXIT_STATUS = {Verdict.PASS: 0, Verdict.WARN: 0, Verdict.FAIL: 1, Verdict.INSUFFICIENT: 3}
WORST_STATUS_FIRST = (2, 1, 3, 0)


@dataclass(frozen=True)
class Request:
    audit: str
    as_of: date | None = None  # None is today in the audit's time zone
    trial: bool = False  # stored, but in no latest view, trend or drift baseline
    model: Settings | None = None  # in place of the audit's own
    flow_run_id: str | None = None


@dataclass(frozen=True)
class Outcome:
    run_id: str
    audit: str
    as_of: date
    trial: bool
    status: Literal["completed", "failed"]
    verdict: Verdict | None = None  # None if the run failed
    reasons: tuple[str, ...] = ()  # for the verdict, the gravest first, alerts included
    drift_alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # worth knowing, but without bearing on the verdict
    error: str | None = None  # in a completed run, why the fits for comparison are missing
    data_alerts: tuple[str, ...] = ()  # doubts that the data is whole
    is_new: bool | None = None  # whether the night before had another verdict, or there is none
    verdict_since: date | None = None
    standing: tuple[str, ...] = ()  # new or old, in words, and what else qualifies the verdict

    @property
    def exit_status(self) -> int:
        return COULD_NOT_RUN if self.verdict is None else EXIT_STATUS[self.verdict]


@dataclass(frozen=True)
class Attempt:
    """A request with everything settled. It holds the config's secrets, so it is never stored."""

    run_id: str
    request: Request
    config: Config
    audit: Audit  # with the request's model settings
    as_of: date
    started_at: datetime

    def row(self) -> dict[str, Any]:
        """The columns that `runs`, `sweeps` and `scorecards` share."""
        return provenance.made_with(self.audit) | {
            "audit": self.request.audit,
            "as_of": self.as_of,
            "started_at": self.started_at,
            "finished_at": datetime.now(UTC),
            "flow_run_id": self.request.flow_run_id,
        }

    def outcome(self, status: Literal["completed", "failed"], **fields: Any) -> Outcome:
        request = self.request
        return Outcome(self.run_id, request.audit, self.as_of, request.trial, status, **fields)


@dataclass(frozen=True)
class Assessment:
    """A finished run: how it ended, and its rows for the warehouse."""

    outcome: Outcome
    results: Results


def run_audit(config: Config, request: Request) -> Outcome:
    """An audit that cannot run gives a failed outcome. Only a bad name or date raises."""
    attempt = begin(config, request)
    try:
        return publish(attempt, work(attempt))
    except Exception as error:
        return record_failure(attempt, error)
    except KeyboardInterrupt as error:
        record_failure(attempt, error)
        raise


def work(
    attempt: Attempt,
    call: Callable[..., Any] = operator.call,
    fit_elsewhere: Callable[[Problem], Sequence[Member]] | None = None,
    site: Machine | None = None,
) -> Assessment:
    """Every step between `begin` and `publish`. The flow gives a `call` that makes each a task.

    With Dask, a table of many blocks is kept at the `site`, and one of one is `fit_elsewhere`.
    """
    try:
        return _work(attempt, call, fit_elsewhere, site, None)
    except ClusterError as error:
        if attempt.audit.existing is None:
            raise
        return _work(attempt, call, None, None, provenance.error_message(error))


def _work(
    attempt: Attempt,
    call: Callable[..., Any],
    fit_elsewhere: Callable[[Problem], Sequence[Member]] | None,
    site: Machine | None,
    fit_error: str | None,
) -> Assessment:
    # A function of its own, so that the problem and the members are freed when it returns.
    def cluster(records: Extract) -> Any:
        problem = call(prepare, attempt, records)
        if fit_elsewhere and records.n_blocks == 1:
            members = fit_elsewhere(problem)
        else:
            # One at a time: a member uses every core, so more would only take more memory.
            members = [call(fit, problem, index) for index in range(problem.settings.n_runs)]
        return call(combine, problem, members)

    source = call(count, attempt) if attempt.audit.is_counted else call(read, attempt, site)
    past = call(recall, attempt, source)
    shadow = None
    if attempt.audit.scorecard:
        try:
            shadow = call(apply_scorecard, attempt, source)
        except Exception as error:
            # It is only watched, so the user's verdict does not go with it.
            logger.debug("The scorecard failed", exc_info=error)
            note = f"The scorecard could not be judged. {provenance.error_message(error)}"
            source = replace(source, notes=(*source.notes, note))
    if attempt.audit.model and not fit_error:
        try:
            fits = cluster(source)
            return cast(Assessment, call(assess, attempt, source, fits, past, None, shadow))
        except Exception as error:
            if attempt.audit.existing is None:
                raise
            # The fits are only there for comparison, so the user's verdict does not go with them.
            logger.debug("The fit failed", exc_info=error)
            fit_error = provenance.error_message(error)
    return cast(Assessment, call(assess, attempt, source, {}, past, fit_error, shadow))


def worst_exit_status(outcomes: Iterable[Outcome]) -> int:
    return min((outcome.exit_status for outcome in outcomes), key=WORST_STATUS_FIRST.index)


def begin(config: Config, request: Request) -> Attempt:
    audit = config.audit(request.audit)
    if request.model is not None:
        audit = audit.model_copy(update={"model": request.model})
    now = datetime.now(UTC)
    as_of = request.as_of or audit.date_at(now)
    if not request.trial and (as_of - now.date()).days > MOST_DAYS_AHEAD:
        raise InputError(
            f"{as_of} is over a year ahead. Correct the date, or make the run a trial."
        )
    return Attempt(secrets.token_hex(8), request, config, audit, as_of, now)


def read(attempt: Attempt, site: Machine | None = None) -> Extract:
    return _read(attempt, "Reading", partial(read_extract, site=site))


def read_whole(attempt: Attempt) -> Records:
    """For what cannot work in blocks."""
    return _read(attempt, "Reading", read_records)


def count(attempt: Attempt) -> Census:
    """In place of `read`, when the source can make the tally itself."""
    return _read(attempt, "Counting", read_tally)


def _read(attempt: Attempt, doing: str, reader: Callable[[Config, str, date], Source]) -> Source:
    logger.info("%s %s as of %s", doing, attempt.request.audit, attempt.as_of)
    source = reader(attempt.config, attempt.request.audit, attempt.as_of)
    _warn_of_doubtful_date(attempt)
    return source


def recall(attempt: Attempt, source: Extract | Census) -> Past:
    """Make the warehouse ready, and fetch what tonight is compared with.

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
    records = source if isinstance(source, Extract) else None
    # Without a key, row 7 is the same record as before only if nothing has changed.
    required_hash = source.input_hash if attempt.audit.key is None else None
    return read_past(config, attempt.row(), audited_model(attempt.audit), records, required_hash)


def apply_scorecard(attempt: Attempt, source: Extract | Census) -> Extract | Census:
    from fairsoft.scorecard.shadow import shadowed

    logger.info("Applying the scorecard %s", attempt.audit.scorecard)
    return shadowed(attempt.config, attempt.request.audit, attempt.as_of, source)


def prepare(attempt: Attempt, records: Extract) -> Problem:
    return problem_of(records, attempt.audit)


def problem_of(records: Extract, audit: Audit) -> Problem:
    from fairsoft.numerics.problem import Observations, Problem

    if audit.model is None or not records.feature_names:
        raise InputError("The audit needs features and a model table to fit clusters.")
    complete, judged = records.complete, None
    # With any of these, size alone does not decide.
    if audit.strata or audit.estimated or audit.reference or audit.weight:
        judged = [each.judged for each in lineups_of(complete.census().tally, audit)]
    table = complete.blocks.map(
        lambda own: Observations(own.feature_table, own.attributes, own.weights, own.counts)
    )
    return Problem.of(table, audit.model, audit.min_group_size, judged)


def fit(problem: Problem, index: int) -> Member:
    """`index` is in range(problem.settings.n_runs)."""
    from fairsoft.numerics.member import fit_member

    logger.info("Fitting member %d of %d", index + 1, problem.settings.n_runs)
    return fit_member(problem, index)


def combine(problem: Problem, members: Sequence[Member]) -> dict[str, Model]:
    from fairsoft.numerics.model import combine_members

    logger.info("Combining the members")
    return combine_members(problem, members)


def assess(
    attempt: Attempt,
    source: Extract | Census,
    fits: dict[str, Model],
    past: Past,
    fit_error: str | None = None,
    shadow: Extract | Census | None = None,
) -> Assessment:
    audit, audited = attempt.audit, audited_model(attempt.audit)
    logger.info("Judging %s", attempt.request.audit)
    trial, baseline = attempt.request.trial, past.baseline
    found = examine(audit, attempt.as_of, source, fits, past, trial=trial, shadow=shadow)
    verdict, reasons = found[audited].verdict, _in_reading_order(source, found, audited, fit_error)
    details = list(findings_rows(audit, source, found))
    run = attempt.row() | {
        "is_trial": trial,
        "status": "completed",
        "verdict": verdict.value,
        "audited_model": audited,
        "n_rows": found[audited].tally.n_records,
        "n_dropped": source.n_dropped,
        "input_hash": source.input_hash,
        "previous_run_id": baseline and baseline.run["run_id"],
        "changes": past.changes,
        "error": fit_error,
        "scorecard": audit.scorecard if shadow else None,
    }
    reason_rows = (
        reason.row() | {"position": position, "model": model}
        for position, (model, reason) in enumerate(reasons)
    )
    own = [reason for model, reason in reasons if model == audited and reason.verdict]
    nights = baseline.nights if baseline else None
    since = standing.verdict_since(run, nights)
    cells = found[audited].cells.join(found[audited].clusters["cluster", "lineage"], on="cluster")
    blind = [each.soft.balance for each in found["blind"].judgements] if fits else []
    outcome = attempt.outcome(
        "completed",
        verdict=verdict,
        reasons=tuple(reason.message for reason in own),
        drift_alerts=tuple(reason.message for reason in own if reason.kind == "drift"),
        notes=tuple(reason.message for _, reason in reasons if reason.verdict is None),
        error=fit_error,
        data_alerts=tuple(reason.message for reason in own if reason.kind == "data"),
        is_new=since == attempt.as_of,
        verdict_since=since,
        standing=tuple(standing.describe(run, cells, nights, blind)),
    )
    parts = rows("runs", [run]), rows("reasons", reason_rows), *details
    records = tuple(records_rows(found)) if audit.store_records else ()
    return Assessment(outcome, Results(attempt.run_id, parts, records))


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
    config, message = attempt.config, provenance.error_message(error)
    if _needs_failure_row(attempt):
        run = attempt.row() | {
            "is_trial": attempt.request.trial,
            "status": "failed",
            "error": message,
        }
        try:
            publishing.publish(
                config.warehouse,
                Results(attempt.run_id, (rows("runs", [run]),)),
                wait=min(config.lock_wait, SHORT_WAIT),
                keep_runs=config.keep_runs,
            )
        except (FairsoftError, OSError):
            logger.debug("The failure is not in the warehouse", exc_info=True)
    return attempt.outcome("failed", error=message)


def is_kept(attempt: Attempt) -> bool:
    """Whether its finished results are on disk, for a later run to publish."""
    return attempt.run_id in Spool.of(attempt.config.warehouse).run_ids()


def _in_reading_order(
    source: Extract | Census, found: dict[str, Findings], audited: str, fit_error: str | None
) -> list[tuple[str | None, Reason]]:
    """Each reason with its model: the audited one's, the notes on the input, then the others'."""

    def of(model: str) -> list[tuple[str | None, Reason]]:
        own = found[model]
        ordered = sorted(own.reasons, key=lambda each: (each.verdict != own.verdict, each.rank))
        return [(model, reason) for reason in ordered]

    messages = list(source.notes)
    if source.n_dropped:
        but = ", though the existing segmentation is judged on all" if audited == "existing" else ""
        messages.append(f"Rows left out of fits for missing features{but}: {source.n_dropped:,}.")
    if fit_error:
        messages.append(f"No clusterings could be fitted for comparison. {fit_error}")
    notes = [Reason(None, "input", message) for message in messages]
    notes += unknown_notes(found[audited].tally)
    others = [pair for model in found if model != audited for pair in of(model)]
    return [*of(audited), *((None, note) for note in notes), *others]


def _warn_of_doubtful_date(attempt: Attempt) -> None:
    """A day either way is ordinary, given time zones and a job that runs at night."""
    as_of = attempt.as_of
    days_ahead = (as_of - attempt.started_at.date()).days
    if days_ahead > 1 and not attempt.request.trial:
        logger.warning("This run is dated ahead, to %s.", as_of)
    if days_ahead < -1 and "$as_of" not in (attempt.audit.query or ""):
        logger.warning("The source takes no $as_of, so today's rows will stand for %s.", as_of)


def _needs_failure_row(attempt: Attempt) -> bool:
    warehouse, audit = attempt.config.warehouse, attempt.audit
    if is_kept(attempt):
        return False  # It will be stored as a completed run.
    # A new, empty file under a mistyped path would only hide the mistake from the next run.
    is_source = audit.file is None and audit.source in (None, warehouse)
    return not (is_source and warehouse.is_missing)
