"""Figures and names as a report shows them."""

import math

from fairsoft.audit.verdicts import figure
from fairsoft.text import counted

MISSING = "–"


def on_one_line(text: str) -> str:
    """Without line breaks, control codes or the marks that would reverse the text after a name."""
    return "".join(character if character.isprintable() else " " for character in text)


def ratio(value: float | None) -> str:
    return MISSING if value is None else figure(value)


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def count(number: int, noun: str = "") -> str:
    return counted(number, noun) if noun else f"{number:,}"


def amount(value: float | None, spread: float | None = None) -> str:
    """To three digits of its spread, or of itself. Every digit before the point is kept."""
    if value is None:
        return MISSING
    magnitude = math.floor(math.log10(abs(spread or value or 1)))
    return f"{value:z,.{max(0, 2 - magnitude)}f}".replace("-", "−")
