"""Values as people type them. Callers pass a column's distinct values, not all its rows."""

from collections.abc import Iterable

import polars as pl

N_EXAMPLES = 3
LONGEST_EXAMPLE = 40

# Missing in a column of numbers. Among groups they may be real: NA is also North America.
MISSING_MARKS = (
    *("?", "-", "na", "n/a", "n.a", "null", "none", r"\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!"),
)
ALWAYS_MISSING = ("", "nan")


def tidied(values: pl.Series) -> pl.Series:
    """Without the differences that cannot be seen."""
    return values.str.normalize("NFC").str.replace_all(r"[\s\x00]+", " ").str.strip_chars()


def folded(values: Iterable[str]) -> pl.Series:
    """What the spellings of one value share: `Female`, `FEMALE ` and `female.`; `1` and `1.0`."""
    text = values if isinstance(values, pl.Series) else pl.Series(list(values), dtype=pl.String)
    text = tidied(text.str.normalize("NFKC")).str.to_lowercase()
    return text.str.replace(r"^(-?\d+)\.0+$", "$1").str.strip_chars_end(". ")


def examples(values: pl.Series) -> str:
    """The first few distinct values, quoted so that none can pass for part of the message."""
    distinct = values.unique(maintain_order=True).head(N_EXAMPLES + 1).to_list()
    shown = [repr((value or "")[:LONGEST_EXAMPLE]) for value in distinct[:N_EXAMPLES]]
    return ", ".join(shown + ["..."] * (len(distinct) > N_EXAMPLES))
