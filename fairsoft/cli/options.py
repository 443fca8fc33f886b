"""Options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from fairsoft.config import DEFAULT_PATH

__all__ = ["DEFAULT_PATH", "AsOf", "ConfigPath"]

ConfigPath = Annotated[Path, typer.Option("--config", metavar="FILE", help="The config file.")]
AsOf = Annotated[
    datetime | None,
    typer.Option(
        formats=["%Y-%m-%d"],
        metavar="YYYY-MM-DD",
        help="The date that the records stand for, and a query's $as_of. Default: today in the "
        "audit's time zone.",
    ),
]
