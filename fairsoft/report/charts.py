"""The report's charts. They avoid pyplot and rcParams, which all threads share."""

import io
from datetime import timedelta

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsoft.models import MODELS
from fairsoft.report.reading import Report
from fairsoft.text import on_one_line, ratio

INK, MUTED, RULE, ALERT = "#1d2630", "#5a6673", "#d9dee3", "#a8231b"
LONGEST_LABEL = 32
DATE_TICKS = 5


def balance_png(report: Report) -> bytes:
    """A bar for each attribute and model, against the threshold."""
    run, metrics = report.stored.run, report.stored.metrics
    rows = metrics.sort("attribute", maintain_order=True).to_dicts()
    # Half a bar's room sets the attributes apart.
    places = [index + index // len(report.stored.models) / 2 for index in range(len(rows))]
    figure = Figure(figsize=(7, 1.2 + 0.26 * places[-1]), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        places,
        [row["soft_balance"] or 0 for row in rows],
        color=[MODELS[row["model"]].colour for row in rows],
    )
    labels = [f"{_short(row['attribute'])}: {row['model']}" for row in rows]
    axes.set_yticks(places, labels, parse_math=False)
    results = [f"{ratio(row['soft_balance'])}  {row['verdict']}" for row in rows]
    axes.bar_label(bars, results, padding=4, fontsize=9, backgroundcolor="white")
    threshold = report.thresholds.min_balance
    axes.axvline(threshold, color=ALERT, linestyle="--", linewidth=1, zorder=0)
    axes.set(xlim=(0, 1.2), xticks=np.linspace(0, 1, 6), ylim=(places[-1] + 0.7, -0.7))
    axes.set_xlabel(f"Least balance (dashed: the threshold, {threshold:g})", color=MUTED)
    title = f"{_short(run['audit'])}, {run['as_of']}: {run['verdict']}"
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    _quieten(axes)
    return _saved(figure, "png")


def trend_svg(report: Report, attribute: str) -> bytes:
    """Each model's balance by date, with drift alerts and changed settings marked."""
    trend = report.trend.filter(attribute=attribute)
    figure = Figure(figsize=(5.4, 2.7), layout="constrained")
    axes = figure.subplots()
    dates = trend["as_of"].unique().sort()
    for model, look in MODELS.items():
        if not (rows := trend.filter(model=model)).is_empty():
            is_audited = model == report.audited_model
            axes.plot(
                rows["as_of"].to_numpy(),
                rows["soft_balance"].to_numpy(),
                label=model,
                color=look.colour,
                marker=look.marker,
                markersize=4,
                markevery=slice(None, None, -(1 + len(dates) // 20)),
                linewidth=2 if is_audited else 1,
                zorder=3 if is_audited else 2,
                clip_on=False,
            )
    threshold = report.thresholds.min_balance
    axes.axhline(threshold, color=ALERT, linestyle="--", linewidth=0.8, label="threshold")
    _mark_events(axes, trend)

    first, last = dates[0], dates[-1]
    step = 1 + (last - first).days // DATE_TICKS
    ticks = [last - timedelta(days) for days in range(0, (last - first).days + 1, step)]
    axes.set_xticks(np.array(ticks), [f"{tick.day} {tick:%b}" for tick in ticks])
    axes.set_ylim(0, 1.04)
    axes.grid(axis="y", color=RULE, linewidth=0.5)
    figure.legend(
        loc="outside lower center",
        ncols=6,
        frameon=False,
        fontsize=8,
        columnspacing=1,
        handletextpad=0.4,
    )
    _quieten(axes)
    return _saved(figure, "svg")


def _mark_events(axes: Axes, trend: pl.DataFrame) -> None:
    if not (alerts := trend.filter("is_alert")).is_empty():
        axes.scatter(
            alerts["as_of"].to_numpy(),
            alerts["soft_balance"].to_numpy(),
            s=120,
            facecolors="none",
            edgecolors=ALERT,
            label="drift alert",
            clip_on=False,
        )
    if not (changed := trend.drop_nulls("changes")["as_of"].unique()).is_empty():
        axes.vlines(changed.to_numpy(), 0, 1, MUTED, ":", linewidth=1, label="settings changed")


def _quieten(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(RULE)
    axes.tick_params(length=0, pad=6, labelsize=9, labelcolor=MUTED)


def _short(name: str) -> str:
    """Long names often share their start, so the end is kept too."""
    half = LONGEST_LABEL // 2
    return on_one_line(name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[-half:]}")


def _saved(figure: Figure, kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=100)
    return image.getvalue()
