"""The rows of one run, on their way to the warehouse."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Rows:
    table: str  # in schema fairsoft
    frame: pl.DataFrame  # without run_id; a column that is left out is stored as NULL


@dataclass(frozen=True)
class Results:
    """A table may come in several parts, so that large ones need not be copied into one."""

    run_id: str
    parts: tuple[Rows, ...]
