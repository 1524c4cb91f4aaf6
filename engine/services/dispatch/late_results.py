"""Work that a task's family leaves running in the background.

The runtime passes a subagent's answer to its parent once. What the subagent says after a background job has
woken it reaches nobody, so this service forwards it to the coordinator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import trio

from missiond_protocol import events, ids
from missiond_protocol.plan import Task

from ...actors.mission import MissionActor
from ...common.supervision import Backoff, ChildSpec
from ...journal.table import Table
from ...rules.prompts import late_results as prompts
from ...runtime import events as ev
from ...runtime.index.session_index import RESULT_GRACE_S
from ...runtime.index.session_tree import Family, Member
from ...runtime.interface import RuntimeNotFoundError
from ...runtime.timeout import call_with_timeout
from ...runtime.values import Marker, OutgoingMessage
from ..base import Service
from ..mission_records import MissionRecords
from ..observation import Observation
from ..sessions.roots import RootRegistry

PENDING_RESULTS = Table("late-result", bool)
"""Keyed by subagent id. True once a rejected report has promised the coordinator a message."""

_MAX_MESSAGES = 50
_INDEX_TIMEOUT_S = 10
_FORWARDING = ChildSpec("forwarding of late results", backoff=Backoff())


async def wait_for_index(mission: MissionActor, root_id: str) -> None:
    """Wait until the index has seen the end of every ended turn, since a tool call can overtake the event stream."""
    link, family = mission.get_link(root_id), mission.families[root_id]
    ended_ids = (link.index.active & family.members.keys()) - await call_with_timeout(
        link.runtime.list_active_sessions
    )
    with trio.move_on_after(_INDEX_TIMEOUT_S):
        await family.changed.wait_until(lambda: link.index.active.isdisjoint(ended_ids))


@dataclass
class LateResults(Service):
    pending: MissionRecords[bool]
    roots: RootRegistry

    async def load(self) -> None:
        await self.pending.load()

    def list_unfinished_work(self, mission: MissionActor, task: Task) -> list[str]:
        """List the sessions and shells of `task` that still run, and the results that the coordinator has not
        read.
        """
        if task.actor_session_id:
            family = mission.families.get(task.actor_session_id)
            return self._list_running(mission, family.root, ignores_own_turn=True) if family else []
        found, pending = [], self.pending[mission.id]
        for member in Observation(mission).get_conversations().get(task.key, ()):
            is_unread = member.id in pending or any(
                item_id.startswith(_get_message_prefix(mission, member))
                for item_id in member.family.root.inbox
            )
            found += self._list_running(mission, member) or [f"the result of {member.id}"] * is_unread
        return found

    def promise_result(self, mission: MissionActor, task: Task) -> None:
        """Make sure that a coordinator that ends its turn now is woken when the task's family is idle."""
        for member in Observation(mission).get_conversations().get(task.key, ()):
            if member.parent and (
                member.id in self.pending[mission.id] or self._is_detached(mission, member)
            ):
                self.pending.set(mission.id, member.id, True)

    def on_commit(self, mission: MissionActor, committed: Sequence[events.Event]) -> None:
        if mission.state.active:
            self._schedule_forwarding(mission)
        else:
            self.pending.clear(mission.id)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        if isinstance(event, ev.TurnEnded | ev.InputQueued):
            member = family.members.get(event.session_id)
            if member and member.parent and member.assignment and member.assignment[0] == mission.id:
                self._track_subagent(mission, member, event)
        if event is None or isinstance(event, ev.TurnEnded | ev.ShellEnded | ev.SessionDeleted):
            self._schedule_forwarding(mission)

    def _track_subagent(
        self, mission: MissionActor, member: Member, event: ev.TurnEnded | ev.InputQueued
    ) -> None:
        if isinstance(event, ev.TurnEnded):
            is_late = event.outcome == "succeeded" and bool(self._list_running(mission, member))
        elif event.item.origin == "subagent-call":
            self.pending.set(mission.id, member.id, None)  # This call returns the answer itself.
            return
        else:
            is_late = (
                event.item.origin in prompts.RESULT_ORIGINS
                and member.id not in mission.get_link(member.family.root.id).index.active
            )
        if is_late and mission.may_work and member.id not in self.pending[mission.id]:
            self.pending.set(mission.id, member.id, False)

    def _is_detached(self, mission: MissionActor, member: Member) -> bool:
        """Return whether the member's family runs while no subagent call is known to wait for it."""
        assert member.parent
        is_awaited = member.foreground or member.id in member.parent.result_deadlines
        return not is_awaited and bool(self._list_running(mission, member))

    def _list_running(
        self, mission: MissionActor, top: Member, *, ignores_own_turn: bool = False
    ) -> list[str]:
        index, joined_at = (
            mission.get_link(top.family.root.id).index,
            mission.get_join_time(top.family.root.id),
        )
        session_ids = {member.id for member in top.iter_subtree(joined_at)}
        active_ids = (session_ids - {top.id} if ignores_own_turn else session_ids) & index.active
        return [f"session {session_id}" for session_id in sorted(active_ids)] + [
            f"shell {shell.id}"
            for shell in index.shells.values()
            if shell.session_id in session_ids
            and not shell.foreground
            and index.to_local_time(shell.started_at) >= joined_at
        ]

    def _schedule_forwarding(self, mission: MissionActor) -> None:
        if self.pending[mission.id]:
            mission.supervisor.start(_FORWARDING, partial(self._forward_results, mission), rerun=True)

    async def _forward_results(self, mission: MissionActor) -> None:
        idle_ids = [each for each in self.pending[mission.id] if self._is_idle(mission, each)]
        if idle_ids:
            await trio.sleep(RESULT_GRACE_S)  # The job that has just ended may be about to wake its session.
        for session_id in idle_ids:
            if session_id in self.pending[mission.id] and self._is_idle(mission, session_id):
                await self._forward_result(mission, session_id)

    def _is_idle(self, mission: MissionActor, session_id: str) -> bool:
        family = mission.families.get(mission.state.coordinator_id)
        if not (mission.may_work and not mission.state.pending and family and family.is_synced):
            return False
        return session_id not in family.members or not self._list_running(mission, family.members[session_id])

    async def _forward_result(self, mission: MissionActor, session_id: str) -> None:
        link = mission.get_link(mission.state.coordinator_id)
        state, member = mission.state, link.index.members.get(session_id)
        task = state.tasks.get(member.assignment[1]) if member and member.assignment else None
        if member and task and task.status != "withdrawn":
            try:
                read = partial(link.runtime.read_transcript, session_id, limit=_MAX_MESSAGES)
                messages = (await call_with_timeout(read)).messages
            except RuntimeNotFoundError:
                messages = []
            if not self._is_idle(mission, session_id):
                return
            answer = prompts.find_late_answer(messages)
            if answer is not None or self.pending[mission.id].get(session_id):
                version = ids.compute_fingerprint([messages[0].id if messages else "", state.play_count])[:12]
                message = OutgoingMessage(
                    id=_get_message_prefix(mission, member) + version,
                    kind="synthetic",
                    text=prompts.format_late_result(state, task, session_id, answer),
                    marker=Marker(mission_id=mission.id, kind="report"),
                    delivery="steer",
                )
                await self.roots.get(state.coordinator_id).send(mission, message)
        if self._is_idle(mission, session_id):
            self.pending.set(mission.id, session_id, None)


def _get_message_prefix(mission: MissionActor, member: Member) -> str:
    return ids.derive_message_id(mission.id, "late-result", member.id)
