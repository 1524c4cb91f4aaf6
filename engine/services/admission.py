"""The constraints across missions: one mission for each session at a time, and a limit on active missions.

Both are reserved synchronously before a commit, so they hold when missions race.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from missiond_protocol.errors import Conflict
from missiond_protocol.events import Event, MissionCreated, TaskDispatching
from missiond_protocol.mission import Actor

from ..actors.mission import MissionActor
from ..common.settings import Settings
from ..journal.mission_tables import HANDOFFS, MEMBERSHIPS, Membership
from ..journal.store import Write
from ..runtime.locations import Locations


@dataclass
class Admission:
    mission_by_session_id: dict[str, MissionActor]
    """Shared by all projects of the kernel."""
    locations: Locations
    get_settings: Callable[[], Settings]
    next_rank: Callable[[], int]

    def __post_init__(self) -> None:
        self._session_ids_by_mission: dict[str, set[str]] = {}
        self.active_ids: set[str] = set()
        """The missions that count against the limit."""

    def check_capacity(self) -> None:
        limit = self.get_settings().limits.active_missions
        if len(self.active_ids) >= limit:
            raise Conflict("mission-limit", f"This project has its {limit} active missions. End one first.")

    def check_session_free(self, session_id: str, mission_id: str, error_code: str) -> None:
        owner = self.mission_by_session_id.get(session_id)
        if owner and owner.id != mission_id:
            raise Conflict(error_code, f"The session {session_id} is an actor of the mission {owner.id}.")

    def reserve(self, mission: MissionActor, events: Sequence[Event]) -> list[Write]:
        """Reserve what `events` need, and return the records to store with them. `reconcile` undoes this."""
        writes: list[Write] = []
        for event in events:
            if isinstance(event, MissionCreated):
                writes.append(self._reserve_session(mission, event.coordinator, "already-member"))
                if event.prepared_by:
                    writes.append(
                        HANDOFFS.put(f"{event.prepared_by.coordinator_session_id}/{mission.id}", mission.id)
                    )
                if not event.passage:
                    self.check_capacity()
                    self.active_ids.add(mission.id)
            elif isinstance(event, TaskDispatching) and event.actor.session_id not in mission.state.actors:
                writes.append(self._reserve_session(mission, event.actor, "target-claimed"))
        return writes

    def reconcile(self, mission: MissionActor) -> None:
        """Match the reservations to the mission's state. An ended mission keeps a session until its receipt."""
        state, owners = mission.state, self.mission_by_session_id
        required = set(state.actors if state.active else state.pending)
        for session_id in self._session_ids_by_mission.pop(mission.id, set()) - required:
            del owners[session_id]
        if reserved := {
            session_id for session_id in required if owners.setdefault(session_id, mission) is mission
        }:
            self._session_ids_by_mission[mission.id] = reserved
        if state.active and not state.is_schedule_run:
            self.active_ids.add(mission.id)
        else:
            self.active_ids.discard(mission.id)

    @contextmanager
    def lock_session(self, session_id: str, mission: MissionActor) -> Iterator[bool]:
        """Prevent other missions from taking a free session during the block. Yields whether it was free."""
        is_free = session_id not in self.mission_by_session_id
        self.mission_by_session_id.setdefault(session_id, mission)
        try:
            yield is_free
        finally:
            if is_free:
                del self.mission_by_session_id[session_id]

    def release_all(self) -> None:
        for session_ids in self._session_ids_by_mission.values():
            for session_id in session_ids:
                del self.mission_by_session_id[session_id]
        self._session_ids_by_mission.clear()

    def _reserve_session(self, mission: MissionActor, actor: Actor, error_code: str) -> Write:
        self.check_session_free(actor.session_id, mission.id, error_code)
        self.locations.require_usable(actor.location)
        self.mission_by_session_id[actor.session_id] = mission
        self._session_ids_by_mission.setdefault(mission.id, set()).add(actor.session_id)
        membership = Membership(
            project_id=mission.project_id, mission_id=mission.id, is_coordinator=actor.kind == "coordinator"
        )
        return MEMBERSHIPS.put(f"{actor.session_id}/{mission.id}", membership, self.next_rank())
