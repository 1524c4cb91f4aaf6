"""Building and sending Play, Pause and Stop."""

from missiond_protocol.api.missions import ControlMission, MissionView
from missiond_protocol.control import Action
from missiond_protocol.errors import MissionError
from missiond_protocol.mission import MissionMap

from .connection import new_request_id
from .environment import get_command_environment
from .scope import Scope


def build_control(mission: MissionMap, action: Action, *, share_checkout: bool = False) -> ControlMission:
    """Build the request for `action`. A pending control reuses its request id, which completes it."""
    last = mission.control
    return ControlMission(
        workspace_id=mission.project_id,
        mission_id=mission.id,
        action=action,
        request_id=last.request_id if last and last.pending and last.action == action else new_request_id(),
        environment=get_command_environment() if action == "start" else None,
        share_checkout=share_checkout,
    )


def needs_play(mission: MissionMap) -> bool:
    """Whether Play would change the state of `mission`, or return an error that the user should see."""
    unconfirmed = mission.control is not None and bool(mission.control.pending)
    return mission.status != "active" or mission.run_state != "running" or unconfirmed


def send_control(
    scope: Scope, mission: MissionMap, action: Action, *, share_checkout: bool = False
) -> MissionView:
    """Send `action` and return the resulting view. A pending control is not an error."""
    request = build_control(mission, action, share_checkout=share_checkout)
    try:
        scope.perform(request)
    except MissionError as error:
        view = scope.get_view(mission.project_id, mission.id)
        last = view.mission.control
        is_pending = error.code == "control-pending" and last and last.request_id == request.request_id
        was_paused = (
            error.code == "control-conflict" and action == "pause" and view.mission.run_state == "paused"
        )
        if not (is_pending or was_paused):
            raise
        return view
    return scope.get_view(mission.project_id, mission.id)
