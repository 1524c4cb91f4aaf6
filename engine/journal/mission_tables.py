"""The side records by which missions are found without reading their events."""

from msgspec import field

from missiond_protocol.api.usage import UsageEntry
from missiond_protocol.base import Record
from missiond_protocol.mission import Cleanup, Usage

from ..rules.usage import complete_entries
from .journal import Journal
from .table import Table


class MissionSummary(Record):
    label: str = ""
    usage: Usage = Usage()
    is_finalized: bool = field(default=False, name="woundUp")
    """Whether the mission has been archived at least once, which makes `usage` final."""
    updated_at: int = 0
    usage_entries: list[UsageEntry] | None = None
    """None in format 1."""
    is_indexed: bool = False
    """Whether its searchable text was stored with it. False in format 1."""

    def list_usage_entries(self) -> list[UsageEntry]:
        if self.usage_entries is None and self.is_finalized:
            return complete_entries([], self.usage, self.updated_at, "")
        return self.usage_entries or []


class Membership(Record):
    project_id: str
    mission_id: str
    is_coordinator: bool = field(name="coordinator")


# A mission's summary is in exactly one of these three tables, keyed by mission id.
OPEN = Table("open", MissionSummary)
"""Missions that are active or not yet archived. They are loaded at startup."""
ARCHIVED = Table("shelved", MissionSummary)
"""Ended missions, ranked by their last update."""
UNLISTED = Table("unlisted", MissionSummary)
"""Ended schedule runs, and deleted missions."""

MEMBERSHIPS = Table("membership", Membership)
"""Keyed by `<session id>/<mission id>`, and ranked in order of joining."""
HANDOFFS = Table("hand-off", str)
"""The id of a mission that a coordinator prepared, keyed by `<session id>/<mission id>`."""
CLEANUPS = Table("cleanup", Cleanup)


async def list_memberships(journal: Journal, session_id: str) -> list[Membership]:
    """List the missions of any project in which a root session has been an actor, the latest first."""
    return [membership for _, membership in await journal.scan(MEMBERSHIPS, prefix=f"{session_id}/")]
