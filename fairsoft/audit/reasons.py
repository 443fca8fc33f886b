"""Findings in plain words. An attribute's verdict is that of its reasons together."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import polars as pl

from fairsoft.audit.drift import Drift
from fairsoft.audit.evidence import Evidence
from fairsoft.audit.segments import Segments
from fairsoft.audit.verdicts import TOLERANCE, Verdict, figure, limits
from fairsoft.config import Audit
from fairsoft.sources.records import Records

# How many cells or groups are named before the rest are only counted.
NAMED_CELLS = 2
NAMED_GROUPS = 5


@dataclass(frozen=True)
class Reason:
    verdict: Verdict | None  # None for a note
    kind: Literal["disparity", "drift", "coverage", "convergence", "input"]
    message: str
    attribute: str | None = None


def attribute_reasons(evidence: Evidence, segments: Segments, audit: Audit) -> list[Reason]:
    name = evidence.attribute.name
    if not evidence.judged.any():
        message = (
            f"Cannot judge {name}: that takes two groups of {audit.min_group_size:,} records or "
            f"more, and it has {_unjudged(evidence) or 'no known values'}."
        )
        return [Reason(Verdict.INSUFFICIENT, "coverage", message, name)]
    reasons = list(_disparities(evidence, segments, audit))
    if not reasons:
        message = (
            f"By {name}, the least balance is {figure(evidence.soft.balance)} and the least "
            f"impact ratio {figure(evidence.soft.impact_ratio)}. Neither is under its threshold."
        )
        reasons.append(Reason(Verdict.PASS, "disparity", message, name))
    if not evidence.judged.all():
        message = (
            f"Too small to judge by {name}, with under {audit.min_group_size:,} records: "
            f"{_unjudged(evidence)}."
        )
        reasons.append(Reason(Verdict.WARN, "coverage", message, name))
    return reasons


def drift_reason(drift: Drift, allowed: float, since: date, changes: str | None) -> Reason:
    message = (
        f"Balance by {drift.attribute} was {drift.previous_balance:.3f} on {since} and has fallen "
        f"by {drift.balance_drop:.3f}, more than the {allowed:g} allowed."
    )
    if drift.moved_share is not None:
        message += f" Of the records in both runs, {drift.moved_share:.1%} moved."
    message += f" Also changed: {changes}." if changes else " Settings and versions are unchanged."
    return Reason(Verdict.WARN, "drift", message, drift.attribute)


def model_notes(name: str, segments: Segments, evidence: list[Evidence]) -> Iterator[Reason]:
    if segments.labels.min() == segments.labels.max():
        message = f"The {name} model gives all records one label, so that says nothing of fairness."
        # A single cluster would pass any comparison of groups.
        passes_unearned = segments.n_clusters == 1 and any(e.judged.any() for e in evidence)
        yield Reason(Verdict.WARN if passes_unearned else None, "coverage", message)
    if segments.fit is not None and not segments.fit.converged:
        members = segments.fit.members
        message = (
            f"{sum(not member.converged for member in members)} of the {name} model's "
            f"{len(members)} members did not converge. Its metrics are true of the stored "
            "clusters, but better clusters may exist. Raise max_iter."
        )
        yield Reason(None, "convergence", message)


def input_notes(records: Records) -> Iterator[Reason]:
    for note in records.notes:
        yield Reason(None, "input", note)
    if records.n_dropped:
        message = f"Rows left out for missing features: {records.n_dropped:,}."
        yield Reason(None, "input", message)
    for attribute in records.attributes:
        if attribute.n_unknown:
            message = (
                f"Records of unknown {attribute.name}, which are assigned but not judged by it: "
                f"{attribute.n_unknown:,} of {len(records.keys):,}."
            )
            yield Reason(None, "coverage", message, attribute.name)


def _disparities(evidence: Evidence, segments: Segments, audit: Audit) -> Iterator[Reason]:
    """The worst cells of the gravest kind. The last of them also counts the others."""
    name = evidence.attribute.name
    flagged = evidence.cells.filter(pl.col("verdict").is_in([Verdict.FAIL, Verdict.WARN]))
    if flagged.is_empty():
        return
    verdict = min(map(Verdict, flagged["verdict"]), key=list(Verdict).index)
    named = flagged.filter(verdict=verdict.value).sort("balance", "balance_high").head(NAMED_CELLS)
    messages = [_describe(cell, segments, audit) for cell in named.iter_rows(named=True)]
    if len(flagged) > len(named):
        messages[-1] += f" In all, {len(flagged)} pairs of cluster and group by {name} fall short."
    for message in messages:
        yield Reason(verdict, "disparity", message, name)


def _describe(cell: dict[str, Any], segments: Segments, audit: Audit) -> str:
    bound = "_high" if cell["verdict"] == Verdict.FAIL else ""
    measure, limit = next(
        (measure, limit)
        for measure, limit in limits(audit.thresholds).items()
        if cell[measure + bound] is not None and cell[measure + bound] < limit - TOLERANCE
    )
    by_label = measure.startswith("hard_")
    cluster = cell["cluster_name"] if segments.fit else f'segment "{cell["cluster_name"]}"'
    share = cell["hard_share" if by_label else "share"]
    return (
        f'{"By label, g" if by_label else "G"}roup "{cell["group_name"]}" ({cell["attribute"]}) is '
        f"{share:.1%} of {cluster} and {cell['population_share']:.1%} of all records. Its "
        f"{measure.removeprefix('hard_').replace('_', ' ')} there is {figure(cell[measure])} "
        f"({figure(cell[f'{measure}_low'])} to {figure(cell[f'{measure}_high'])}), under "
        f"{limit:g}{' by more than chance explains' if bound else ', but that could be chance'}."
    )


def _unjudged(evidence: Evidence) -> str:
    attribute = evidence.attribute
    groups = [
        f'"{group}" ({count:,})'
        for group, count, judged in zip(
            attribute.groups, attribute.counts, evidence.judged, strict=True
        )
        if not judged
    ]
    more = f" and {len(groups) - NAMED_GROUPS} more" if len(groups) > NAMED_GROUPS else ""
    return ", ".join(groups[:NAMED_GROUPS]) + more
