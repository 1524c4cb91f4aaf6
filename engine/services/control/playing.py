"""Applies a stored Play: wakes the specialists concurrently, and then the coordinator."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from missiond_protocol import ids
from missiond_protocol.control import Control, Disposition, Receipt
from missiond_protocol.conversation import Delivery
from missiond_protocol.errors import Conflict, NotFound
from missiond_protocol.events import ControlRequested, Event

from ...actors.mission import MissionActor
from ...common.concurrency import Future, for_each
from ...common.errors import EXPECTED_ERRORS
from ...common.supervision import ChildSpec
from ...rules import prompts
from ...rules.controls import RecordReceipt
from ...rules.lifecycle import owes_report
from ...runtime.interface import RuntimeNotFoundError
from ...runtime.locations import Locations
from ...runtime.timeout import call_with_timeout
from ...runtime.values import Marker, OutgoingMessage
from ..base import Service
from ..sessions.lookup import ensure_coordinator, ensure_session
from ..sessions.roots import RootRegistry

_PLAY = ChildSpec("play", shutdown="wait")
_MAX_LISTED_SESSIONS = 32


async def was_started(mission: MissionActor) -> bool:
    """Return whether the coordinator has read the opening message. A failed read raises."""
    root_id = mission.state.coordinator_id
    was_delivered = mission.get_link(root_id).runtime.was_delivered
    with suppress(RuntimeNotFoundError):
        return await call_with_timeout(
            partial(was_delivered, root_id, ids.derive_start_message_id(mission.id))
        )
    return False


async def _has_finished_turn(mission: MissionActor, root_id: str) -> bool:
    """Return whether a Pause left nothing of the root's family to resume."""
    link, family = mission.get_link(root_id), mission.families[root_id]
    if not mission.state.last_pause:
        return True
    await call_with_timeout(family.wait_until_synced)
    if await link.discovery.read_inbox(family.root):
        return False
    session = await link.discovery.find_session(root_id)
    outcomes = (None, "succeeded") if root_id == mission.state.coordinator_id else ("succeeded",)
    is_finished = session is not None and session.outcome in outcomes
    return is_finished and not any(
        member.outcome == "interrupted" for member in family.members.values() if member.parent
    )


async def wait_for_play(mission: MissionActor) -> None:
    if mission.state.control and (play := mission.supervisor.find(_PLAY, mission.state.control.id)):
        await play.wait()


@dataclass
class Playing(Service):
    roots: RootRegistry
    locations: Locations

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        # Only the request starts an attempt. A Play that remains pending waits for the user to repeat it.
        if events and isinstance(events[0], ControlRequested) and events[0].action == "start":
            assert mission.state.control
            self.start_attempt(mission, mission.state.control)

    def start_attempt(self, mission: MissionActor, control: Control) -> Future[None]:
        return mission.supervisor.start(_PLAY, partial(self._play, mission, control), control.id)

    async def _play(self, mission: MissionActor, control: Control) -> None:
        coordinator_id = mission.state.coordinator_id
        errors: list[Exception] = []
        intact_ids = await self._resume_families(mission)

        async def wake_target(root_id: str) -> None:
            if not mission.state.control or mission.state.control.id != control.id:
                return
            wake = self._wake_coordinator if root_id == coordinator_id else self._wake_specialist
            try:
                receipt = Receipt(
                    session_id=root_id,
                    disposition=await wake(mission, control, root_id, root_id in intact_ids),
                )
                await mission.ask(RecordReceipt(control.id, receipt))
            except EXPECTED_ERRORS as error:
                errors.append(error)

        pending = mission.state.pending
        specialist_ids = [root_id for root_id in pending if root_id != coordinator_id]
        await for_each(specialist_ids, wake_target, max_concurrency=len(pending))
        if coordinator_id in pending:
            await wake_target(coordinator_id)
        if errors:
            raise errors[0]

    async def _resume_families(self, mission: MissionActor) -> set[str]:
        """Undo the last Pause's suspensions, and return the roots whose family has lost no turn since."""
        pause, intact_ids = mission.state.last_pause, set[str]()

        async def resume_root(root_id: str) -> None:
            if pause and mission.may_work and await self.roots.get(root_id).resume(mission) == pause.id:
                intact_ids.add(root_id)

        gated_ids = [root_id for root_id in mission.state.actors if mission.get_link(root_id).runtime.gate]
        await for_each(gated_ids, resume_root, max_concurrency=len(gated_ids))
        return intact_ids

    async def _wake_specialist(
        self, mission: MissionActor, control: Control, root_id: str, is_intact: bool
    ) -> Disposition:
        try:
            for task in filter(owes_report, mission.state.list_actor_tasks(root_id)):
                await ensure_session(self.locations, mission, root_id, task.execution, create=False)
        except Conflict, NotFound:
            return "target-unavailable"
        if is_intact and _has_suspended_work(mission, root_id):
            return "start-admitted"
        if mission.state.is_auto and await _has_finished_turn(mission, root_id):
            return "start-admitted"  # Its last message is its report.
        text = prompts.format_specialist_resume(mission.state, root_id)
        return await self._send(mission, control, root_id, ids.derive_message_id(control.id, root_id), text)

    async def _wake_coordinator(
        self, mission: MissionActor, control: Control, root_id: str, is_intact: bool
    ) -> Disposition:
        state = mission.state
        await ensure_coordinator(self.locations, mission)
        if (
            state.is_auto
            and (state.started or state.spec.plan)
            and await _has_finished_turn(mission, root_id)
        ):
            return "start-admitted"  # It is woken only when it has something to decide.
        # An earlier Play may have delivered the opening message without recording its receipt.
        if not (state.started or state.spec.plan) and not (
            state.play_count > 1 and await was_started(mission)
        ):
            text = state.origin.start_text or prompts.format_start(state)
            return await self._send(mission, control, root_id, ids.derive_start_message_id(mission.id), text)
        if is_intact and not _coordinator_needs_message(mission):
            return "start-admitted"
        text = await _build_resume_prompt(mission)
        return await self._send(mission, control, root_id, ids.derive_message_id(control.id, root_id), text)

    async def _send(
        self, mission: MissionActor, control: Control, root_id: str, message_id: str, text: str
    ) -> Disposition:
        if not mission.state.control or mission.state.control.id != control.id:
            raise Conflict("control-conflict", "A newer control has replaced this Play.")
        # Inputs parked by a Pause are steered. A queued message would wait for the turn that consumes them.
        delivery: Delivery = "steer" if mission.state.last_pause else "queue"
        marker = Marker(mission_id=mission.id, kind="lifecycle")
        message = OutgoingMessage(
            id=message_id, kind="synthetic", text=text, marker=marker, delivery=delivery
        )
        try:
            await self.roots.get(root_id).send(mission, message, urgent=True)
        except RuntimeNotFoundError:
            if await mission.get_link(root_id).discovery.find_session(root_id):
                raise
            return "target-unavailable"
        return "start-admitted"


