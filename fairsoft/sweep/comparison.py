"""Our sweeps of the paper's samples against its published values and its findings."""

from collections.abc import Mapping

import polars as pl

from fairsoft.sweep.grid import BLIND
from fairsoft.sweep.results import Sweep

# Other seeds reach other local optima, so the means cannot be expected to be equal.
BALANCE_TOLERANCE, ENTROPY_TOLERANCE, COST_RATIO = 0.05, 0.015, 1.10
# The tree is random here and fixed in the paper, so it is shown but not judged.
JUDGED = BLIND, "mwd"
# The findings about "a large number of clusters" are read from this many of the largest counts.
LARGEST_COUNTS = 5
COMPARED = "soft_balance", "entropy_ratio", "cost", "fairlet_cost", "fairlet_log_likelihood"


def side_by_side(sweeps: Mapping[str, Sweep], published: pl.DataFrame) -> pl.DataFrame:
    """For each dataset, point and metric: `mean`, `standard_error`, and `published` or null."""
    ours = pl.concat(
        sweep.metrics.select(pl.lit(name).alias("dataset"), pl.exclude("attribute"))
        for name, sweep in sweeps.items()
    )
    return ours.filter(pl.col("metric").is_in(COMPARED)).join(
        published,
        on=["dataset", "method", "n_clusters", "metric"],
        how="left",
        maintain_order="left",
    )


def over_clusters(rows: pl.DataFrame) -> pl.DataFrame:
    """Means over cluster counts, and whether each is `within` its tolerance, if it has one."""
    metric, ours, published = pl.col("metric"), pl.col("ours"), pl.col("published")
    within = (
        pl.when(metric == "soft_balance")
        .then((ours - published).abs() <= BALANCE_TOLERANCE)
        .when(metric == "entropy_ratio")
        .then((ours - published).abs() <= ENTROPY_TOLERANCE)
        .when(metric == "cost")
        .then(ours <= COST_RATIO * published)
    )
    return (
        rows.group_by("dataset", "method", "metric", maintain_order=True)
        .agg(ours=pl.col("mean").mean(), published=published.mean())
        .with_columns(within=pl.when(pl.col("method").is_in(JUDGED)).then(within))
    )


def findings(sweep: Sweep) -> dict[str, float]:
    """The figures behind the paper's claims, for one sample."""
    largest = sweep.points["n_clusters"].unique().top_k(LARGEST_COUNTS)
    at_largest = sweep.values.filter(pl.col("n_clusters").is_in(largest.implode()))
    fair = sweep.values.filter(pl.col("method") != BLIND)

    def mean(method: str, metric: str) -> float:
        return float(at_largest.filter(method=method, metric=metric)["value"].to_numpy().mean())

    return {
        "blind balance": mean(BLIND, "soft_balance"),
        "mwd over euclidean": mean("mwd", "cost") / mean("euclidean", "cost"),
        "mwd over tree": mean("mwd", "cost") / mean("tree", "cost"),
        "least fair balance": fair.filter(metric="soft_balance")["value"].to_numpy().min(),
        "bound": fair.filter(metric="guaranteed_balance")["value"][0],
    }
