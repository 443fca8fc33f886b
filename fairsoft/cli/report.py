"""`fairsoft report`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from fairsoft.cli.options import DEFAULT_PATH, ConfigPath
from fairsoft.cli.terminal import show
from fairsoft.config import load_config


def report(
    audit: Annotated[str, typer.Argument(help="The audit to report on.")],
    config_path: ConfigPath = DEFAULT_PATH,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write or replace.")
    ] = Path("report.html"),
    as_of: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"],
            metavar="YYYY-MM-DD",
            help="The date to report on. Default: the latest.",
        ),
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="One run, such as a trial.")
    ] = None,
) -> None:
    """Write a stored run as one HTML page that needs no network."""
    from fairsoft.report import write_report

    config = load_config(config_path)
    write_report(config, audit, output, as_of=as_of and as_of.date(), run_id=run_id)
    show(f"Wrote {output}. Open it in a browser.")
