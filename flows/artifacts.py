"""A stored run's summary and chart, as Prefect artifacts."""

import base64
import logging
import re

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from fairsoft.audit.outcome import Outcome
from fairsoft.config import Config

logger = logging.getLogger(__name__)


def attach(config: Config, outcome: Outcome) -> None:
    """The run is stored by now, so nothing that goes wrong here may fail it."""
    for attach_one in _attach_summary, _attach_chart:
        try:
            attach_one(config, outcome)
        except Exception as error:
            logger.warning("The run is stored, but Prefect lacks an artifact of it. %s", error)


def _attach_summary(config: Config, outcome: Outcome) -> None:
    from fairsoft.report import summary_markdown

    create_markdown_artifact(summary_markdown(config, outcome.run_id), _key(outcome, "summary"))


def _attach_chart(config: Config, outcome: Outcome) -> None:
    from fairsoft.report import chart_png

    encoded = base64.b64encode(chart_png(config, outcome.run_id)).decode()
    create_image_artifact(f"data:image/png;base64,{encoded}", _key(outcome, "chart"))


def _key(outcome: Outcome, kind: str) -> str:
    """The UI lists the artifacts of one key as a history, which trials stay out of."""
    words = re.findall("[a-z0-9]+", outcome.audit.lower())
    return "-".join([*words, *(["trial"] if outcome.trial else []), kind])
