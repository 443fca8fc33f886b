"""The report's charts, and the look of all others.

None uses pyplot or rcParams, which all threads share.
"""

import base64
import io
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairsoft.models import MODELS
from fairsoft.report.reading import Report, Timeline, thresholds_of
from fairsoft.report.timeline import MEASURE_WORDS, missed_dates
from fairsoft.text import on_one_line, ratio

INK, MUTED, RULE, ALERT = "#1d2630", "#5a6673", "#d9dee3", "#a8231b"
WARNING = "#b97a00"
LONGEST_LABEL = 32
DATE_TICKS = 5
# Beyond this many nights, the marks shrink so as not to cover each other.
ROOMY_NIGHTS = 25
# For each measure of a cell, the column of `metrics` with its least value, and the style of line.
LINES = {
    "balance": ("soft_balance", "-"),
    "impact_ratio": ("impact_ratio", "--"),
    "hard_balance": ("hard_balance", "-."),
    "hard_impact_ratio": ("hard_impact_ratio", ":"),
}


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
    quieten(axes)
    return _saved(figure, "png")


def trend(timeline: Timeline, attribute: str) -> Figure:
    """The audited model's least ratios by date, each night's verdict, and what broke the series."""
    history = timeline.history.filter(attribute=attribute)
    own = history.filter("is_audited")
    gaps = missed_dates(timeline)
    figure = Figure(figsize=(4.6, 3), layout="constrained")
    axes = figure.subplots()

    def draw(rows: pl.DataFrame, column: str, label: str, **style: Any) -> None:
        # A missing value on a gap's first date breaks the line there.
        points = sorted([*rows.select("as_of", column).rows(), *((gap[0], None) for gap in gaps)])
        dates, values = zip(*points, strict=True)
        axes.plot(dates, np.array(values, float), label=label, clip_on=False, **style)

    for measure, (column, dashes) in LINES.items():
        if not measure.startswith("hard_") or measure in own["measure"]:
            draw(
                own,
                column,
                MEASURE_WORDS[measure],
                color=INK,
                linestyle=dashes,
                marker=".",
                ms=3,
                lw=1.3,
            )
    for model, look in MODELS.items():
        if not (rows := history.filter(model=model, is_audited=False)).is_empty():
            draw(rows, "soft_balance", f"{model} balance", color=look.colour, lw=0.8, zorder=1)
    _mark_thresholds(axes, timeline)
    _mark_verdicts(axes, timeline, attribute)
    for index, gap in enumerate(gaps):
        edges = np.array([gap[0], gap[-1]], "datetime64[h]") + np.array([-12, 12])
        axes.axvspan(*edges, color=RULE, alpha=0.6, lw=0, label=None if index else "no result")

    first, last = timeline.first, timeline.last
    step = 1 + (last - first).days // DATE_TICKS
    ticks = [last - timedelta(days) for days in reversed(range(0, (last - first).days + 1, step))]
    labels = [
        f"{tick.day} {tick:%b}" + ("" if before and before.year == tick.year else f"\n{tick.year}")
        for before, tick in zip([None, *ticks], ticks, strict=False)
    ]
    axes.set_xticks(np.array(ticks), labels)
    axes.set_ylim(0, 1.04)
    axes.grid(axis="y", color=RULE, linewidth=0.5)
    figure.legend(
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize=8,
        columnspacing=1,
        handletextpad=0.4,
    )
    quieten(axes)
    return figure


def _mark_thresholds(axes: Axes, timeline: Timeline) -> None:
    """As they were on each date."""
    dates = [run["as_of"] for run in timeline.counting]
    limits = [thresholds_of(run) for run in timeline.counting]
    balance, impact = [t.min_balance for t in limits], [t.min_impact_ratio for t in limits]
    lines = {"threshold": (balance, "-")}
    if balance != impact:
        lines = {"min. balance": (balance, "-"), "min. impact ratio": (impact, "--")}
    for label, (values, dashes) in lines.items():
        axes.step(dates, values, where="mid", color=ALERT, ls=dashes, lw=0.6, label=label)


def _mark_verdicts(axes: Axes, timeline: Timeline, attribute: str) -> None:
    """Each mark sits on the measure that decided the night, or else on its balance."""
    deciding = pl.coalesce(
        *(pl.when(measure=name).then(column) for name, (column, _) in LINES.items()),
        "soft_balance",
        0,
    )
    runs = timeline.trend.filter("is_audited", attribute=attribute)
    runs = runs.with_columns(value=deciding)
    counting, set_aside = (
        runs.filter(pl.col("run_id").is_in([run["run_id"] for run in each]))
        for each in (timeline.counting, [run for run in timeline.set_aside if not run["void_note"]])
    )
    marks = (
        ("fail", counting.filter(verdict="fail"), "X", 30, ALERT, ALERT),
        ("warn", counting.filter(verdict="warn"), "^", 26, WARNING, WARNING),
        ("not judged", counting.filter(verdict="insufficient data"), "s", 20, MUTED, MUTED),
        ("drift alert", counting.filter("is_alert"), "o", 140, "none", ALERT),
        ("superseded", set_aside, "D", 60, "none", MUTED),
    )
    scale = min(1, ROOMY_NIGHTS / len(counting)) ** 0.7
    for label, rows, marker, area, face, edge in marks:
        if not rows.is_empty():
            dates, values = rows["as_of"].to_numpy(), rows["value"].to_numpy()
            style: dict[str, Any] = {
                "facecolors": face,
                "edgecolors": edge,
                "linewidths": 0.7,
                "clip_on": False,
            }
            axes.scatter(dates, values, area * scale, marker=marker, label=label, zorder=4, **style)


def quieten(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(RULE)
    axes.tick_params(length=0, pad=6, labelsize=9, labelcolor=MUTED)


def _short(name: str) -> str:
    """Long names often share their start, so the end is kept too."""
    half = LONGEST_LABEL // 2
    return on_one_line(name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[-half:]}")


def data_uri(figure: Figure) -> str:
    """The address of an SVG image that a page holds within itself."""
    return f"data:image/svg+xml;base64,{base64.b64encode(_saved(figure, 'svg')).decode()}"


def _saved(figure: Figure, kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=100)
    return image.getvalue()
