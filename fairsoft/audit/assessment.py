"""A finished run: how it ended, and its rows for the warehouse."""

from dataclasses import dataclass
from typing import Self

from fairsoft.audit import provenance
from fairsoft.audit.baseline import Baseline
from fairsoft.audit.findings import Findings, audited_model, examine
from fairsoft.audit.outcome import Outcome
from fairsoft.audit.reasons import Reason, input_notes
from fairsoft.audit.request import Attempt
from fairsoft.audit.tables import findings_rows, rows
from fairsoft.audit.verdicts import Verdict
from fairsoft.numerics.model import Model
from fairsoft.sources.records import Records
from fairsoft.warehouse.publishing import Results

GRAVEST_FIRST = (*Verdict, None)


@dataclass(frozen=True)
class Assessment:
    outcome: Outcome
    results: Results

    @classmethod
    def of(
        cls,
        attempt: Attempt,
        records: Records,
        clustering: dict[str, Model] | None,
        baseline: Baseline | None,
    ) -> Self:
        changes = provenance.changes(baseline.run, attempt) if baseline else None
        found = examine(attempt, records, clustering, baseline, changes)
        audited = audited_model(records)
        reasons = _in_reading_order(records, found, audited)
        details = list(findings_rows(records, clustering, found, attempt.audit.min_group_size))
        run = provenance.run_row(attempt) | {
            "status": "completed",
            "verdict": found[audited].verdict.value,
            "audited_model": audited,
            "n_rows": len(records.keys),
            "n_dropped": records.n_dropped,
            "input_hash": records.input_hash,
            "previous_run_id": baseline and baseline.run["run_id"],
            "changes": changes,
        }
        reason_rows = (
            {
                "position": position,
                "model": model,
                "attribute": reason.attribute,
                "severity": str(reason.verdict or "note"),
                "kind": reason.kind,
                "message": reason.message,
            }
            for position, (model, reason) in enumerate(reasons)
        )
        own = [reason for model, reason in reasons if model == audited and reason.verdict]
        outcome = Outcome(
            attempt.run_id,
            attempt.request.audit,
            attempt.as_of,
            attempt.request.trial,
            "completed",
            found[audited].verdict,
            reasons=tuple(reason.message for reason in own),
            drift_alerts=tuple(reason.message for reason in own if reason.kind == "drift"),
            notes=tuple(reason.message for _, reason in reasons if reason.verdict is None),
        )
        parts = rows("runs", [run]), rows("reasons", reason_rows), *details
        return cls(outcome, Results(attempt.run_id, parts))

    @classmethod
    def of_failure(cls, attempt: Attempt, error: BaseException) -> Self:
        request, message = attempt.request, provenance.error_message(error)
        outcome = Outcome(
            attempt.run_id, request.audit, attempt.as_of, request.trial, "failed", error=message
        )
        run = provenance.run_row(attempt) | {"status": "failed", "error": message}
        return cls(outcome, Results(attempt.run_id, (rows("runs", [run]),)))


def _in_reading_order(
    records: Records, found: dict[str, Findings], audited: str
) -> list[tuple[str | None, Reason]]:
    """Each reason with its model: the audited one's, the notes on the input, then the others'."""

    def of(model: str) -> list[tuple[str | None, Reason]]:
        ordered = sorted(found[model].reasons, key=lambda r: GRAVEST_FIRST.index(r.verdict))
        return [(model, reason) for reason in ordered]

    others = [pair for model in found if model != audited for pair in of(model)]
    return [*of(audited), *((None, note) for note in input_notes(records)), *others]
