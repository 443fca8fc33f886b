"""The judge: from a tally and an audit's thresholds to a verdict on each group in each cluster.

Each such cell is stored with the measure and the threshold that decided it. The reasons, the
terminal and the page only display that, so they cannot disagree.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import polars as pl

from fairsoft.config import Audit, Thresholds
from fairsoft.numerics import fairness
from fairsoft.numerics.blocks import Bools, Floats
from fairsoft.numerics.groups import UNKNOWN, judged_groups
from fairsoft.numerics.intervals import Sums, balance_bounds, effective_sizes, impact_bounds
from fairsoft.numerics.tally import GroupSums, Tally
from fairsoft.text import TOLERANCE

# The columns that identify a cell among those of one model.
CELL = ["attribute", "cluster_name", "group_name"]


class Verdict(StrEnum):
    """The gravest comes first."""

    FAIL = "fail"
    WARN = "warn"
    INSUFFICIENT = "insufficient data"
    PASS = "pass"


@dataclass(frozen=True)
class Judgement:
    """How one model treats the groups of one attribute."""

    sums: GroupSums
    judged: Bools  # (groups,)
    soft: fairness.Fairness  # the worst case by responsibility
    hard: fairness.Fairness  # and by label
    cells: pl.DataFrame  # its rows of `cluster_metrics`

    @property
    def attribute(self) -> str:
        return self.sums.attribute


def judge(tally: Tally, audit: Audit, *, rounded: bool = False) -> list[Judgement]:
    """One judgement for each attribute. `decide` explains `rounded`."""
    judged = [judged_groups(sums.sizes, audit.min_group_size) for sums in tally.attributes]
    n_cells = len(tally.clusters) * sum(int(groups.sum()) for groups in judged)
    # Bonferroni's correction: more cells must not mean more chances to fail by luck.
    risk = (1 - audit.thresholds.confidence) / max(n_cells, 1)

    def weigh(sums: GroupSums, judged: Bools) -> Judgement:
        soft = Sums(sums.mass[:UNKNOWN], sums.squares[:UNKNOWN])
        hard = Sums(sums.counts[:UNKNOWN], sums.counts[:UNKNOWN])
        by_label = _measures(hard, judged, risk)
        columns = {
            "cluster": np.arange(len(tally.clusters)),
            "group_size": sums.sizes[:, None],
            "population_share": sums.sizes[:, None] / sums.sizes.sum(),
            "mass": soft.mass,
            "rate": soft.mass / soft.sizes,
            "effective_size": effective_sizes(soft, soft),
            "n_records": hard.mass.astype(np.int64),
            **_measures(soft, judged, risk),
            **{f"hard_{name}": values for name, values in by_label.items()},
        }
        cells = pl.DataFrame(
            {name: np.broadcast_to(v, soft.mass.shape).flatten() for name, v in columns.items()},
            nan_to_null=True,
        ).with_columns(
            pl.Series("group_name", [g for g in sums.groups for _ in tally.clusters], pl.String),
            pl.Series("cluster_name", tally.clusters * len(sums.groups), pl.String),
            attribute=pl.lit(sums.attribute),
        )
        worst_soft, worst_hard = (fairness.summarise(each.mass, judged) for each in (soft, hard))
        cells = cells.with_columns(_comparator(""), _comparator("hard_"))
        cells = decide(cells, audit.thresholds, rounded=rounded)
        return Judgement(sums, judged, worst_soft, worst_hard, cells)

    return list(map(weigh, tally.attributes, judged))


def decide(cells: pl.DataFrame, thresholds: Thresholds, *, rounded: bool = False) -> pl.DataFrame:
    """Add each cell's `verdict` and, if it falls short, the deciding `measure` and `threshold`.

    A cell fails if an upper bound is under its threshold, and warns if only an estimate is.
    Labels that were `rounded` from balanced responsibilities are a record off here and there,
    which is much in a small cell. They can fail, but their estimates alone raise no warning.
    """
    soft = {"balance": thresholds.min_balance, "impact_ratio": thresholds.min_impact_ratio}
    limits = soft | {f"hard_{measure}": limit for measure, limit in soft.items()}

    def first_under(measures: Iterable[str], bound: str) -> pl.Expr:
        return pl.coalesce(
            pl.when(pl.col(measure + bound) < limits[measure] - TOLERANCE).then(pl.lit(measure))
            for measure in measures
        )

    is_judged = pl.col("balance_high").is_not_null()
    proven, suspected = first_under(limits, "_high"), first_under(soft if rounded else limits, "")
    measure = pl.when(is_judged).then(pl.coalesce(proven, suspected))
    return cells.with_columns(
        verdict=pl.when(~is_judged)
        .then(pl.lit(Verdict.INSUFFICIENT.value))
        .when(proven.is_not_null())
        .then(pl.lit(Verdict.FAIL.value))
        .when(suspected.is_not_null())
        .then(pl.lit(Verdict.WARN.value))
        .otherwise(pl.lit(Verdict.PASS.value)),
        measure=measure,
        threshold=measure.replace_strict(limits, default=None, return_dtype=pl.Float64),
    )


def clearest_first(cells: pl.DataFrame) -> pl.DataFrame:
    """By verdict, and then by the most that a cell's ratios may be.

    A tiny cell can be far off by chance, so its estimate alone does not bring it to the front.
    """
    most = pl.min_horizontal(pl.col("^.*_high$")).round(6)
    gravity = pl.col("verdict").cast(pl.Enum(Verdict))
    return cells.sort(gravity, most, pl.col("balance").round(6), maintain_order=True)


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict of a whole. If only some of its parts could be judged, that is a warning."""
    found = set(verdicts)
    if Verdict.FAIL in found:
        return Verdict.FAIL
    return found.pop() if len(found) == 1 else Verdict.WARN


def _measures(sums: Sums, judged: Bools, risk: float) -> dict[str, Floats]:
    """Each (groups, clusters), with NaN for what cannot be said."""
    bounds = np.full((4, *sums.mass.shape), np.nan)
    if judged.any():
        balance, impact = balance_bounds(sums, risk), impact_bounds(sums.of(judged), risk)
        bounds[:, judged] = balance.low[judged], balance.high[judged], impact.low, impact.high
    balances = fairness.balances(sums.mass)
    impact_ratios = fairness.impact_ratios(sums.mass, judged)
    bounds[:2, np.isnan(balances)] = np.nan
    bounds[2:, np.isnan(impact_ratios)] = np.nan
    return {
        "share": fairness.shares(sums.mass),
        "balance": balances,
        "balance_low": bounds[0],
        "balance_high": bounds[1],
        "impact_ratio": impact_ratios,
        "impact_ratio_low": bounds[2],
        "impact_ratio_high": bounds[3],
    }


def _comparator(prefix: str) -> pl.Expr:
    """The judged group with the highest rate in the cell's cluster."""
    ratio = pl.col(f"{prefix}impact_ratio")
    is_highest = (ratio == 1) & pl.col(f"{prefix}impact_ratio_high").is_not_null()
    highest = pl.col("group_name").filter(is_highest).first().over("cluster")
    return highest.alias(f"{prefix}compared_with")
