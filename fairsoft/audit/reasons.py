"""Judgements in plain words. An attribute's verdict is that of its reasons together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from fairsoft.audit.verdicts import Judgement, Verdict
from fairsoft.config import Audit
from fairsoft.models import MODELS
from fairsoft.numerics.tally import Tally
from fairsoft.text import ratio

# How many cells or groups are named before the rest are only counted.
NAMED_CELLS = 2
NAMED_GROUPS = 5


@dataclass(frozen=True)
class Reason:
    verdict: Verdict | None  # None for a note
    kind: Literal["disparity", "drift", "coverage", "convergence", "input"]
    message: str
    attribute: str | None = None


def explain(
    model: str, tally: Tally, judgements: Sequence[Judgement], audit: Audit
) -> list[Reason]:
    """The reasons that one tally gives, without any history."""
    reasons = [reason for each in judgements for reason in _by_attribute(model, each, audit)]
    if (tally.counts > 0).sum() == 1:
        message = (
            f"The {model} model gives all records one label, so that says nothing of fairness."
        )
        # A single cluster would pass any comparison of groups.
        passes_unearned = len(tally.clusters) == 1 and any(j.judged.any() for j in judgements)
        reasons.append(Reason(Verdict.WARN if passes_unearned else None, "coverage", message))
    return reasons


def unknown_notes(tally: Tally) -> Iterator[Reason]:
    for sums in tally.attributes:
        if sums.n_unknown:
            message = (
                f"Records of unknown {sums.attribute}, which are assigned but not judged by it: "
                f"{sums.n_unknown:,} of {tally.n_records:,}."
            )
            yield Reason(None, "coverage", message, sums.attribute)


def place(model: str, cluster_name: str) -> str:
    """A cluster within a sentence."""
    return f'segment "{cluster_name}"' if MODELS[model].unit == "segment" else cluster_name


def _by_attribute(model: str, judgement: Judgement, audit: Audit) -> Iterator[Reason]:
    name = judgement.attribute
    if not judgement.judged.any():
        message = (
            f"Cannot judge {name}: that takes two groups of {audit.min_group_size:,} records or "
            f"more, and it has {_unjudged(judgement) or 'no known values'}."
        )
        yield Reason(Verdict.INSUFFICIENT, "coverage", message, name)
        return
    short = judgement.cells.drop_nulls("measure")
    if short.is_empty():
        message = (
            f"By {name}, the least balance is {ratio(judgement.soft.balance)} and the least "
            f"impact ratio {ratio(judgement.soft.impact_ratio)}. Neither is under its threshold."
        )
        yield Reason(Verdict.PASS, "disparity", message, name)
    else:
        yield from _shortfalls(model, name, short)
    if not judgement.judged.all():
        message = (
            f"Too small to judge by {name}, with under {audit.min_group_size:,} records: "
            f"{_unjudged(judgement)}."
        )
        yield Reason(Verdict.WARN, "coverage", message, name)


def _shortfalls(model: str, attribute: str, cells: pl.DataFrame) -> Iterator[Reason]:
    """The worst cells of the gravest kind. The last of them also counts the others."""
    verdict = min(map(Verdict, cells["verdict"]), key=list(Verdict).index)
    named = cells.filter(verdict=verdict.value).sort("balance", "balance_high").head(NAMED_CELLS)
    messages = [_describe(model, cell) for cell in named.iter_rows(named=True)]
    if len(cells) > len(named):
        messages[-1] += (
            f" In all, {len(cells)} pairs of cluster and group by {attribute} fall short."
        )
    for message in messages:
        yield Reason(verdict, "disparity", message, attribute)


def _describe(model: str, cell: dict[str, Any]) -> str:
    measure = cell["measure"]
    by_label = measure.startswith("hard_")
    share = cell["hard_share" if by_label else "share"]
    is_proven = cell["verdict"] == Verdict.FAIL
    return (
        f'{"By label, g" if by_label else "G"}roup "{cell["group_name"]}" ({cell["attribute"]}) is '
        f"{share:.1%} of {place(model, cell['cluster_name'])} and "
        f"{cell['population_share']:.1%} of all records. Its "
        f"{measure.removeprefix('hard_').replace('_', ' ')} there is {ratio(cell[measure])} "
        f"({ratio(cell[f'{measure}_low'])} to {ratio(cell[f'{measure}_high'])}), under "
        f"{cell['threshold']:g}"
        f"{' by more than chance explains' if is_proven else ', but that could be chance'}."
    )


def _unjudged(judgement: Judgement) -> str:
    sums = judgement.sums
    groups = [
        f'"{group}" ({size:,})'
        for group, size, judged in zip(sums.groups, sums.sizes, judgement.judged, strict=True)
        if not judged
    ]
    more = f" and {len(groups) - NAMED_GROUPS} more" if len(groups) > NAMED_GROUPS else ""
    return ", ".join(groups[:NAMED_GROUPS]) + more
