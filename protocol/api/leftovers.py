"""Requests about work that still runs although no active mission accounts for it."""

from msgspec import field

from ..base import Id, Record
from .base import Request, WorkspaceRequest


class StoppedLeftover(Record):
    mission_id: str = field(name="missionID")
    label: str
    """The mission's label, or the title of an orphaned session."""
    shells: int = 0
    processes: int = 0
    complete: bool = False
    """A fresh read found none of it running."""
    error: str | None = None


class StoppedLeftovers(Record):
    stopped: list[StoppedLeftover]
    errors: list[str] = []
    """The runtimes that could not be checked."""


class StopLeftovers(WorkspaceRequest[StoppedLeftovers]):
    """End whatever the project's ended missions have left running."""

    route = "POST /leftovers/stop"
    skip_mission_ids: list[Id] = field(default=[], name="skipMissionIDs")


class StopOrphans(Request[StoppedLeftovers]):
    """Stop the sessions that were created for this journal but are missing from it, as after a restore."""

    route = "POST /api/orphans/stop"
    project_id: Id | None = field(default=None, name="projectID")
