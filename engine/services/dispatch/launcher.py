"""Starts the tasks that `rules/readiness.py` selects, and repeats each delivery until the runtime has it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from missiond_protocol.errors import Conflict, InvalidInput, NotFound, Unavailable
from missiond_protocol.events import Event, MissionRevised, PlanSet

from ...actors.mission import MissionActor
from ...common.errors import EXPECTED_ERRORS
from ...common.supervision import Backoff, ChildSpec
from ...rules import readiness, workers
from ..base import Service
from ..control.controls import Controls
from ..notifications.notifier import Notifier
from .dispatcher import Dispatcher
from .task_worktrees import TaskWorktrees

_START = ChildSpec("start of a task", backoff=Backoff((Unavailable,)))
_DELIVERY = ChildSpec("delivery of an assignment", backoff=Backoff((Unavailable,)))
_EARLY_WORKTREES = ChildSpec("early creation of worktrees")


@dataclass
class TaskLauncher(Service):
    dispatcher: Dispatcher
    worktrees: TaskWorktrees
    controls: Controls
    notifier: Notifier
    get_exceeded_limit: Callable[[MissionActor], str | None]

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        state = mission.state
        if not state.is_auto:
            return
        if state.awaits_approval and any(isinstance(each, MissionRevised | PlanSet) for each in events[-1:]):
            text = "has a plan that waits for your approval."
            self.notifier.announce(mission, "needs-you", f"plan {state.revision}", text)
        if not (state.accepts_work and self._may_start(mission)):
            return
        for key in readiness.select_tasks_to_start(state):
            mission.supervisor.start(_START, partial(self._start_task, mission, key), key, rerun=True)
        running = readiness.list_running_tasks(state)
        for task in running:
            if task.status == "dispatching":
                deliver = partial(self._deliver, mission, task.key)
                connected = mission.get_link(task.actor_session_id or "").index.connected
                mission.supervisor.start(_DELIVERY, deliver, task.key, rerun=True, wakeup=connected)
        # Early work waits until no start is in progress, so that it delays none.
        if readiness.uses_task_worktrees(state) and running and not readiness.is_starting(mission.state):
            mission.supervisor.start(_EARLY_WORKTREES, partial(self._create_early, mission), rerun=True)

    def _may_start(self, mission: MissionActor) -> bool:
        return mission.may_work and not self.get_exceeded_limit(mission)

    async def _start_task(self, mission: MissionActor, key: str) -> None:
        state = mission.state
        if not (self._may_start(mission) and key in readiness.select_tasks_to_start(state)):
            return
        location = state.directory
        if readiness.uses_task_worktrees(state):
            try:
                location = await self.worktrees.prepare(mission, state.tasks[key])
            except (Conflict, InvalidInput, NotFound) as error:
                cause = f"The worktree of task {key} could not be prepared. {error}"
                self.controls.pause_for_fault(mission, cause)
                return
        try:
            if self._may_start(mission):
                await mission.ask(workers.StartTask(key, location))
        except InvalidInput as error:
            await mission.ask(workers.FailTask(key, error.message))
        except Conflict as error:
            if error.code != "budget-exhausted":  # That pauses the mission by itself.
                self.controls.pause_for_fault(mission, f"Task {key} cannot start. {error}")

    async def _deliver(self, mission: MissionActor, key: str) -> None:
        task = mission.state.tasks[key]
        if task.status != "dispatching" or not (mission.state.accepts_work and self._may_start(mission)):
            return
        try:
            await self.dispatcher.start_attempt(mission, task).result()
        except (Conflict, NotFound, InvalidInput) as error:
            if error.code not in ("mission-not-running", "task-withdrawn"):
                await mission.ask(workers.FailTask(key, error.message))

    async def _create_early(self, mission: MissionActor) -> None:
        """The runtime takes longer to load a new directory than all the other steps of a start together."""
        for key in readiness.select_upcoming_tasks(mission.state):
            if (
                self._may_start(mission)
                and not readiness.is_starting(mission.state)
                and key in mission.state.tasks
            ):
                with suppress(*EXPECTED_ERRORS):  # The task's start repeats the step, and reports a failure.
                    await self.worktrees.create_early(mission, mission.state.tasks[key])
