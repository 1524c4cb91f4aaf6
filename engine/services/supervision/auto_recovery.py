"""Automatic recovery: the nudges that a mission allows, and one recovery after a restart has ended a turn."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import trio

from missiond_protocol.errors import Conflict, Unavailable
from missiond_protocol.events import Event

from ...actors.mission import MissionActor
from ...common.concurrency import retry
from ...common.supervision import ChildSpec
from ...journal.table import Table
from ...rules.lifecycle import awaits_report
from ...runtime import events as ev
from ...runtime.index.session_tree import Family
from ...runtime.interface import RuntimeCallError, RuntimeRequestError
from ...runtime.timeout import call_with_timeout
from ..base import Service
from ..mission_records import MissionRecords
from ..observation import Observation
from ..sessions.roots import RootRegistry
from .pending_input import PendingInput
from .recovery import Recovery

_log = logging.getLogger(__name__)

NUDGE_COUNTS = Table("nudges", int)
"""Keyed by the number of task reports so far, so that each new report resets the count."""
BUSY_ROOTS = Table("at-work", bool)
"""The actors whose family was last seen working or is being woken. One that is then found idle was interrupted."""

_RELEVANT_EVENTS = (ev.TurnStarted, ev.TurnEnded, ev.QuestionAsked, type(None))
_RESUME_GRACE_S = 2
"""A runtime that runs as a service resumes its sessions by itself within this time of a restart."""

_NUDGE = ChildSpec("nudge")
_RESTART_RECOVERY = ChildSpec("restart recovery")


def is_recovering(mission: MissionActor) -> bool:
    """Return whether an automatic recovery is in progress. It may still end without sending a message."""
    return any(
        mission.supervisor.find(spec, root_id)
        for spec in (_NUDGE, _RESTART_RECOVERY)
        for root_id in mission.state.actors
    )


@dataclass
class AutoRecovery(Service):
    nudge_counts: MissionRecords[int]
    busy_roots: MissionRecords[bool]
    pending_input: PendingInput
    roots: RootRegistry

    async def load(self) -> None:
        await self.nudge_counts.load()
        await self.busy_roots.load()

    def may_nudge(self, mission: MissionActor, root_id: str) -> bool:
        family = mission.families.get(root_id)
        if family is None or self._get_nudge_count(mission) >= mission.state.spec.nudges:
            return False
        # After a restart the reason is None, and the interrupt may have come from a user.
        return not (family.root.outcome == "interrupted" and family.root.reason in ("user", None))

    def start_nudge(self, mission: MissionActor, root_id: str) -> None:
        mission.supervisor.start(_NUDGE, partial(self._nudge, mission, root_id), root_id)

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        if not mission.state.running:
            self.busy_roots.clear(mission.id)
        if not mission.is_open:
            self.nudge_counts.clear(mission.id)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        root_id = family.root.id
        was_answered = isinstance(event, ev.QuestionClosed) and event.answered
        if not mission.state.running or not (was_answered or isinstance(event, _RELEVANT_EVENTS)):
            return
        if self._is_working(mission, family):
            self.busy_roots.set(mission.id, root_id, True)
        elif event is None:
            if family.is_synced and root_id in self.busy_roots[mission.id]:
                recover = partial(self._recover_after_restart, mission, family)
                mission.supervisor.start(_RESTART_RECOVERY, recover, root_id)
        elif not (isinstance(event, ev.TurnEnded) and event.reason == "shutdown"):
            self.busy_roots.set(mission.id, root_id, None)

    def _get_nudge_count(self, mission: MissionActor) -> int:
        return self.nudge_counts[mission.id].get(str(len(mission.state.reports)), 0)

    async def _nudge(self, mission: MissionActor, root_id: str) -> None:
        if self.may_nudge(mission, root_id):
            # The count is stored first, so a crash can lose a nudge but cannot add one.
            await self.nudge_counts.save(
                mission.id, str(len(mission.state.reports)), self._get_nudge_count(mission) + 1
            )
            await self._recover(mission, root_id, after_restart=False)

    def _is_working(self, mission: MissionActor, family: Family) -> bool:
        """A family that only waits for answers needs no recovery: its forms are stored, and an answer wakes it."""
        asking_ids = {
            item.session_id for item in self.pending_input.list_waiting(mission) if item.kind == "form"
        }
        active_ids = mission.get_link(family.root.id).index.active
        working_ids = Observation(mission).get_working_ids(asking_ids) if asking_ids else active_ids
        return not family.members.keys().isdisjoint(working_ids)

    async def _recover_after_restart(self, mission: MissionActor, family: Family) -> None:
        await trio.sleep(_RESUME_GRACE_S)
        root_id = family.root.id
        if root_id not in self.busy_roots[mission.id] or not family.is_synced:
            return
        state = Observation(mission).get_actor_state(root_id)
        if state in ("idle-without-report", "queued") or (
            state == "idle" and await _has_unfinished_turn(mission, root_id)
        ):
            await self._recover(mission, root_id, after_restart=True)
        elif mission.get_link(root_id).index.active.isdisjoint(family.members):
            self.busy_roots.set(mission.id, root_id, None)

    async def _recover(self, mission: MissionActor, root_id: str, *, after_restart: bool) -> None:
        task = next(filter(awaits_report, mission.state.list_actor_tasks(root_id)), None)
        if not task and root_id != mission.state.coordinator_id:
            return
        recovery = Recovery(self.roots, mission, task, after_restart=after_restart)

        async def run_attempt() -> None:
            # A turn that has completed in the meantime needs no restart recovery.
            if not after_restart or root_id in self.busy_roots[mission.id]:
                await recovery.attempt()

        try:
            await retry(run_attempt, (Unavailable,), initial_delay_s=1)
        except Conflict as error:
            _log.info("Recovery skipped: session_id=%s reason=%s", root_id, error)


async def _has_unfinished_turn(mission: MissionActor, root_id: str) -> bool:
    """A coordinator that waits for specialists owes no report, but its own turn may have been interrupted."""
    if root_id != mission.state.coordinator_id:
        return False
    read = partial(
        call_with_timeout, partial(mission.get_link(root_id).runtime.read_transcript, root_id, limit=1)
    )
    messages = (await retry(read, (RuntimeCallError,), exclude=(RuntimeRequestError,))).messages
    return not all(
        message.role == "assistant" and message.finished and not (message.tool_calls or message.error)
        for message in messages
    )
