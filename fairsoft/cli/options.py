"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from fairsoft.config import DEFAULT_PATH

__all__ = ["DEFAULT_PATH", "ConfigPath"]

ConfigPath = Annotated[Path, typer.Option("--config", metavar="FILE", help="The config file.")]
