"""All that an audit finds about each model of its records."""

from dataclasses import dataclass

import numpy as np

from fairsoft.audit.baseline import Baseline
from fairsoft.audit.drift import Drift, measure_drift
from fairsoft.audit.evidence import Evidence, gather_evidence
from fairsoft.audit.explanation import Profile
from fairsoft.audit.numbering import Numbering, follow_model, follow_previous
from fairsoft.audit.reasons import Reason, attribute_reasons, drift_reason, model_notes
from fairsoft.audit.request import Attempt
from fairsoft.audit.segments import Segments
from fairsoft.audit.verdicts import TOLERANCE, Verdict, overall
from fairsoft.errors import FairsoftError
from fairsoft.numerics.model import Model
from fairsoft.sources.records import Records


@dataclass(frozen=True)
class Findings:
    """About one model, with its clusters in their final order."""

    segments: Segments
    aligned_by: str | None
    profile: Profile
    evidence: list[Evidence]
    drift: list[Drift]
    reasons: list[Reason]

    @property
    def verdict(self) -> Verdict:
        return overall(reason.verdict for reason in self.reasons if reason.verdict)

    def verdict_by(self, attribute: str) -> Verdict:
        return overall(r.verdict for r in self.reasons if r.verdict and r.attribute == attribute)


def audited_model(records: Records) -> str:
    return "fair" if records.existing is None else "existing"


def examine(
    attempt: Attempt,
    records: Records,
    clustering: dict[str, Model] | None,
    baseline: Baseline | None,
    changes: str | None,
) -> dict[str, Findings]:
    """Findings for each of existing, blind and fair that the run has, in that order."""
    audit, found = attempt.audit, dict[str, Findings]()
    for name, segments in _models(records, clustering).items():
        previous = baseline.models.get(name) if baseline else None
        profile = _profile(records, segments)
        numbering = previous and follow_previous(segments, profile, records.feature_names, previous)
        numbering = numbering or _follow_last(segments, found)
        segments, profile = segments.reordered(numbering.order), profile.reordered(numbering.order)

        rounded = name == "fair" and audit.model is not None and audit.model.min_balance > 0
        evidence = gather_evidence(segments, records.attributes, audit, rounded=rounded)
        reasons = [r for each in evidence for r in attribute_reasons(each, segments, audit)]
        reasons += model_notes(name, segments, evidence)

        drift = []
        if baseline and previous:
            # The other models are there for comparison, and their ups and downs should wake nobody.
            watched = name == audited_model(records) and not attempt.request.trial
            allowed = audit.thresholds.max_balance_drop
            shares = profile.mass / len(records.keys)
            drift = measure_drift(
                segments, shares, evidence, previous, allowed if watched else None
            )
            reasons += [
                drift_reason(d, allowed, baseline.as_of, changes) for d in drift if d.is_alert
            ]
        found[name] = Findings(segments, numbering.basis, profile, evidence, drift, reasons)

    if clustering is not None:
        _check_guarantee(found["fair"], clustering["fair"].guaranteed_balance)
    return found


def _models(records: Records, clustering: dict[str, Model] | None) -> dict[str, Segments]:
    models = {}
    if records.existing is not None:
        models["existing"] = Segments.existing(records.existing)
    if clustering is not None:
        models["blind"] = Segments.fitted(clustering["blind"])
        models["fair"] = Segments.fitted(clustering["fair"])
    return models


def _profile(records: Records, segments: Segments) -> Profile:
    return Profile.of(records.features, lambda rows: segments.responsibilities[rows])


def _follow_last(segments: Segments, found: dict[str, Findings]) -> Numbering:
    """Without a history, blind follows existing and fair follows blind."""
    if not found:
        return Numbering(np.arange(segments.n_clusters), None)
    name = next(reversed(found))
    return follow_model(segments, name, found[name].segments)


def _check_guarantee(fair: Findings, guaranteed: dict[str, float]) -> None:
    for evidence in fair.evidence:
        name, balance = evidence.attribute.name, evidence.soft.balance
        if evidence.judged.any() and not balance >= guaranteed[name] - TOLERANCE:
            raise FairsoftError(
                f"The fair model's balance by {name} is {balance:.7f}, under the guaranteed "
                f"{guaranteed[name]:.7f}, so its results were not stored. This is a fault in "
                "fairsoft: please report it. Another random_state may avoid it."
            )