def _has_suspended_work(mission: MissionActor, root_id: str) -> bool:
    """Return whether the last Pause suspended a turn, or a shell whose result will start one."""
    family, pause = mission.families[root_id], mission.state.last_pause
    receipts = [receipt for receipt in (pause.receipts if pause else ()) if receipt.session_id == root_id]
    if any(receipt.descendants and receipt.descendants.suspended for receipt in receipts):
        return True
    shells = mission.get_link(root_id).index.shells.values()
    return family.root.outcome == "succeeded" and any(shell.session_id in family.members for shell in shells)


def _coordinator_needs_message(mission: MissionActor) -> bool:
    state = mission.state
    dispositions = {receipt.disposition for receipt in (state.control.receipts if state.control else ())}
    if "target-unavailable" in dispositions or any(
        task.status == "dispatching" for task in state.tasks.values()
    ):
        return True
    awaits_specialist = (
        bool(dispositions) and mission.families[state.coordinator_id].root.outcome == "succeeded"
    )
    return not (awaits_specialist or _has_suspended_work(mission, state.coordinator_id))


async def _build_resume_prompt(mission: MissionActor) -> str:
    state, pause = mission.state, mission.state.last_pause
    link = mission.get_link(state.coordinator_id)
    summaries = [
        receipt.descendants
        for receipt in (pause.receipts if pause else ())
        if receipt.descendants and receipt.session_id == state.coordinator_id
    ]
    listed_ids = [session_id for summary in summaries for session_id in summary.sessions]
    task_key_by_session_id: dict[str, str | None] = {}

    async def record_if_still_interrupted(session_id: str) -> None:
        session = await link.discovery.find_session(session_id)
        if session and session.outcome == "interrupted" and session_id not in link.index.active:
            await link.discovery.find_root(session_id)
            member = link.index.members.get(session_id)
            await link.discovery.load_history([member] if member else [])
            assignment = member and member.assignment
            task_key_by_session_id[session_id] = (
                assignment[1] if assignment and assignment[0] == mission.id else None
            )

    await for_each(listed_ids, record_if_still_interrupted)
    # Sessions that have a task are the most useful to the coordinator, so they are listed first.
    interrupted = sorted(
        ((each, task_key_by_session_id[each]) for each in listed_ids if each in task_key_by_session_id),
        key=lambda pair: pair[1] is None,
    )
    unlisted_count = sum(summary.interrupted for summary in summaries) - len(listed_ids)
    receipts = state.control.receipts if state.control else []
    unavailable_ids = {
        receipt.session_id for receipt in receipts if receipt.disposition == "target-unavailable"
    }
    tasks = state.tasks.values()
    return prompts.format_coordinator_resume(
        state,
        interrupted=interrupted[:_MAX_LISTED_SESSIONS],
        others=len(interrupted[_MAX_LISTED_SESSIONS:]) + unlisted_count,
        incomplete=bool(pause and not pause.complete),
        dispatching=[task.key for task in tasks if task.status == "dispatching"],
        unavailable=[
            task.key for task in tasks if task.actor_session_id in unavailable_ids and owes_report(task)
        ],
    )
