"""The settings of a kernel. Times are in seconds."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from missiond_protocol.base import Input, Variables
from missiond_protocol.spec import Budget

Seconds = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]


class _Section(Input, rename=None):
    pass


class Limits(_Section):
    actors: Count = 8
    tasks: Count = 96
    active_missions: Count = 20
    """Per project."""
    journal_entries: Count = 2_000
    """Per mission."""
    model_requests: Count | None = None
    """Concurrent model requests over all projects. It is enforced only behind a gate."""


class HaltTimeouts(_Section):
    passes_s: Seconds = 50
    """For all the passes over one family."""
    read_s: Seconds = 10
    """For each read after the root's interrupt."""
    bridge_s: Seconds = 85
    """For the whole request to one target."""


class StallThresholds(_Section):
    idle_s: Seconds = 60
    repeated_calls: Count = 20
    loop_pause_s: Seconds = 600
    provider_s: Seconds = 300
    silent_s: Seconds = 1_800


class CheckLimits(_Section):
    """For each check, set-up command and hook. A command that exceeds one is killed."""

    timeout_s: Seconds = 1_800
    max_log_bytes: Count = 2 * 1024**3


class RestartPolicy(_Section):
    """After `restarts` crashes within `period_s`, a task is marked as failing and suspended for one period."""

    restarts: Count = 5
    period_s: Seconds = 60


class Webhook(_Section):
    url: Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")]
    secret: str | None = None
    format: Literal["json", "text"] = "json"
    """Slack shows the `text` field of the JSON body, and ntfy shows a plain text body."""

    def __post_init__(self) -> None:
        # The message omits the URL, which often contains a secret.
        try:
            is_valid = (parts := urlsplit(self.url)).hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("A webhook's `url` needs a valid host and port")


class Settings(_Section):
    limits: Limits = Limits()
    halt: HaltTimeouts = HaltTimeouts()
    stalls: StallThresholds = StallThresholds()
    checks: CheckLimits = CheckLimits()
    restart: RestartPolicy = RestartPolicy()
    budget: Budget = Budget(sessions=1_000)
    """The default for each limit that a mission's own budget does not set."""
    daily_cost: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """The cost limit for one calendar day, over all projects."""
    environment: Variables = {}
    """Overrides the host's variables in the shells of a mission's roots."""
    webhooks: list[Webhook] = []
    lease_s: Annotated[float, Meta(ge=1, le=3_600)] = 6
    """On a shared journal, how long a daemon keeps its projects without renewing its lease."""


RELOADABLE_SETTINGS = (
    "budget",
    "checks",
    "daily_cost",
    "environment",
    "halt",
    "limits",
    "stalls",
    "webhooks",
)
"""The fields of `Settings` that can change while a kernel runs."""
