"""What happened over an audit's nights: verdicts, gaps, reruns, voids, alerts and changes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from statistics import median_low

import polars as pl
from cronsim import CronSim

from fairsoft.audit import provenance
from fairsoft.report.reading import Report, Row
from fairsoft.text import counted, ratio

MEASURES = {
    "balance": "balance",
    "impact_ratio": "impact ratio",
    "hard_balance": "balance by label",
    "hard_impact_ratio": "impact ratio by label",
}
# Months differ in length, so only a clearly longer wait than the usual one is a gap.
LATE = 1.5


@dataclass(frozen=True)
class Event:
    first: date
    last: date
    tone: str  # a verdict, or "note"
    title: str
    text: str


def events(report: Report) -> list[Event]:
    """The latest first."""
    found = [*_stretches(report), *_gaps(report), *_set_aside(report), *_news(report)]
    return sorted(found, key=lambda event: event.last, reverse=True)


def missed_dates(report: Report) -> list[list[date]]:
    """Each gap's dates: those on which a result was due, by the schedule or else by habit."""
    dates = [night["as_of"] for night in report.counting]
    pairs = list(itertools.pairwise(dates))
    if schedule := report.settings["schedule"]:
        gaps = [_due(schedule, before, after) for before, after in pairs]
    else:
        step = timedelta(median_low([(after - before).days for before, after in pairs] or [1]))
        gaps = [
            [before + step * n for n in range(1, round((after - before) / step))]
            for before, after in pairs
            if after - before > LATE * step
        ]
    return [gap for gap in gaps if gap]


def _due(schedule: str, before: date, after: date) -> list[date]:
    days = (before + timedelta(n) for n in range(1, (after - before).days))
    eve = timedelta(seconds=1)
    return [
        day
        for day in days
        if next(CronSim(schedule, datetime(day.year, day.month, day.day) - eve)).date() == day
    ]


def _stretches(report: Report) -> Iterator[Event]:
    for verdict, stretch in itertools.groupby(report.counting, key=lambda night: night["verdict"]):
        nights = list(stretch)
        text = f"{counted(len(nights), 'night')}."
        deciding = report.trend.filter(
            pl.col("run_id").is_in([night["run_id"] for night in nights]),
            model=report.audited_model,
            verdict=verdict,
        ).drop_nulls("measure")
        if not deciding.is_empty():
            causes = deciding.select("measure", "attribute").unique(maintain_order=True).rows()
            listed = ", ".join(f"{MEASURES[measure]} by {name}" for measure, name in causes)
            text += f" Decided by {listed}."
        elif verdict != "pass":
            text += f" {nights[0]['reason']}"
        yield Event(nights[0]["as_of"], nights[-1]["as_of"], verdict, verdict.capitalize(), text)


def _gaps(report: Report) -> Iterator[Event]:
    for gap in missed_dates(report):
        text = f"{counted(len(gap), 'night')} without a result."
        errors = [
            attempt["error"]
            for attempt in report.attempts
            if attempt["status"] == "failed" and gap[0] <= attempt["as_of"] <= gap[-1]
        ]
        if errors:
            text += f" {counted(len(errors), 'attempt')} failed. The last said: {errors[0]}"
        yield Event(gap[0], gap[-1], "note", "Gap", text)


def _set_aside(report: Report) -> Iterator[Event]:
    counting = {night["as_of"]: night for night in report.counting}
    for run in report.set_aside:
        as_of, text = run["as_of"], f"Run {run['run_id']} had the verdict {run['verdict']}."
        if run["void_note"]:
            yield Event(as_of, as_of, "note", "Void", f"{text} {run['void_note']}")
            continue
        if as_of in counting and (changes := provenance.changes(run, counting[as_of])):
            text += f" The run in its place changed {changes}."
        yield Event(as_of, as_of, "note", "Superseded", text)


def _news(report: Report) -> Iterator[Event]:
    for before, night in zip([None, *report.counting], report.counting, strict=False):
        as_of, alerts = night["as_of"], report.alerts.filter(run_id=night["run_id"])
        for kind, title in ("data", "Data alert"), ("drift", "Drift alert"):
            if messages := alerts.filter(kind=kind)["message"].to_list():
                yield Event(as_of, as_of, "warn", title, " ".join(messages))
        if night["changes"]:
            yield Event(as_of, as_of, "note", "Changed", f"{night['changes']}.")
        if before and night["previous_run_id"] != before["run_id"]:
            yield Event(as_of, as_of, "note", "Not compared", _against(report, [before, night]))


def _against(report: Report, pair: Sequence[Row]) -> str:
    before, night = (
        report.trend.filter(run_id=run["run_id"], model=report.audited_model) for run in pair
    )
    figures = before.join(night, on="attribute").select(
        "attribute", "soft_balance", "soft_balance_right"
    )
    moves = "; ".join(f"by {name}, from {ratio(a)} to {ratio(b)}" for name, a, b in figures.rows())
    return (
        f"The run of {pair[0]['as_of']} came to count only after this one, so no alert rests on "
        f"it. Against it, the least balance went {moves}. Rerun this date to have that judged."
    )
