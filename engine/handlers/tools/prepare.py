"""`mission_prepare`: hand work over to a separate mission, which only a user can start."""

from missiond_protocol import ids
from missiond_protocol.errors import Conflict, MissionError, Unavailable
from missiond_protocol.mission import PreparedBy
from missiond_protocol.tools import Prepare

from ...rules.lifecycle import require_active
from ...services.creation import Creation
from .caller import Caller
from .results import Result


async def prepare_mission(caller: Caller, call: Prepare) -> Result:
    parent, project = await caller.get_coordinated_mission(None, allow_schedule_run=False), caller.project
    mission_id = ids.derive_mission_id(project.id, parent.id, caller.session_id, call.request_id)
    if not (await project.missions.get(mission_id)).state.revision:
        require_active(parent.state)
        caller.require_same_location(parent)
    creation = Creation(
        spec=caller.build_spec(call),
        directory=parent.state.directory,
        prepared_by=PreparedBy(mission_id=parent.id, coordinator_session_id=caller.session_id),
    )
    try:
        state = (await project.factory.create(mission_id, creation, parent.environment)).state
    except MissionError as error:
        raise _translate_error(error) from None
    return {
        "disposition": "prepared",
        "missionID": state.id,
        "title": state.label,
        "status": state.status,
        "runState": state.run_state,
        "revision": state.revision,
    }


def _translate_error(error: MissionError) -> MissionError:
    match error.code:
        case "mission-deleted":
            return error
        case "request-conflict":
            return Conflict("prepare-conflict", "You used this requestID for other input. Use a new one.")
        case "creation-uncertain":
            return Unavailable(
                "prepare-uncertain",
                "The mission may be prepared. Call again with the same requestID to find out.",
            )
        case _ if isinstance(error, Unavailable):
            return Unavailable("prepare-unavailable", error.message)
        case _:
            return type(error)("prepare-refused", f"Nothing was created. {error.message}")
