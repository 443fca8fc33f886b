"""All that a run finds about each of its models: tally, number, judge, and compare with history."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from fairsoft.audit import history
from fairsoft.audit.history import Baseline, Drift
from fairsoft.audit.reasons import Reason, explain
from fairsoft.audit.verdicts import Judgement, Verdict, judge, overall
from fairsoft.config import Audit
from fairsoft.errors import FairsoftError
from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.segmentation import Segmentation, crosstab
from fairsoft.numerics.tally import Tally
from fairsoft.sources.records import Census, Records
from fairsoft.text import TOLERANCE

if TYPE_CHECKING:
    from fairsoft.numerics.model import Model


@dataclass(frozen=True)
class Findings:
    """About one model. Its verdict rests on the tally alone."""

    tally: Tally
    segmentation: Segmentation | None = None  # None if the source did the counting
    fit: Model | None = None  # None unless the run fitted it
    aligned_by: str | None = None
    judgements: list[Judgement] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    @property
    def labels(self) -> Ints | None:
        return None if self.segmentation is None else self.segmentation.labels

    @property
    def verdict(self) -> Verdict:
        return overall(reason.verdict for reason in self.reasons if reason.verdict)

    def verdict_by(self, attribute: str) -> Verdict:
        return overall(r.verdict for r in self.reasons if r.verdict and r.attribute == attribute)

    def renumbered(self, order: Ints, aligned_by: str) -> Self:
        """The old cluster `order[k]` as cluster k. A user's segment takes its name along."""
        tally = self.tally.reordered(order)
        if self.fit is None:
            segmentation = self.segmentation and self.segmentation.reordered(order)
            return type(self)(tally, segmentation, None, aligned_by)
        fit = self.fit.reordered(order)
        tally = replace(tally, clusters=self.tally.clusters)
        return type(self)(tally, fit.segmentation, fit, aligned_by)


def audited_model(audit: Audit) -> str:
    return "fair" if audit.existing is None else "existing"


def examine(
    audit: Audit,
    source: Records | Census,
    fits: dict[str, Model],
    baseline: Baseline | None,
    changes: str | None,
    *,
    trial: bool,
) -> dict[str, Findings]:
    """Findings for each model that the run has, in the order of `MODELS`."""
    found: dict[str, Findings] = {}
    for name, findings in _tallied(source, fits):
        previous = baseline.models.get(name) if baseline else None
        findings = _numbered(findings, previous, found, source.feature_names)
        rounded = name == "fair" and audit.model is not None and audit.model.min_balance > 0
        judgements = judge(findings.tally, audit, rounded=rounded)
        reasons = explain(name, findings.tally, judgements, audit)
        if findings.fit is not None:
            _check_guarantee(findings.fit, judgements)
            reasons += _convergence(name, findings.fit)

        drift = []
        if baseline and previous:
            # The other models are there for comparison, and their ups and downs should wake nobody.
            watched = name == audited_model(audit) and not trial
            allowed = audit.thresholds.max_balance_drop
            drift = history.measure_drift(
                previous, findings.tally, findings.labels, judgements, allowed if watched else None
            )
            since = baseline.run["as_of"]
            reasons += [
                history.drift_reason(each, allowed, since, changes)
                for each in drift
                if each.is_alert
            ]
        found[name] = replace(findings, judgements=judgements, drift=drift, reasons=reasons)
    return found


def _tallied(source: Records | Census, fits: dict[str, Model]) -> Iterator[tuple[str, Findings]]:
    if isinstance(source, Census):
        yield "existing", Findings(source.tally)
        return

    def of(segmentation: Segmentation, fit: Model | None = None) -> Findings:
        tally = Tally.of(segmentation, source.attributes, source.features)
        return Findings(tally, segmentation, fit)

    if source.existing is not None:
        yield "existing", of(source.existing)
    for name, fit in fits.items():
        yield name, of(fit.segmentation, fit)


def _numbered(
    findings: Findings,
    previous: history.Previous | None,
    found: dict[str, Findings],
    feature_names: tuple[str, ...],
) -> Findings:
    """Like the previous run. Without one, blind follows existing and fair follows blind."""
    tally, labels = findings.tally, findings.labels
    by_name = findings.fit is None
    if previous and (
        match := history.follow_previous(previous, tally, labels, feature_names, by_name=by_name)
    ):
        return findings.renumbered(*match)
    if by_name or not found:
        return findings
    name, last = next(reversed(found.items()))
    return findings.renumbered(history.matching_order(overlap(last, findings)), name)


def overlap(first: Findings, second: Findings) -> Floats:
    """The records under each pair of two models' labels."""
    assert first.labels is not None and second.labels is not None
    shape = len(first.tally.clusters), len(second.tally.clusters)
    return crosstab(first.labels, second.labels, shape)


def _convergence(name: str, fit: Model) -> Iterator[Reason]:
    if not fit.converged:
        message = (
            f"{sum(not member.converged for member in fit.members)} of the {name} model's "
            f"{len(fit.members)} members did not converge. Its metrics are true of the stored "
            "clusters, but better clusters may exist. Raise max_iter."
        )
        yield Reason(None, "convergence", message)


def _check_guarantee(fit: Model, judgements: list[Judgement]) -> None:
    for judgement in judgements:
        name, balance = judgement.attribute, judgement.soft.balance
        guaranteed = fit.guaranteed_balance.get(name, 0)
        if judgement.judged.any() and not balance >= guaranteed - TOLERANCE:
            raise FairsoftError(
                f"The fair model's balance by {name} is {balance:.7f}, under the guaranteed "
                f"{guaranteed:.7f}, so its results were not stored. This is a fault in "
                "fairsoft: please report it. Another random_state may avoid it."
            )
