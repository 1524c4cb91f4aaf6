"""The hooks through which a service follows its project."""

from collections.abc import Sequence
from typing import ClassVar

from missiond_protocol.events import Event

from ..actors.mission import MissionActor
from ..journal.store import Write
from ..runtime.events import RuntimeEvent
from ..runtime.index.session_tree import Family


class Service:
    """Reacts to the commits and runtime events of a project. The synchronous hooks must not block or raise."""

    receives_plan_commits: ClassVar[bool] = False
    """Whether it also gets task declarations, subagent reports and briefings, the most frequent commits."""

    async def load(self) -> None:
        """Read side records. Called after the open missions are read, and before any other hook."""

    def start(self) -> None:
        """Start background tasks. Called once every service is loaded."""

    def get_extra_writes(self, mission: MissionActor, events: Sequence[Event]) -> Sequence[Write]:
        """Return side records to store in the same transaction as `events`."""
        return ()

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        """React to committed `events`. They are empty at startup, after a reload and after archiving."""

    def on_runtime_event(self, mission: MissionActor, family: Family, event: RuntimeEvent | None) -> None:
        """React to an event in one of the mission's families. None means that `family.is_synced` changed."""

    def on_runtime_connected(self) -> None:
        """React to a runtime's event stream connecting or reconnecting."""

    def is_busy(self) -> bool:
        """Return whether the service has work that prevents closing the project."""
        return False

    async def finalize(self, mission: MissionActor) -> None:
        """Complete the work on an ended mission. It is archived once every service has returned."""
