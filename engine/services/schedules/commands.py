"""Applies a schedule's stored order to the mission of its run. Every step is idempotent."""

from contextlib import suppress
from dataclasses import dataclass

from missiond_protocol.api.schedules import ScheduleSpec
from missiond_protocol.base import narrow_record
from missiond_protocol.control import Receipt
from missiond_protocol.errors import Conflict
from missiond_protocol.mission import PassageOf
from missiond_protocol.spec import MissionSpec, extract_spec

from ...actors.mission import MissionActor
from ...actors.schedule import ScheduleActor
from ...rules import schedule_watch, triggers
from ...rules.controls import RecordReceipt, RequestControl, derive_control_id
from ...rules.lifecycle import CONTROL_VALID_FROM
from ...rules.schedules import RecordControlApplied, RecordCursors, RunControl
from ...runtime.link import RuntimeLink
from ..control.controls import Controls
from ..control.playing import was_started
from ..creation import Creation, MissionFactory
from .sources import read_new_messages


def to_mission_spec(spec: ScheduleSpec) -> MissionSpec:
    return narrow_record(extract_spec(spec, objective=spec.instructions), MissionSpec)


@dataclass
class RunCommands:
    factory: MissionFactory
    controls: Controls
    link: RuntimeLink
    """The runtime of the watched conversations."""

    async def create_mission(self, schedule: ScheduleActor, mission: MissionActor) -> None:
        stored = schedule.current
        assert stored.pending
        messages = await read_new_messages(self.link, stored.spec, stored.cursors)
        start_text, cursors = schedule_watch.build_start_message(stored.spec.instructions, messages)
        # The cursors are stored before the mission, so that the consumed messages are known after any crash.
        await schedule.ask(RecordCursors(cursors))
        creation = Creation(
            spec=to_mission_spec(stored.spec),
            directory=stored.spec.directory,
            schedule_run=PassageOf(schedule_id=schedule.id, passage_id=stored.pending.passage.id),
            start_text=start_text + triggers.format_events(stored.pending),
        )
        await self.factory.create(mission.id, creation)

    async def apply_order(self, schedule: ScheduleActor, mission: MissionActor, order: RunControl) -> None:
        """The caller must not await between reading `order` and this call, or a Play could follow a newer halt."""
        state = mission.state
        if order.action in ("pause", "stop"):
            await self.halt(mission, order.action, order.request_id)
        elif (
            derive_control_id(mission.id, order.request_id) in state.fingerprints
            or state.run_state == "running"
        ):
            await self._complete_play(mission)
        elif state.active and (state.run_state == "prepared" or order.action == "resume"):
            await self.controls.execute(mission, RequestControl("start", order.request_id))
        await schedule.ask(RecordControlApplied(order))

    async def halt(self, mission: MissionActor, action: str, request_id: str) -> None:
        state = mission.state
        if action == "stop" and state.exists and state.run_state != "stopped":
            await self.controls.execute(mission, RequestControl("stop", request_id))
        elif action == "pause" and state.active and state.run_state in CONTROL_VALID_FROM["pause"]:
            # The mission may be paused or may end while this request is queued.
            with suppress(Conflict):
                await self.controls.execute(mission, RequestControl("pause", request_id))
        if mission.state.halted_at is not None:
            await self.controls.wait_for_receipts(mission)

    async def _complete_play(self, mission: MissionActor) -> None:
        """Check first whether an unacknowledged start message arrived, because resending it wakes the session."""
        play = mission.state.control
        if play is None or play.action != "start" or not play.pending:
            return
        if not (mission.state.started or mission.state.last_pause) and await was_started(mission):
            receipt = Receipt(session_id=mission.state.coordinator_id, disposition="start-admitted")
            await mission.ask(RecordReceipt(play.id, receipt))
        await self.controls.wait_for_receipts(mission)
