"""Reads the last message of an idle family, which in `auto` mode is a report."""

from dataclasses import dataclass
from functools import partial

import trio

from ...actors.mission import MissionActor
from ...runtime import events as ev
from ...runtime.index.session_index import RESULT_GRACE_S
from ...runtime.index.session_tree import Family
from ...runtime.timeout import call_with_timeout
from ..base import Service
from ..observation import Observation
from ..supervision.pending_input import PendingInput

IDLE_EVENTS = (ev.TurnEnded, ev.ShellEnded, ev.InputRemoved, ev.QuestionClosed, ev.SessionDeleted, type(None))
"""The events after which a family may have become idle."""

_MAX_SUMMARY_LENGTH = 20_000


@dataclass
class AnswerReader(Service):
    pending_input: PendingInput

    def __post_init__(self) -> None:
        self._result_deadlines: dict[str, float] = {}
        """By root id: until when background work that has ended may still wake the family."""

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        root_id = family.root.id
        is_background_end = isinstance(event, ev.ShellEnded) or (
            isinstance(event, ev.TurnEnded) and event.session_id != root_id
        )
        if is_background_end and mission.state.is_auto and not self.has_active_turn(mission, root_id):
            now = trio.current_time()
            unexpired = {key: at for key, at in self._result_deadlines.items() if at > now}
            self._result_deadlines = unexpired | {root_id: now + RESULT_GRACE_S}

    def has_active_turn(self, mission: MissionActor, root_id: str) -> bool:
        """A family that is not synced counts as active."""
        family = mission.families.get(root_id)
        if not (family and family.is_synced):
            return True
        return not mission.get_link(root_id).index.active.isdisjoint(family.members)

    def is_idle(self, mission: MissionActor, root_id: str) -> bool:
        """Return whether the family has no turn, shell, queued input or open question."""
        if self.has_active_turn(mission, root_id):
            return False
        observation = Observation(mission, {root_id: mission.families[root_id]})
        members = observation.members[root_id]
        return not (
            any(member.inbox for member in members.values())
            or any(shell.session_id for shell in observation.list_shells(root_id))
            or any(item.session_id in members for item in self.pending_input.list_waiting(mission))
        )

    async def read_answer(self, mission: MissionActor, root_id: str, prompt_id: str | None) -> str | None:
        """Return the last message of an idle root, or None if its turn has not ended with one.

        `prompt_id` is an input that must precede the message. It rules out the answer of an earlier turn.
        """
        while self.is_idle(mission, root_id) and (  # noqa: ASYNC110 - it waits for a deadline
            (deadline := self._result_deadlines.get(root_id, 0)) > trio.current_time()
        ):
            await trio.sleep_until(deadline)
        if not self._has_answered(mission, root_id):
            return None
        runtime = mission.get_link(root_id).runtime
        if prompt_id and not await call_with_timeout(partial(runtime.was_delivered, root_id, prompt_id)):
            return None
        match (await call_with_timeout(partial(runtime.read_transcript, root_id, limit=1))).messages:
            case [message] if message.role == "assistant" and message.finished and not message.error:
                if self._has_answered(mission, root_id):
                    return message.text.strip()[:_MAX_SUMMARY_LENGTH]
        return None

    def _has_answered(self, mission: MissionActor, root_id: str) -> bool:
        return self.is_idle(mission, root_id) and mission.families[root_id].root.outcome == "succeeded"
