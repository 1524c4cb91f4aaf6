"""The stored state, derived from the commits without using the engine's own logic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import json

from missiond_protocol import events as ev

from ...journal.store import Append, Commit

_decode = json.Decoder(ev.Event).decode


@dataclass(eq=False)
class StoredMission:
    id: str
    events: list[ev.Event] = field(default_factory=list)
    roots: dict[str, int] = field(default_factory=dict)
    """When each actor joined, the coordinator first."""
    halt: ev.ControlRequested | ev.MissionFinished | None = None
    """The Pause, Stop or final report that is in effect."""
    plays: int = 0
    deleted: bool = False

    def add(self, event: ev.Event) -> None:
        self.events.append(event)
        match event:
            case ev.MissionCreated():
                self.roots[event.coordinator.session_id] = event.at
            case ev.TaskDispatching() if event.actor.session_id not in self.roots:
                self.roots[event.actor.session_id] = event.at
            case ev.ControlRequested(action="start"):
                self.halt, self.plays = None, self.plays + 1
            case ev.ControlRequested() | ev.MissionFinished():
                self.halt = event
            case ev.WorkerReleased():
                del self.roots[event.session_id]
            case ev.MissionDeleted():
                self.deleted = True

    @property
    def coordinator(self) -> str:
        return next(iter(self.roots))

    @property
    def is_stopped(self) -> bool:
        return isinstance(self.halt, ev.ControlRequested) and self.halt.action == "stop"

    def is_excluded(self, session_id: str) -> bool:
        return isinstance(self.halt, ev.MissionFinished) and session_id == self.coordinator


class Ledger:
    def __init__(self) -> None:
        self.missions: dict[str, StoredMission] = {}
        self.memberships: dict[str, list[StoredMission]] = {}
        """The missions that each root has joined, oldest first."""

    def add(self, commits: Sequence[Commit]) -> list[tuple[StoredMission, ev.Event]]:
        """Record a commit, and return its new events."""
        added = []
        for write in (write for commit in commits for write in commit.writes if isinstance(write, Append)):
            mission = self.missions.setdefault(write.mission_id, StoredMission(write.mission_id))
            if write.revision > len(mission.events):
                mission.add(_decode(write.body))
                for root_id in mission.roots:
                    if mission not in (joined := self.memberships.setdefault(root_id, [])):
                        joined.append(mission)
                added.append((mission, mission.events[-1]))
        return added
