"""Names as people type them, and counts as they read them."""

import difflib
import unicodedata
from collections.abc import Iterable


def column_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest of the known words, as a question, or nothing if none is near."""
    spellings = {column_key(name): name for name in known}
    close = difflib.get_close_matches(column_key(word), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else ""


def counted(count: int, noun: str = "record") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
