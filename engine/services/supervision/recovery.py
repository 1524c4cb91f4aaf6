"""Recovery: one message that prompts an actor whose family is verified to be idle."""

from functools import partial
from itertools import count

from missiond_protocol import ids
from missiond_protocol.errors import Conflict, Unavailable
from missiond_protocol.plan import Task

from ...actors.mission import MissionActor
from ...actors.root import Precondition
from ...rules import prompts
from ...rules.lifecycle import can_transition, require_accepts_work
from ...runtime.interface import RuntimeCallError, RuntimeNotFoundError
from ...runtime.timeout import call_with_timeout
from ...runtime.values import Marker, OutgoingMessage
from ..observation import Observation
from ..sessions.roots import RootRegistry


class RecoveryIsNeeded(Precondition):
    task_key: str | None
    allowed_input_id: str | None
    """The only input that may be queued in the family. None allows any."""

    async def check(self, mission: MissionActor, root_id: str) -> None:
        if Observation(mission).get_actor_state(root_id) in ("running", "background", "form", "permission"):
            raise _make_busy_error()
        link, location = mission.get_link(root_id), mission.state.get_actor(root_id).location
        active_ids = await link.read_active_sessions()
        shells = await call_with_timeout(partial(link.runtime.list_shells, location))
        questions = await call_with_timeout(partial(link.runtime.list_questions, location))
        queued_ids = {item.id for item in await call_with_timeout(partial(link.runtime.list_inbox, root_id))}

        observation = Observation(mission)
        members = observation.members.get(root_id, {})
        queued_ids.update(item_id for member in members.values() if member.parent for item_id in member.inbox)
        joined_at = mission.get_join_time(root_id)
        shells = [shell for shell in shells if link.index.to_local_time(shell.started_at) >= joined_at]
        if (
            not active_ids.isdisjoint(members)
            or (self.allowed_input_id and queued_ids - {self.allowed_input_id})
            or any(shell.session_id in (None, *members) for shell in shells)
            or any(question.is_global or question.session_id in members for question in questions)
        ):
            raise _make_busy_error()
        if not members or observation.get_actor_state(root_id) == "unknown":
            raise _make_unknown_error()
        if self.task_key and not can_transition(mission.state.tasks[self.task_key], "report"):
            raise Conflict("recovery-conflict", f"Task {self.task_key} no longer waits for a report.")


class Recovery:
    """Recovers the specialist of `task`, or the coordinator if `task` is None.

    With `after_restart`, queued inputs do not prevent the recovery, because nothing else would deliver them.
    """

    def __init__(
        self, roots: RootRegistry, mission: MissionActor, task: Task | None, *, after_restart: bool = False
    ) -> None:
        self._mission = mission
        self._task = task
        self._after_restart = after_restart
        self._root = roots.get((task and task.actor_session_id) or mission.state.coordinator_id)
        self._message_id: str | None = None

    async def attempt(self) -> None:
        """Send the message. Repeating this after a failure still results in one message."""
        require_accepts_work(self._mission.state)
        try:
            if not (self._message_id and await self._was_delivered(self._message_id)):
                await self._send()
        except RuntimeNotFoundError:
            raise Conflict("recovery-conflict", "That session no longer exists.") from None
        except RuntimeCallError:
            raise _make_unknown_error() from None

    async def _send(self) -> None:
        mission, task = self._mission, self._task
        self._message_id = self._message_id or await self._find_next_message_id()
        precondition = RecoveryIsNeeded(
            task.key if task else None, None if self._after_restart else self._message_id
        )
        await precondition.check(mission, self._root.session_id)
        build_prompt = prompts.format_restart_recovery if self._after_restart else prompts.format_recovery
        message = OutgoingMessage(
            id=self._message_id,
            kind="synthetic",
            text=build_prompt(mission.state, task),
            marker=Marker(mission_id=mission.id, kind="recovery"),
        )
        await self._root.send(mission, message, precondition=precondition)

    async def _find_next_message_id(self) -> str:
        """Return the first undelivered id, so that concurrent recoveries collapse into one message."""
        purpose = ("report", self._task.key) if self._task else ("coordinator", "")
        for attempt in count(1):
            message_id = ids.derive_message_id(self._mission.id, *purpose, str(attempt))
            if not await self._was_delivered(message_id):
                break
        return message_id

    async def _was_delivered(self, message_id: str) -> bool:
        root_id = self._root.session_id
        return await call_with_timeout(
            partial(self._mission.get_link(root_id).runtime.was_delivered, root_id, message_id)
        )


def _make_busy_error() -> Conflict:
    return Conflict("recovery-busy", "That session or its family is working, or waits for an answer.")


def _make_unknown_error() -> Unavailable:
    return Unavailable("recovery-unknown", "That session's family could not be verified as idle. Try again.")
