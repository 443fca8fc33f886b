"""A sweep as one HTML page, in the report's style.

Its charts avoid pyplot and rcParams, which all threads share.
"""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from jinja2 import ChoiceLoader, PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fairsoft.report.charts import MUTED, RULE
from fairsoft.report.page import TEMPLATES
from fairsoft.sweep import digest
from fairsoft.sweep.grid import method_label
from fairsoft.sweep.results import Sweep

# Okabe and Ito's colours, and a marker each, so that colour is never the only signal.
STYLES: dict[str, dict[str, Any]] = {
    "blind": {"color": "#5a6673", "marker": "s"},
    "mwd": {"color": "#009e73", "marker": "D"},
    "euclidean": {"color": "#e69f00", "marker": "^"},
    "tree": {"color": "#cc79a7", "marker": "v"},
    "none": {"color": "#0072b2", "marker": "o"},
}
DASHES = "-", "--", ":", "-.", (0, (8, 2)), (0, (6, 1, 1, 1, 1, 1))
TITLES = {
    "soft_balance": "Soft balance",
    "hard_balance": "Balance by label",
    "entropy_ratio": "Entropy ratio",
    "bic": "BIC",
    "stability": "Stability",
    "uncertainty": "Mean uncertainty (nats)",
    "cost": "Cost",
    "squared_distance": "Mean squared distance",
    "log_likelihood": "Mean log-likelihood",
    "fairlet_cost": "Fairlet cost",
    "fairlet_log_likelihood": "Fairlet log-likelihood",
}
FAIRNESS = "soft_balance", "hard_balance", "entropy_ratio"
SHARES = "soft_balance", "hard_balance", "stability"
PANEL_INCHES = 3.5, 2.7
PANELS_IN_A_ROW = 3
LOADER = ChoiceLoader([PackageLoader("fairsoft.sweep", "."), PackageLoader("fairsoft.report")])


def sweep_page(sweep: Sweep) -> str:
    template = TEMPLATES.overlay(loader=LOADER).get_template("sweep.html.jinja")
    return template.render(
        sweep=sweep.header,
        fairness={name: _data_uri(fairness_chart(sweep, name)) for name in sweep.attributes},
        fit=_data_uri(fit_chart(sweep)),
        price=_data_uri(price_chart(sweep)),
        columns=digest.COLUMNS,
        tables=list(digest.method_tables(sweep)),
        key=digest.key(sweep),
        warnings=list(digest.warnings(sweep)),
    )


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def fairness_chart(sweep: Sweep, attribute: str) -> Figure:
    return _against_clusters(sweep.metrics.filter(attribute=attribute), FAIRNESS)


def fit_chart(sweep: Sweep) -> Figure:
    rows = sweep.metrics.filter(pl.col("attribute").is_null())
    # Without fairlets their cost is 0, and with one seed there is no stability.
    measured = rows.filter(pl.col("mean") != 0)["metric"].to_list()
    return _against_clusters(rows, [metric for metric in TITLES if metric in measured])


def price_chart(sweep: Sweep) -> Figure:
    """Cost against balance, at the fewest, the middle and the most clusters."""
    counts = sweep.worst["n_clusters"].unique().sort().to_list()
    chosen = sorted({counts[0], counts[len(counts) // 2], counts[-1]})
    figure, grid = panels(2 * len(chosen), len(chosen))
    shown = [(metric, n) for metric in ("cost", "squared_distance") for n in chosen]
    for axes, (metric, n_clusters) in zip(grid, shown, strict=True):
        rows = sweep.worst.filter(n_clusters=n_clusters).sort("min_balance", maintain_order=True)
        for (method,), own in rows.group_by("method", maintain_order=True):
            balance, price = own.filter(metric="soft_balance"), own.filter(metric=metric)
            axes.errorbar(
                balance["mean"].to_numpy(),
                price["mean"].to_numpy(),
                xerr=balance["standard_error"].fill_null(0).to_numpy(),
                yerr=price["standard_error"].fill_null(0).to_numpy(),
                label=method_label(method, 0),
                markersize=5,
                linewidth=1,
                **STYLES[method],
            )
        axes.set(xlim=(-0.03, 1.03), xlabel=TITLES["soft_balance"])
        axes.set_title(f"{TITLES[metric]}, {n_clusters} clusters", loc="left", fontsize=10)
    return with_legend(figure)


def panels(n_panels: int, in_a_row: int = PANELS_IN_A_ROW) -> tuple[Figure, list[Axes]]:
    n_rows, (width, height) = -(-n_panels // in_a_row), PANEL_INCHES
    figure = Figure(figsize=(width * in_a_row, height * n_rows + 0.5), layout="constrained")
    grid = [figure.add_subplot(n_rows, in_a_row, place + 1) for place in range(n_panels)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(RULE)
        axes.tick_params(length=0, labelsize=9, labelcolor=MUTED)
        axes.xaxis.label.set(color=MUTED, fontsize=9)
        axes.grid(axis="y", color=RULE, linewidth=0.5)
    return figure, grid


def draw_by_clusters(axes: Axes, rows: pl.DataFrame) -> None:
    """One metric's rows: a line for each method and `min_balance`, with standard errors."""
    for label, style, line in _lines(rows):
        axes.errorbar(
            line["n_clusters"].to_numpy(),
            line["mean"].to_numpy(),
            yerr=line["standard_error"].fill_null(0).to_numpy(),
            label=label,
            markersize=3.5,
            linewidth=1.2,
            elinewidth=0.7,
            **style,
        )
    axes.set_xlabel("Clusters")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if rows["metric"].is_in(SHARES).any():
        axes.set_ylim(-0.03, 1.03)


def with_legend(figure: Figure) -> Figure:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    n_columns = int(figure.get_figwidth() // 2.5)
    figure.legend(
        entries.values(),
        entries,
        loc="outside lower center",
        ncols=n_columns if len(entries) > n_columns + 1 else len(entries),
        frameon=False,
        fontsize=9,
        handlelength=3.5,
    )
    return figure


def _against_clusters(rows: pl.DataFrame, metrics: Sequence[str]) -> Figure:
    figure, grid = panels(len(metrics))
    for axes, metric in zip(grid, metrics, strict=True):
        draw_by_clusters(axes, rows.filter(metric=metric))
        axes.set_title(TITLES[metric], loc="left", fontsize=10)
    return with_legend(figure)


def _lines(rows: pl.DataFrame) -> Iterator[tuple[str, dict[str, Any], pl.DataFrame]]:
    for (method,), own in rows.group_by("method", maintain_order=True):
        for place, min_balance in enumerate(np.unique(own["min_balance"]).tolist()):
            style = STYLES[method] | {"linestyle": DASHES[place % len(DASHES)]}
            yield method_label(method, min_balance), style, own.filter(min_balance=min_balance)
