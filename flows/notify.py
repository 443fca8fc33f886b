"""Telling people how a run ended: Prefect's events and artifacts, and the config's webhook."""

import base64
import logging
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import httpx
from prefect.artifacts import create_image_artifact, create_markdown_artifact
from prefect.events import emit_event
from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from fairsoft.audit.run import Outcome
from fairsoft.audit.verdicts import Verdict
from fairsoft.config import Config
from fairsoft.errors import FairsoftError, InputError, UnavailableError

from .tasks import run_task

logger = logging.getLogger(__name__)

EVENTS = {
    Verdict.FAIL: "fairsoft.verdict.fail",
    Verdict.INSUFFICIENT: "fairsoft.verdict.insufficient-data",
    None: "fairsoft.run.broken",
}
DRIFT = "fairsoft.drift.alert"
TIMEOUT = 10  # seconds


def headline(outcome: Outcome) -> str:
    """Without the reasons, as they name groups and this is logged."""
    subject = f"Audit {outcome.audit!r} as of {outcome.as_of}"
    if outcome.verdict is None:
        return f"{subject} could not run. {outcome.error}"
    return f"{subject}: {outcome.verdict}{', with drift' if outcome.drift_alerts else ''}."


def alert(outcome: Outcome, webhook: SecretStr | None) -> None:
    for payload in _payloads(outcome):
        resource = {
            "prefect.resource.id": f"fairsoft.audit.{outcome.audit}",
            "prefect.resource.name": outcome.audit,
        }
        emit_event(payload["event"], resource, payload=payload)
        try:
            if webhook:
                run_task(_call_webhook, webhook, payload)
        except FairsoftError as error:
            logger.warning("%s It was not told of %s.", error, payload["event"])


def _payloads(outcome: Outcome) -> Iterator[dict[str, Any]]:
    if outcome.trial:
        return
    facts = to_jsonable_python(asdict(outcome))
    # Chat services show the field named text.
    if event := EVENTS.get(outcome.verdict):
        yield {"event": event, "text": " ".join([headline(outcome), *outcome.reasons[:1]])} | facts
    if outcome.drift_alerts:
        yield {"event": DRIFT, "text": f"{headline(outcome)} {outcome.drift_alerts[0]}"} | facts


def _call_webhook(webhook: SecretStr, payload: dict[str, Any]) -> None:
    """The address is a secret, and httpx's messages may quote it."""
    try:
        response = httpx.post(webhook.get_secret_value(), json=payload, timeout=TIMEOUT)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UnavailableError(f"Cannot reach the webhook: {type(error).__name__}.") from None
    if not response.is_success:
        passing = response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS
        kind = UnavailableError if passing else InputError
        raise kind(f"The webhook answered with status {response.status_code}.")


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
