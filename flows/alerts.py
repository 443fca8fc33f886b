"""Telling people of a bad night: a Prefect event, and a call to the config's webhook."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import httpx
from prefect.events import emit_event
from pydantic import SecretStr

from fairsoft.audit.outcome import Outcome
from fairsoft.audit.verdicts import Verdict
from fairsoft.errors import FairsoftError, InputError, UnavailableError

from .states import headline
from .tasks import run_task

logger = logging.getLogger(__name__)

EVENTS = {
    Verdict.FAIL: "fairsoft.verdict.fail",
    Verdict.INSUFFICIENT: "fairsoft.verdict.insufficient-data",
    None: "fairsoft.run.broken",
}
DRIFT = "fairsoft.drift.alert"
TIMEOUT = 10  # seconds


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
    facts = asdict(outcome) | {"as_of": outcome.as_of.isoformat()}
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
