"""The commands for Play, Pause and Stop, and for their receipts."""

from missiond_protocol import ids
from missiond_protocol.control import Action, PauseReason, Receipt
from missiond_protocol.errors import Conflict, Unavailable
from missiond_protocol.events import ControlApplied, ControlRequested, Event
from missiond_protocol.plan import Task

from .fold import list_targets
from .lifecycle import (
    CONTROL_VALID_FROM,
    is_replay,
    owes_report,
    require_active,
    require_exists,
    require_journal_capacity,
    require_revision,
)
from .state import MissionCommand, MissionState

_VERBS = {"start": "played", "pause": "paused"}


def derive_control_id(mission_id: str, request_id: str) -> str:
    return ids.derive_event_id(mission_id, "mission.control-requested", request_id)


class RequestControl(MissionCommand):
    action: Action
    request_id: str
    expected_revision: int | None = None
    pause_reason: PauseReason | None = None
    pause_detail: str | None = None

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        event_id = derive_control_id(mission.id, self.request_id)
        require_exists(mission)
        if is_replay(mission, event_id, self.action):
            return []
        require_revision(mission, self.expected_revision)
        targets = list_targets(mission)
        if self.action == "start":
            require_active(mission)
            if mission.pending:
                raise make_pending_error(mission)
            resumed_ids = {task.actor_session_id for task in mission.tasks.values() if _needs_resume(task)}
            targets = [
                target for target in targets if target.session_id in {mission.coordinator_id, *resumed_ids}
            ]
        elif self.action == "pause" and not mission.active:
            raise Conflict("mission-finished", f"The mission has ended as {mission.status}.")
        if mission.run_state not in CONTROL_VALID_FROM[self.action]:
            raise Conflict(
                "control-conflict",
                f"The mission is {mission.run_state}, so it cannot be {_VERBS[self.action]}.",
            )
        if self.action == "start" or mission.run_state == "stopped":
            require_journal_capacity(mission, 1 + len(targets))
        event = ControlRequested(
            id=event_id,
            at=now,
            fingerprint=self.action,
            action=self.action,
            request_id=self.request_id,
            targets=targets,
            pause_reason=self.pause_reason,
            pause_detail=self.pause_detail,
        )
        return [event]


class RecordReceipt(MissionCommand):
    """Record a receipt, unless its control has been superseded."""

    control_id: str
    receipt: Receipt

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        if (
            not mission.control
            or mission.control.id != self.control_id
            or self.receipt.session_id not in mission.pending
        ):
            return []
        event_id = ids.derive_event_id(
            mission.id, "mission.control-applied", self.control_id, self.receipt.session_id
        )
        return [ControlApplied(id=event_id, at=now, control_id=self.control_id, receipt=self.receipt)]


def make_pending_error(mission: MissionState, cause: str = "") -> Unavailable:
    control = mission.control
    assert control
    if control.action == "start":
        name, hint = "Play", f"Repeat it with the request id {control.request_id}, or pause the mission."
    else:
        name, hint = f"The {control.action}", "missiond keeps trying."
    message = f"{name} is recorded, but has not reached {', '.join(control.pending)}. {cause} {hint}"
    return Unavailable("control-pending", " ".join(message.split()))


def _needs_resume(task: Task) -> bool:
    return owes_report(task) and task.status != "dispatching" and not task.is_submitted
