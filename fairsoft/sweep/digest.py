"""A sweep in words and figures, as the terminal and the page both show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from fairsoft.sweep.grid import BLIND, Point, method_label
from fairsoft.sweep.results import Sweep
from fairsoft.text import MISSING, counted

COLUMNS = "clusters", "balance", "by label", "entropy ratio", "cost", "distance", "BIC", "stability"


@dataclass(frozen=True)
class MethodTable:
    title: str
    rows: list[tuple[str, ...]]  # under COLUMNS
    advice: str


def headline(sweep: Sweep) -> str:
    header = sweep.header
    return (
        f"{header['audit']}, {header['as_of']}: {counted(header['n_rows'], 'record')}, "
        f"{counted(header['n_seeds'], 'seed')}"
    )


def method_tables(sweep: Sweep) -> Iterator[MethodTable]:
    blind = sweep.worst.filter(method=BLIND, metric="squared_distance")
    blind_distances = dict(blind.select("n_clusters", "mean").iter_rows())
    for (method, min_balance), rows in sweep.worst.group_by(
        "method", "min_balance", maintain_order=True
    ):
        cells = [
            _row(n_clusters, metrics, None if method == BLIND else blind_distances.get(n_clusters))
            for (n_clusters,), metrics in rows.group_by("n_clusters", maintain_order=True)
        ]
        yield MethodTable(method_label(method, min_balance), cells, " ".join(_advice(rows)))


def key(sweep: Sweep) -> str:
    return (
        "Means over seeds ± standard error. Balance (soft, and by label) and entropy ratio are the "
        f"lowest over {', '.join(sweep.attributes)}. Distance is the mean squared distance to the "
        "cluster means, with its change from blind. Stability is 1 when all seeds agree."
    )


def warnings(sweep: Sweep) -> Iterator[str]:
    for n_clusters, method, min_balance, n_unconverged, error in sweep.points.iter_rows():
        point = Point(n_clusters, method, min_balance)
        if error:
            yield f"Not fitted: {point}. {error}"
        elif n_unconverged:
            yield f"Not converged: {point}, from {counted(n_unconverged, 'seed')}."


def _row(n_clusters: int, metrics: pl.DataFrame, blind_distance: float | None) -> tuple[str, ...]:
    found = metrics.rows_by_key("metric", named=True, unique=True)
    distance = found["squared_distance"]["mean"]
    change = f" ({distance / blind_distance - 1:+z.0%})" if blind_distance else ""
    return (
        str(n_clusters),
        _with_error(found["soft_balance"], ".2f"),
        f"{found['hard_balance']['mean']:.2f}",
        f"{found['entropy_ratio']['mean']:.3f}",
        f"{found['cost']['mean']:,.0f}",
        f"{distance:#.3g}{change}",
        _with_error(found["bic"], ",.0f"),
        _with_error(found["stability"], ".2f") if "stability" in found else MISSING,
    )


def _with_error(row: dict[str, Any], form: str) -> str:
    error = row["standard_error"]
    return f"{row['mean']:{form}}" + ("" if error is None else f" ±{error:{form}}")


def _bic_advice(bic: pl.DataFrame) -> Iterator[str]:
    best = bic.sort("mean", "n_clusters").row(0, named=True)
    is_last = best["n_clusters"] == bic["n_clusters"].max()
    yield f"BIC is lowest at {counted(best['n_clusters'], 'cluster')}" + (
        ", the most that were fitted." if is_last else "."
    )
    near = bic.filter(pl.col("mean") <= best["mean"] + (best["standard_error"] or 0))
    if (fewest := min(near["n_clusters"])) < best["n_clusters"]:
        yield f"At {fewest} it is within one standard error of that."


def _advice(rows: pl.DataFrame) -> Iterator[str]:
    if rows["n_clusters"].n_unique() < 2:
        return
    # A mixture of fairlets' centres is not meant to fit the records, on which BIC is measured.
    if rows.filter(metric="fairlet_log_likelihood").is_empty():
        yield from _bic_advice(rows.filter(metric="bic"))
    stability = rows.filter(pl.col("n_clusters") > 1, metric="stability")
    for steadiest in stability.sort("mean", "n_clusters", descending=True).head(1).to_dicts():
        yield f"Seeds agree most at {steadiest['n_clusters']} clusters."
