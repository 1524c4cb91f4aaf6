"""Requests about spending."""

from datetime import date
from typing import Annotated

from msgspec import Meta, field

from ..base import Record
from .base import WorkspaceRequest


class UsageEntry(Record):
    """The usage of one model on one calendar day, in the daemon's time zone."""

    day: date
    model: str
    """`provider/model`, `unknown` if the runtime did not name it, or empty if it was stored without a model."""
    cost: float
    tokens: int


class UsageRow(UsageEntry):
    mission_id: str | None = field(default=None, name="missionID")
    """None for the sum of the missions that are not itemized."""
    label: str | None = None


class UsageReport(Record):
    rows: list[UsageRow]
    """They sum to the project's total, including schedule runs and deleted missions."""


class GetUsage(WorkspaceRequest[UsageReport]):
    """Read the cost and tokens for each day and model, and optionally for each mission."""

    route = "GET /usage"
    since: Annotated[date | None, Meta(description="The first day to include.")] = None
    missions: Annotated[int, Meta(ge=0, le=10_000, description="How many of the latest to itemize.")] = 0
