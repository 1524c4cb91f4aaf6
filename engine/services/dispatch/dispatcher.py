"""Sends a task's assignment to its root session once the dispatch has been committed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from missiond_protocol import ids
from missiond_protocol.errors import Unavailable
from missiond_protocol.events import Event, TaskDispatching
from missiond_protocol.plan import Task

from ...actors.mission import MissionActor
from ...actors.root import Precondition
from ...common.concurrency import Future
from ...common.supervision import ChildSpec
from ...rules import delegation, prompts
from ...rules.lifecycle import require_accepts_work
from ...rules.prompts.workers import format_return
from ...runtime.interface import RuntimeCallError
from ...runtime.locations import Locations
from ...runtime.values import Marker, OutgoingMessage
from ..base import Service
from ..sessions.lookup import ensure_session
from ..sessions.roots import RootRegistry

_DISPATCH = ChildSpec("dispatch", shutdown="wait")


class TaskNotWithdrawn(Precondition):
    task_key: str

    async def check(self, mission: MissionActor, root_id: str) -> None:
        if (task := mission.state.tasks[self.task_key]).status == "withdrawn":
            raise delegation.make_withdrawn_error(task)


@dataclass
class Dispatcher(Service):
    roots: RootRegistry
    locations: Locations

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        for event in events:
            # In `auto` mode `TaskLauncher` starts the attempts, and repeats them.
            if isinstance(event, TaskDispatching) and not mission.state.is_auto:
                self.start_attempt(mission, mission.state.tasks[event.task_key])

    def start_attempt(self, mission: MissionActor, task: Task) -> Future[None]:
        """Start one attempt to deliver the assignment of a `dispatching` task, or join the attempt in progress."""
        return mission.supervisor.start(
            _DISPATCH, partial(self._dispatch, mission, task), task.admission_id or ""
        )

    async def _dispatch(self, mission: MissionActor, task: Task) -> None:
        """The session id and the message id are stored, so every step is idempotent."""
        root_id = task.actor_session_id
        assert root_id
        assert task.admission_id
        require_accepts_work(mission.state)
        is_returned = task.progress and task.progress.rejection_count
        format_prompt = format_return if is_returned else prompts.format_assignment
        message = OutgoingMessage(
            id=task.admission_id,
            kind="user",
            text=format_prompt(mission.state, task),
            marker=Marker(mission_id=mission.id, kind="assignment"),
            delivery=task.delivery or "queue",
        )
        try:
            is_new = root_id == ids.derive_specialist_id(mission.id, task.id)
            await ensure_session(self.locations, mission, root_id, task.execution, create=is_new)
            await self.roots.get(root_id).send(mission, message, precondition=TaskNotWithdrawn(task.key))
        except RuntimeCallError as error:
            text = f"Task {task.key} is recorded, but its assignment may not have arrived. {error}"
            raise Unavailable("dispatch-pending", f"{text} Repeat this same call.") from None
        await mission.ask(delegation.AcknowledgeDispatch(task.key, task.admission_id))
