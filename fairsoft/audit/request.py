"""What is asked of a run, and one attempt at it."""

from dataclasses import dataclass
from datetime import date, datetime

from fairsoft.config import Audit, Config
from fairsoft.settings import Settings


@dataclass(frozen=True)
class Request:
    audit: str
    as_of: date | None = None  # None is today in the audit's time zone
    trial: bool = False  # stored, but in no latest view, trend or drift baseline
    model: Settings | None = None  # in place of the audit's own
    flow_run_id: str | None = None


@dataclass(frozen=True)
class Attempt:
    """A request with everything settled. It holds the config's secrets, so it is never stored."""

    run_id: str
    request: Request
    config: Config
    audit: Audit  # with the request's model settings
    as_of: date
    started_at: datetime
