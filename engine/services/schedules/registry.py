"""A project's schedules. Routes the events of each run's mission to the timer of its schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from missiond_protocol.errors import Conflict
from missiond_protocol.events import Event

from ...actors.mission import MissionActor
from ...actors.schedule import SCHEDULES, ExecuteOnce, ScheduleActor
from ...common.feed import Feed
from ...common.supervision import Supervisor
from ...journal.project import ProjectJournal
from ...rules.schedules import MAX_SCHEDULES, StoredSchedule
from ...rules.triggers import QueueEvent
from ...runtime import events as ev
from ...runtime.index.session_tree import Family
from ..base import Service
from .timer import Timer

_ENDING_EVENTS = (ev.TurnEnded, ev.ShellEnded, ev.QuestionClosed, ev.InputRemoved, ev.SessionDeleted)


@dataclass
class ScheduleRegistry(Service):
    create_timer: Callable[[ScheduleActor], Timer]
    journal: ProjectJournal
    supervisor: Supervisor
    feed: Feed
    clock: Callable[[], int]

    def __post_init__(self) -> None:
        self.timers: dict[str, Timer] = {}
        """One for each schedule that exists or is being created."""
        self._actors: WeakValueDictionary[str, ScheduleActor] = WeakValueDictionary()

    async def load(self) -> None:
        for schedule_id, stored in await self.journal.scan(SCHEDULES):
            self.timers[schedule_id] = self.create_timer(self._create_actor(schedule_id, stored))

    def start(self) -> None:
        for timer in self.timers.values():
            timer.wake()

    def on_runtime_connected(self) -> None:
        self.start()

    def is_busy(self) -> bool:
        return any(timer.schedule.stored and timer.schedule.stored.has_work for timer in self.timers.values())

    def get(self, schedule_id: str) -> ScheduleActor:
        """Return the actor for `schedule_id`, also if the schedule does not exist."""
        return self._actors.get(schedule_id) or self._create_actor(schedule_id, None)

    def reserve_capacity(self, schedule: ScheduleActor) -> None:
        if len(self.timers) >= MAX_SCHEDULES:
            raise Conflict(
                "recurrence-capacity",
                f"This project has its {MAX_SCHEDULES} schedules. Delete one first.",
            )
        self.timers[schedule.id] = self.create_timer(schedule)

    def on_schedule_changed(self, schedule: ScheduleActor) -> None:
        if schedule.stored:
            self.timers.setdefault(schedule.id, self.create_timer(schedule)).wake()
        elif timer := self.timers.pop(schedule.id, None):
            timer.wake()

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        if timer := self._find_timer(mission):
            timer.on_mission_changed(mission)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        if timer := self._find_timer(mission):
            timer.notify_activity(may_complete=event is None or isinstance(event, _ENDING_EVENTS))
            if event is None:
                timer.schedule.publish_change()

    async def finalize(self, mission: MissionActor) -> None:
        """Keep a run's mission open until the run is archived, so that its families are followed until idle.

        Any other mission is passed to the mission-end triggers. It is archived only after they have stored it.
        """
        state = mission.state
        if state.exists and not (state.is_schedule_run or mission.is_finalized):
            summary = f"\n{state.final.summary}" if state.final else ""
            event = QueueEvent(
                "mission", f"The mission {mission.id}, “{state.label}”, ended as {state.status}.{summary}"
            )
            for schedule in [timer.schedule for timer in self.timers.values()]:
                stored = schedule.stored
                if (
                    stored
                    and stored.state == "running"
                    and stored.spec.triggers
                    and state.status in stored.spec.triggers.mission_end
                ):
                    await schedule.ask(ExecuteOnce(f"mission:{mission.id}", "event", event))
        if timer := self._find_timer(mission):
            await timer.schedule.changed.wait_until(lambda: not self._find_timer(mission))

    def _create_actor(self, schedule_id: str, stored: StoredSchedule | None) -> ScheduleActor:
        actor = ScheduleActor(schedule_id, stored, self.supervisor, self.journal, self.feed, self.clock, self)
        self._actors[schedule_id] = actor
        return actor

    def _find_timer(self, mission: MissionActor) -> Timer | None:
        """Return the timer of the schedule whose pending run is `mission`."""
        run = mission.state.revision and mission.state.origin.passage
        timer = self.timers.get(run.schedule_id) if run else None
        pending = timer and timer.schedule.stored and timer.schedule.stored.pending
        return timer if pending and pending.passage.mission_id == mission.id else None
