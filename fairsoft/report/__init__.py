"""Stored runs for people to read: a page, and a summary and a chart for Prefect's UI."""

from fairsoft.config import Config
from fairsoft.report.charts import balance_png
from fairsoft.report.markdown import summary
from fairsoft.report.reading import read_report

__all__ = ["chart_png", "summary_markdown"]


def summary_markdown(config: Config, run_id: str) -> str:
    """A completed run's verdict, reasons and metrics."""
    return summary(read_report(config, run_id))


def chart_png(config: Config, run_id: str) -> bytes:
    """A small chart of a completed run's balance. Safe to call from several threads."""
    return balance_png(read_report(config, run_id))
