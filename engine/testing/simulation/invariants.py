"""The invariant checker. Unlike the engine, it sees the true state of the runtime and the journal."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import trio

from missiond_protocol import events as stored
from missiond_protocol.mission import MissionMap

from ...journal.store import Commit
from ...runtime import events as ev
from ..simulator.runtime import SimulatedRuntime
from ..simulator.session import SimulatedSession
from .ledger import Ledger, StoredMission

Invariant = Literal[
    "lost-write",
    "sent-twice",
    "false-receipt",
    "deadline",
    "runs-under-halt",
    "convergence",
    "crash",
    "unverified-merge",
    "early-start",
]

HALT_TIMEOUT_S = 95
"""The 85 s timeout of one target, plus time to store the request."""


@dataclass(frozen=True)
class Violation:
    invariant: Invariant
    detail: str

    def __str__(self) -> str:
        return f"{self.invariant}: {self.detail}"


class InvariantChecker(trio.abc.Instrument):
    def __init__(self, runtime: SimulatedRuntime, note: Callable[[str], None]) -> None:
        self.violations: list[Violation] = []
        self.ledger = Ledger()
        self._runtime = runtime
        self._log_trace = note
        self._acknowledged: dict[str, int] = {}
        self._never_quiet: dict[tuple[StoredMission, str], None] = {}
        """The roots whose family has been continuously active since its halt was stored."""
        self._messages: dict[tuple[str, str], str] = {}
        self._resumes: Counter[tuple[str, str]] = Counter()
        runtime.listen(self._on_runtime_event)

    def require(self, condition: object, invariant: Invariant, detail: str) -> None:
        if not condition:
            self.violations.append(Violation(invariant, detail))
            self._log_trace(f"VIOLATION {self.violations[-1]}")

    # No acknowledged write is lost

    def acknowledged(self, mission_id: str, revision: int) -> None:
        mission = self.ledger.missions.get(mission_id)
        on_disk = len(mission.events) if mission else 0
        detail = f"{mission_id} was acknowledged at revision {revision} with {on_disk} events on disk"
        self.require(on_disk >= revision, "lost-write", detail)
        self._acknowledged[mission_id] = max(revision, self._acknowledged.get(mission_id, 0))

    def check_read_back(self, mission: MissionMap) -> None:
        expected = max(self._acknowledged.get(mission.id, 0), len(self.ledger.missions[mission.id].events))
        detail = f"{mission.id} reads back at revision {mission.revision} of {expected}"
        self.require(mission.revision == expected and not mission.damaged, "lost-write", detail)

    # Nothing is sent twice

    def _on_runtime_event(self, event: ev.RuntimeEvent) -> None:
        if not (isinstance(event, ev.InputQueued) and (marker := event.item.marker)):
            return
        session_id, item = event.session_id, event.item
        events = self.ledger.missions[marker.mission_id].events
        if marker.kind in ("assignment", "report") and any(
            isinstance(each, stored.PlanSet) for each in events
        ):
            # A task of a plan can be sent the same text again, but only under the id of a stored event.
            expected = {each.admission_id for each in events if isinstance(each, stored.TaskDispatching)}
            self.require(
                marker.kind == "report" or item.id in expected, "sent-twice", f"{item.id} is not stored"
            )
        elif marker.kind in ("assignment", "report"):
            first_id = self._messages.setdefault((session_id, item.text), item.id)
            self.require(first_id == item.id, "sent-twice", f"{session_id} got the same {marker.kind} again")
        elif marker.kind == "lifecycle" and (session_id, item.id) not in self._messages:
            self._messages[session_id, item.id] = item.id
            self._resumes[session_id, marker.mission_id] += 1
            plays = self.ledger.missions[marker.mission_id].plays
            detail = f"{session_id} got more messages than there were Plays"
            self.require(self._resumes[session_id, marker.mission_id] <= plays, "sent-twice", detail)

    # No complete receipt over a live family

    def committed(self, commits: Sequence[Commit]) -> None:
        for mission, event in self.ledger.add(commits):
            self._log_trace(f"stored {event}"[:300])
            if event is mission.halt:
                self._never_quiet.update(dict.fromkeys((mission, root_id) for root_id in mission.roots))
                self._record_idle_families()
            elif isinstance(event, stored.ControlApplied):
                root_id, summary = event.receipt.session_id, event.receipt.descendants
                if (mission, root_id) in self._never_quiet and summary and summary.complete:
                    live = list(self._list_live(mission, root_id))
                    self.require(False, "false-receipt", f"{root_id} was never quiet, and now has {live}")
                self._never_quiet.pop((mission, root_id), None)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._record_idle_families()

    def _record_idle_families(self) -> None:
        """Record idle families. One can wake just after its last read, so a receipt covers one instant only."""
        for mission, root_id in list(self._never_quiet):
            if not any(self._list_live(mission, root_id)):
                del self._never_quiet[mission, root_id]

    def _list_live(self, mission: StoredMission, root_id: str) -> Iterator[SimulatedSession]:
        since = self._get_join_time(mission, root_id)
        for member in self._list_family(mission, root_id):
            shells = mission.is_stopped and any(
                each.value.started_at > since for each in member.shells.values()
            )
            if shells or (_is_running(mission, member) and not mission.is_excluded(member.id)):
                yield member

    # No model turn is left running under a halt

    def list_held_sessions(self) -> Iterator[SimulatedSession]:
        """List the members of halted missions that no user has prompted since the halt."""
        for mission in self.ledger.missions.values():
            released: set[SimulatedSession | None] = set()
            for member in (
                each
                for root_id in mission.roots
                if mission.halt
                for each in self._list_family(mission, root_id)
            ):
                assert mission.halt
                since = {
                    item.origin
                    for item in (*member.received, *member.inbox)
                    if item.created_at >= mission.halt.at
                }
                continued = "subagent-call" in since and member.parent in released
                if "person" in since or continued or mission.is_excluded(member.id):
                    released.add(member)
                else:
                    yield member

    def check_hold(self) -> None:
        running = [member for member in self.list_held_sessions() if member.active and not member.is_gated]
        self.require(not running, "runs-under-halt", f"{running} still run")

    def _list_family(self, mission: StoredMission, root_id: str) -> list[SimulatedSession]:
        """List the family, parents first.

        Excludes a root that joined another mission, and what it launched before it joined.
        """
        if root_id not in self._runtime or self.ledger.memberships[root_id][-1] is not mission:
            return []
        since, members = self._get_join_time(mission, root_id), [self._runtime[root_id]]
        for member in members:
            members += (child for child in member.children if not since or _get_launch_time(child) > since)
        return members

    def _get_join_time(self, mission: StoredMission, root_id: str) -> int:
        return 0 if self.ledger.memberships[root_id][0] is mission else mission.roots[root_id]


def _is_running(mission: StoredMission, member: SimulatedSession) -> bool:
    """Only a Pause may leave a turn waiting at the gate."""
    is_paused = isinstance(mission.halt, stored.ControlRequested) and mission.halt.action == "pause"
    return member.active and not (is_paused and member.is_gated)


def _get_launch_time(child: SimulatedSession) -> int:
    inputs = (*child.received, *child.inbox)
    return max(item.created_at for item in inputs if item.origin == "subagent-call")


class CrashLog(logging.Handler):
    """Fails the simulation on any logged crash, even one that a supervisor recovered from."""

    def __init__(self, checker: InvariantChecker) -> None:
        super().__init__()
        self._checker = checker

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.levelno >= logging.ERROR:
            self._checker.require(False, "crash", self.format(record))
