"""Names as people type them, and figures as they read them."""

import difflib
import math
import unicodedata
from collections.abc import Iterable

# Responsibilities are stored in single precision. Less than this is rounding, not a shortfall.
TOLERANCE = 1e-6
MISSING = "–"


def column_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def position_of(name: str, names: Iterable[str]) -> int | None:
    """Where a name from the config is among those of the data, whatever its case."""
    keys = [column_key(each) for each in names]
    return keys.index(column_key(name)) if column_key(name) in keys else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest of the known words, as a question, or nothing if none is near."""
    spellings = {column_key(name): name for name in known}
    close = difflib.get_close_matches(column_key(word), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else ""


def counted(count: int, noun: str = "record") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ratio(value: float | None, digits: int = 2) -> str:
    """Rounded down, so that 0.799 is never shown as 0.80 beside a threshold of 0.8."""
    if value is None:
        return MISSING
    return f"{math.floor((value + TOLERANCE) * 10**digits) / 10**digits:.{digits}f}"


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def amount(value: float | None, spread: float | None = None) -> str:
    """To three digits of its spread, or of itself. Every digit before the point is kept."""
    if value is None:
        return MISSING
    magnitude = math.floor(math.log10(abs(spread or value or 1)))
    return f"{value:z,.{max(0, 2 - magnitude)}f}".replace("-", "−")


def on_one_line(text: str) -> str:
    """Without line breaks, control codes or the marks that would reverse the text after a name."""
    return "".join(character if character.isprintable() else " " for character in text)
