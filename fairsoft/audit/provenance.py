"""What a run was made with, and how that differs from the previous run."""

import json
import platform
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fairsoft.audit.request import Attempt
from fairsoft.errors import FairsoftError

# Those that can change a result.
PACKAGES = ("fairsoft", "duckdb", "networkx", "numba", "numpy", "polars", "scikit-learn", "scipy")
# A password in an address, or as a connection keyword. It stops at the end of a JSON string.
PASSWORD = re.compile(
    r"(://[^\s:/@\"]*:)[^\s@\"\\]+(?=@)|(password\s*=\s*)[^\s&'\"\\]+", re.IGNORECASE
)
LONGEST_VALUE = 40


def run_row(attempt: Attempt) -> dict[str, Any]:
    """The columns of `runs` that failed and completed attempts share."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    return {
        "audit": attempt.request.audit,
        "as_of": attempt.as_of,
        "is_trial": attempt.request.trial,
        "started_at": attempt.started_at,
        "finished_at": datetime.now(UTC),
        "config": _without_passwords(attempt.audit.model_dump_json()),
        "versions": json.dumps(versions),
        "flow_run_id": attempt.request.flow_run_id,
    }


def error_message(error: BaseException) -> str:
    """Fit to show and to store."""
    if isinstance(error, FairsoftError):
        return _without_passwords(str(error))
    return _without_passwords(f"{type(error).__name__}: {error}".removesuffix(": "))


def changes(previous: dict[str, Any], attempt: Attempt) -> str | None:
    """The settings and versions that differ from those in a `previous` row of `runs`."""
    before, after = (
        dict(_leaves(json.loads(run["config"]) | json.loads(run["versions"])))
        for run in (previous, run_row(attempt))
    )
    found = [
        _change(name, json.dumps(before.get(name)), json.dumps(after.get(name)))
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    return "; ".join(found) or None


def _change(name: str, before: str, after: str) -> str:
    if max(len(before), len(after)) > LONGEST_VALUE:
        return f"{name} was edited"
    return f"{name} from {before} to {after}"


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _without_passwords(text: str) -> str:
    return PASSWORD.sub(r"\1\2***", text)
