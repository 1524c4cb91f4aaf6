"""Detects running missions that make no progress. It reads the session index and makes no model request."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import trio

from missiond_protocol.activity import Stall
from missiond_protocol.events import Event

from ...actors.mission import MissionActor
from ...common.feed import Feed
from ...common.settings import Settings
from ...common.supervision import ChildSpec, Supervisor
from ...runtime import events as ev
from ...runtime.index.session_tree import Family
from ..base import Service
from ..control import last_turn
from ..control.controls import Controls
from ..missions import publish_activity
from ..notifications.notifier import Notifier
from .auto_recovery import AutoRecovery
from .pending_input import PendingInput
from .stall_candidates import CandidateFinder, TurnProgress

_MONITOR = ChildSpec("stall monitor", restart="permanent")


@dataclass(slots=True)
class _Watch:
    mission: MissionActor
    finder: CandidateFinder = field(default_factory=CandidateFinder)
    stalls: dict[tuple[str, str, float], Stall] = field(default_factory=dict)
    nudged_since: dict[str, float] = field(default_factory=dict)
    """For each actor, the start time of the last idle stall for which it was nudged."""
    next_check_at: float = math.inf


def _is_monitored(mission: MissionActor) -> bool:
    return mission.state.running or bool(last_turn.get_active_ids(mission))


@dataclass
class StallMonitor(Service):
    """One timer serves the whole project, and it is set only while a mission could stall."""

    pending_input: PendingInput
    auto_recovery: AutoRecovery
    controls: Controls
    notifier: Notifier
    supervisor: Supervisor
    feed: Feed
    clock: Callable[[], int]
    get_settings: Callable[[], Settings]
    is_checking: Callable[[MissionActor], bool]

    def __post_init__(self) -> None:
        self._watches: dict[str, _Watch] = {}
        self._due: dict[str, _Watch] = {}
        self._next_check_at = math.inf
        self._sleep_scope = trio.CancelScope()

    def start(self) -> None:
        self.pending_input.listeners.append(self.schedule_check)
        self.supervisor.start(_MONITOR, self._run)

    def list_stalls(self, mission: MissionActor) -> list[Stall]:
        watch = self._watches.get(mission.id)
        return list(watch.stalls.values()) if watch else []

    def get_retry_reasons(self, mission: MissionActor) -> dict[str, str]:
        """Return the provider's last error for each session whose request is being retried."""
        turns = self._watches[mission.id].finder.turns if mission.id in self._watches else {}
        return {session_id: turn.failure for session_id, turn in turns.items() if turn.failure}

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        self.schedule_check(mission)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        watch = self._watches.get(mission.id)
        if (
            watch
            and isinstance(event, ev.SessionEvent)
            and (turn := watch.finder.turns.get(event.session_id))
        ):
            if not turn.apply(event, self.get_settings().stalls) and not watch.stalls:
                return
            if isinstance(event, ev.TurnEnded):
                del watch.finder.turns[event.session_id]
        elif watch and isinstance(event, ev.TurnStarted):
            watch.finder.turns[event.session_id] = TurnProgress(trio.current_time())
            watch.finder.first_seen_at.pop(("idle", family.root.id), None)
            watch.finder.first_seen_at.pop(("silent", family.root.id), None)
        self.schedule_check(mission)

    def schedule_check(self, mission: MissionActor) -> None:
        if mission.id not in self._watches and _is_monitored(mission):
            self._watches[mission.id] = _Watch(mission)
        if watch := self._watches.get(mission.id):
            self._due[mission.id] = watch
            self._sleep_scope.cancel()

    async def _run(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._next_check_at) as self._sleep_scope:
                await trio.sleep(0 if self._due else math.inf)
            if (now := trio.current_time()) >= self._next_check_at:
                self._due |= {
                    key: watch for key, watch in self._watches.items() if watch.next_check_at <= now
                }
                later = (watch.next_check_at for watch in self._watches.values() if watch.next_check_at > now)
                self._next_check_at = min(later, default=math.inf)
            due, self._due = self._due, {}
            for watch in due.values():
                self._check(watch)

    def _check(self, watch: _Watch) -> None:
        mission, now, limits = watch.mission, trio.current_time(), self.get_settings().stalls
        previous, watch.stalls, watch.next_check_at = watch.stalls, {}, math.inf
        if _is_monitored(mission):
            asking_ids = {item.session_id for item in self.pending_input.list_waiting(mission)}
            if self.is_checking(mission):  # Waiting for a check is like waiting for a user.
                asking_ids.update(mission.state.actors)
            candidates = watch.finder.find(mission, asking_ids, limits)
        else:
            candidates = []
            del self._watches[mission.id]
        for cause, session_id, since, grace_s, detail in candidates:
            if (due_at := since + grace_s) > now:
                watch.next_check_at = min(watch.next_check_at, due_at)
                continue
            key, since_ms = (cause, session_id, since), self.clock() - round((now - since) * 1_000)
            watch.stalls[key] = previous.get(key) or Stall(
                cause=cause, session_id=session_id, since=since_ms, detail=detail
            )
            if key not in previous:
                self.notifier.announce(
                    mission, "stalled", f"{cause} {session_id} {since_ms}", f"is stalled. {detail}"
                )
            act_at = since + {"loop": limits.loop_pause_s, "idle": limits.idle_s}.get(cause, math.inf)
            if now < act_at:
                watch.next_check_at = min(watch.next_check_at, act_at)
            elif cause == "loop":
                self.controls.halt_automatically(mission, "loop", "kept repeating the same tool calls")
            elif watch.nudged_since.get(session_id) != since:
                watch.nudged_since[session_id] = since
                self.auto_recovery.start_nudge(mission, session_id)
        self._next_check_at = min(self._next_check_at, watch.next_check_at)
        if watch.stalls.keys() != previous.keys():
            publish_activity(self.feed, mission)
