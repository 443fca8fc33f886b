"""Groups in clusters: laid out as heat maps, and ranked."""

import math
from dataclasses import dataclass

import polars as pl

from fairsoft.audit.standing import shortfalls
from fairsoft.audit.verdicts import Verdict
from fairsoft.report.reading import Report, Row
from fairsoft.text import TOLERANCE

# More columns than this do not fit on paper, so further groups get another table.
MOST_COLUMNS = 10
# A cell gets one shade darker for each of these that its balance is under.
SHADE_STEPS = (0.9, 0.8, 0.6, 0.4)


@dataclass(frozen=True)
class HeatMap:
    metrics: Row  # the row of `metrics` for its model and attribute
    tables: list[list[list[Row]]]  # each has a row for each cluster, with a cell for each group


def heat_maps(report: Report, model: str) -> list[HeatMap]:
    cells, metrics = _cells(report, model), report.stored.metrics.filter(model=model)
    return [
        HeatMap(metrics.filter(attribute=name).row(0, named=True), _tables(cells, name))
        for name in report.attributes
    ]


def worst_cells(report: Report, model: str) -> list[Row]:
    """The judged cells, the clearest shortfall first, or without one the least balanced.

    The audited model's shortfalls say `since` when they have stood.
    """
    cells = _cells(report, model)
    nights = report.nights if model == report.audited_model else None
    short = shortfalls(cells, report.stored.run["as_of"], nights)
    passing = cells.filter(verdict=Verdict.PASS.value).sort("balance", maintain_order=True)
    return short.to_dicts() + passing.to_dicts()


def _cells(report: Report, model: str) -> pl.DataFrame:
    """Rows of `cluster_metrics`, with each one's shade."""
    shade = pl.sum_horizontal(pl.col("balance") < step - TOLERANCE for step in SHADE_STEPS)
    return report.cells.filter(model=model).with_columns(shade=shade)


def _tables(cells: pl.DataFrame, attribute: str) -> list[list[list[Row]]]:
    rows = [
        cluster.to_dicts() for cluster in cells.filter(attribute=attribute).partition_by("cluster")
    ]
    if not rows:
        return []
    n_groups = len(rows[0])
    width = math.ceil(n_groups / math.ceil(n_groups / MOST_COLUMNS))
    return [[row[start : start + width] for row in rows] for start in range(0, n_groups, width)]
