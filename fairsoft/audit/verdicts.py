"""The four verdicts, and the rules that give them."""

import math
from collections.abc import Iterable
from enum import StrEnum

import polars as pl

from fairsoft.config import Thresholds

# Responsibilities are stored in single precision. Less than this is rounding, not a shortfall.
TOLERANCE = 1e-6


class Verdict(StrEnum):
    """The gravest comes first."""

    FAIL = "fail"
    WARN = "warn"
    INSUFFICIENT = "insufficient data"
    PASS = "pass"


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict of a whole. If only some of its parts could be judged, that is a warning."""
    found = set(verdicts)
    if Verdict.FAIL in found:
        return Verdict.FAIL
    return found.pop() if len(found) == 1 else Verdict.WARN


def figure(ratio: float) -> str:
    """Rounded down, so that 0.799 is never shown as 0.80 beside a threshold of 0.8."""
    return f"{math.floor((ratio + TOLERANCE) * 100) / 100:.2f}"


def limits(thresholds: Thresholds) -> dict[str, float]:
    """The threshold for each measure of a cell."""
    soft = {"balance": thresholds.min_balance, "impact_ratio": thresholds.min_impact_ratio}
    return soft | {f"hard_{measure}": limit for measure, limit in soft.items()}


def cell_verdict(thresholds: Thresholds, *, rounded: bool) -> pl.Expr:
    """Judge each row of evidence, by its responsibilities and by its labels.

    Labels that were `rounded` from balanced responsibilities are a record off here and there,
    which is much in a small cell. They can fail, but their estimates alone raise no warning.
    """
    floors = {measure: limit - TOLERANCE for measure, limit in limits(thresholds).items()}
    proven = [pl.col(f"{measure}_high") < floor for measure, floor in floors.items()]
    suspected = [
        pl.col(measure) < floor
        for measure, floor in floors.items()
        if not (rounded and measure.startswith("hard_"))
    ]
    return (
        pl.when(pl.col("balance_high").is_null())
        .then(pl.lit(Verdict.INSUFFICIENT.value))
        .when(pl.any_horizontal(proven))
        .then(pl.lit(Verdict.FAIL.value))
        .when(pl.any_horizontal(suspected))
        .then(pl.lit(Verdict.WARN.value))
        .otherwise(pl.lit(Verdict.PASS.value))
    )
