"""Each group in each cluster, by responsibility and by label: `cluster_metrics` and `metrics`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fairsoft.audit.intervals import Sums, balance_bounds, impact_bounds
from fairsoft.audit.segments import Segments
from fairsoft.audit.verdicts import cell_verdict
from fairsoft.config import Audit
from fairsoft.numerics import fairness
from fairsoft.numerics.blocks import Bools, Floats, sum_chunks
from fairsoft.numerics.groups import Attribute


@dataclass(frozen=True)
class Evidence:
    """How one model treats the groups of one attribute."""

    attribute: Attribute
    judged: Bools  # (groups,)
    soft: fairness.Fairness
    hard: fairness.Fairness
    cells: pl.DataFrame  # its rows of `cluster_metrics`

    def metrics(self) -> dict[str, Any]:
        """Its part of a row of `metrics`."""
        worst = self.cells.drop_nulls("balance_high").sort("balance", maintain_order=True)
        return {
            "attribute": self.attribute.name,
            "soft_balance": self.soft.balance,
            "hard_balance": self.hard.balance,
            "soft_entropy": self.soft.entropy,
            "entropy_ratio": self.soft.entropy_ratio,
            "impact_ratio": self.soft.impact_ratio,
            "hard_impact_ratio": self.hard.impact_ratio,
            "worst_cluster": worst["cluster"].first(),
            "worst_group": worst["group_name"].first(),
            "n_groups": len(self.attribute.groups),
            "n_unknown": self.attribute.n_unknown,
        }


def judged_groups(attribute: Attribute, min_group_size: int) -> Bools:
    """The groups that are large enough, provided that there are two to compare."""
    large = attribute.counts >= min_group_size
    return np.asarray(large & (large.sum() >= 2))


def gather_evidence(
    segments: Segments, attributes: Sequence[Attribute], audit: Audit, *, rounded: bool
) -> list[Evidence]:
    judged = [judged_groups(attribute, audit.min_group_size) for attribute in attributes]
    n_cells = segments.n_clusters * sum(int(groups.sum()) for groups in judged)
    # Bonferroni's correction: more cells must not mean more chances to fail by luck.
    risk = (1 - audit.thresholds.confidence) / max(n_cells, 1)
    verdict = cell_verdict(audit.thresholds, rounded=rounded)

    def weigh(attribute: Attribute, judged: Bools) -> Evidence:
        soft, hard = _sums(segments, attribute)
        by_label = _measures(hard, judged, risk)
        columns = {
            "cluster": np.arange(segments.n_clusters),
            "group_size": attribute.counts[:, None],
            "population_share": attribute.counts[:, None] / attribute.counts.sum(),
            "mass": soft.mass,
            "n_records": hard.mass.astype(np.int64),
            **_measures(soft, judged, risk),
            **{f"hard_{name}": values for name, values in by_label.items()},
        }
        cells = pl.DataFrame(
            {name: np.broadcast_to(v, soft.mass.shape).flatten() for name, v in columns.items()},
            nan_to_null=True,
        ).with_columns(
            pl.Series(
                "group_name", [g for g in attribute.groups for _ in segments.names], pl.String
            ),
            pl.Series("cluster_name", segments.names * len(attribute.groups), pl.String),
            attribute=pl.lit(attribute.name),
            verdict=verdict,
        )
        worst_soft, worst_hard = (fairness.summarise(s.mass, judged) for s in (soft, hard))
        return Evidence(attribute, judged, worst_soft, worst_hard, cells)

    return list(map(weigh, attributes, judged))


def _sums(segments: Segments, attribute: Attribute) -> tuple[Sums, Sums]:
    """By responsibility, and by label."""

    def add_up(rows: slice) -> tuple[Floats, Floats, Floats]:
        part = Attribute(attribute.name, attribute.groups, attribute.codes[rows])
        table = segments.responsibilities[rows].astype(np.float64)
        return (
            fairness.soft_mass(table, part),
            fairness.soft_mass(table**2, part),
            fairness.hard_mass(segments.labels[rows], part, segments.n_clusters),
        )

    mass, squares, counts = sum_chunks(add_up, len(segments.labels))
    return Sums(mass, squares), Sums(counts, counts)


def _measures(sums: Sums, judged: Bools, risk: float) -> dict[str, Floats]:
    """Each (groups, clusters), with NaN for what cannot be said."""
    bounds = np.full((4, *sums.mass.shape), np.nan)
    if judged.any():
        balance, impact = balance_bounds(sums, risk), impact_bounds(sums.of(judged), risk)
        bounds[:, judged] = balance.low[judged], balance.high[judged], impact.low, impact.high
    balances, impact_ratios = (
        fairness.balances(sums.mass),
        fairness.impact_ratios(sums.mass, judged),
    )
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
