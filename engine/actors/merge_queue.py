"""The merge queue actor: verifies and merges one mission's submitted tasks, one at a time and in order."""

from typing import Protocol

from missiond_protocol.dispatch import TaskMerge
from missiond_protocol.errors import Conflict
from missiond_protocol.plan import Task

from ..common.message import Message
from ..common.supervision import ChildSpec
from ..rules.lifecycle import can_transition
from ..rules.workers import AcceptSubmission, ReturnTask
from .base import Actor
from .mission import MissionActor


class WorkRejectedError(Conflict):
    """A conflict or a failed check, which the task's worker can fix."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__("work-rejected", reason)
        self.output = output


class TaskIntegrator(Protocol):
    async def integrate(self, mission: MissionActor, task: Task) -> TaskMerge | None:
        """Verify the task's work and advance the mission's branch, if it has one. It must be idempotent."""


class Merge(Message[None]):
    task_key: str


class MergeQueueActor(Actor[Merge]):
    """It is the only code that moves the branch while tasks run. The journal has the queue's content."""

    spec = ChildSpec("merge queue", shutdown="wait")

    def __init__(self, mission: MissionActor, integrator: TaskIntegrator) -> None:
        super().__init__(mission.supervisor)
        self._mission = mission
        self._integrator = integrator

    async def handle(self, message: Merge) -> None:
        mission = self._mission
        task = mission.state.tasks[message.task_key]
        if not (mission.may_work and can_transition(task, "report") and task.is_submitted):
            return
        try:
            merge = await self._integrator.integrate(mission, task)
        except WorkRejectedError as error:
            await mission.ask(ReturnTask(task.key, task.admission_id, error.message, error.output))
        else:
            await mission.ask(AcceptSubmission(task.key, task.admission_id, merge))
