"""Judgements in plain words. An attribute's verdict is that of its reasons together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from fairsoft.audit.verdicts import Judgement, Verdict, clearest_first, overall
from fairsoft.config import Audit
from fairsoft.models import MODELS
from fairsoft.numerics.tally import Tally
from fairsoft.text import TOLERANCE, counted, ratio

# How many cells get a reason of their own before the rest are only counted.
NAMED_CELLS = 2


@dataclass(frozen=True)
class Reason:
    verdict: Verdict | None  # None for a note
    kind: Literal["disparity", "drift", "data", "coverage", "convergence", "input"]
    message: str
    attribute: str | None = None


def verdict_of(reasons: Iterable[Reason]) -> Verdict:
    """That of the evidence, unless the data is in doubt.

    A doubt turns a pass into a warning, and one that is as grave as insufficient data overrules a
    warning too. A fail stands: it is proven on the records that are there.
    """
    evidence: list[Verdict] = []
    doubts: list[Verdict] = []
    for reason in reasons:
        if reason.verdict:
            (doubts if reason.kind in ("data", "input") else evidence).append(reason.verdict)
    verdict = overall(evidence)
    if verdict != Verdict.FAIL and Verdict.INSUFFICIENT in doubts:
        return Verdict.INSUFFICIENT
    return Verdict.WARN if doubts and verdict == Verdict.PASS else verdict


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
        is_single = (tally.mass > TOLERANCE * tally.mass.sum()).sum() == 1
        passes_unearned = is_single and any(each.judged.any() for each in judgements)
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


def listed(items: Sequence[str], separator: str = ", ", most: int = 5) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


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
        yield from _shortfalls(model, judgement, short)
    if not judgement.judged.all():
        message = (
            f"Too small to judge by {name}, with under {audit.min_group_size:,} records: "
            f"{_unjudged(judgement)}."
        )
        yield Reason(Verdict.WARN, "coverage", message, name)


def _shortfalls(model: str, judgement: Judgement, cells: pl.DataFrame) -> Iterator[Reason]:
    """The clearest cells of the gravest kind. The last of them also counts the others."""
    name, sums, cells = judgement.attribute, judgement.sums, clearest_first(cells)
    verdict = Verdict(cells["verdict"][0])
    named = cells.filter(verdict=verdict.value).head(NAMED_CELLS)
    known = f"the {counted(sums.sizes.sum())} of known {name}"
    population = known if sums.n_unknown else "all records"
    messages = [_describe(model, cell, population) for cell in named.iter_rows(named=True)]
    if len(cells) > len(named):
        messages[-1] += f" In all, {len(cells)} pairs of cluster and group by {name} fall short."
    for message in messages:
        yield Reason(verdict, "disparity", message, name)


def _describe(model: str, cell: dict[str, Any], population: str) -> str:
    measure = cell["measure"]
    by_label = measure.startswith("hard_")
    share = cell["hard_share" if by_label else "share"]
    is_proven = cell["verdict"] == Verdict.FAIL
    return (
        f'{"By label, g" if by_label else "G"}roup "{cell["group_name"]}" ({cell["attribute"]}) is '
        f"{share:.1%} of {place(model, cell['cluster_name'])} and "
        f"{cell['population_share']:.1%} of {population}. Its "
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
    return listed(groups)
