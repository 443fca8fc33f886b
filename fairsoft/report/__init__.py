"""Stored runs for people to read: a page, and a summary and a chart for Prefect's UI."""

from datetime import date
from pathlib import Path

from fairsoft.atomic import replacing
from fairsoft.config import Config
from fairsoft.errors import InputError
from fairsoft.report.charts import balance_png
from fairsoft.report.markdown import summary
from fairsoft.report.page import page, period_page
from fairsoft.report.period import read_period
from fairsoft.report.reading import current_run_id, read_report

__all__ = ["chart_png", "summary_markdown", "write_period", "write_report"]


def write_report(
    config: Config,
    audit_name: str,
    path: Path,
    *,
    as_of: date | None = None,
    run_id: str | None = None,
) -> None:
    """Write one self-contained HTML page about the latest run, a date's run, or a given run."""
    if as_of and run_id:
        raise InputError("A run has its own date. Give either the date or the run.")
    report = read_report(config, run_id or current_run_id(config, audit_name, as_of))
    if (owner := report.stored.run["audit"]) != audit_name:
        raise InputError(f"Run {run_id} is of the audit {owner!r}. Name that one.")
    _write(path, page(report))


def write_period(
    config: Config, audit_name: str, path: Path, first: date | None, last: date | None
) -> None:
    """Write one page of evidence for the dates from `first` to `last`."""
    _write(path, period_page(read_period(config, audit_name, first, last)))


def _write(path: Path, html: str) -> None:
    # The file is replaced, so a slip must not be able to name the warehouse or the source.
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page. Give {path} a name that ends in .html.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def summary_markdown(config: Config, run_id: str) -> str:
    """A completed run's verdict, reasons and metrics."""
    return summary(read_report(config, run_id))


def chart_png(config: Config, run_id: str) -> bytes:
    """A small chart of a completed run's balance. Safe to call from several threads."""
    return balance_png(read_report(config, run_id))
