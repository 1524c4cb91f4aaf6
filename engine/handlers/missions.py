"""A user's requests that create or change a mission: controls, edits, messages, update requests and recovery."""

from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.api.missions import ControlMission, CreateMission, EditMission, MissionReply
from missiond_protocol.api.people import Admitted, Recover, RequestUpdate, Say, UpdateReply
from missiond_protocol.base import narrow_record
from missiond_protocol.errors import Conflict
from missiond_protocol.selection import Profiles
from missiond_protocol.spec import Budget, MissionSpec

from ..actors.mission import MissionActor
from ..rules import mission_crud, selection
from ..rules.contracts import get_runtime_name
from ..rules.controls import RequestControl, derive_control_id
from ..rules.lifecycle import (
    awaits_report,
    is_task_open,
    require_accepts_work,
    require_active,
    require_revision,
)
from ..runtime.link import get_named_link
from ..runtime.values import OutgoingMessage
from ..services.creation import Creation
from ..services.supervision.recovery import Recovery
from ..supervisors.project import Project


async def create_mission(project: Project, request: CreateMission) -> MissionReply:
    creation = Creation(
        spec=narrow_record(request, MissionSpec),
        directory=request.directory,
        coordinator_id=request.coordinator_session_id,
    )
    mission_id = ids.derive_mission_id(project.id, request.request_id)
    if request.parent_mission_id:
        creation = await project.follow_ups.resolve(mission_id, request.parent_mission_id, request)
    mission = await project.factory.create(
        mission_id, creation, request.environment, share_checkout=request.share_checkout
    )
    return MissionReply(mission=mission.get_snapshot())


async def control_mission(project: Project, request: ControlMission) -> MissionReply:
    mission = await project.missions.get_existing(request.mission_id)
    state, command = (
        mission.state,
        RequestControl(request.action, request.request_id, request.expected_revision),
    )
    if request.action == "start" and state.active:
        is_new = derive_control_id(mission.id, request.request_id) not in state.fingerprints
        if is_new and state.run_state != "running":
            project.locations.require_usable(state.directory)
            if limit := project.usage.get_exceeded_limit(mission):
                raise Conflict(
                    "budget-exhausted", f"The mission has crossed its {limit} budget. Raise it to go on."
                )
        # A Play that is rejected, or that wakes no session, does not replace the environment.
        wakes_sessions = (
            not mission.unrecorded_halt and command.decide(state, 0)
            if is_new
            else state.pending and state.run_state == "running"
        )
        if request.environment is not None and (wakes_sessions or mission.environment is None):
            mission.environment = request.environment
    with project.sharing.guard_first_play(mission, request):
        if (
            request.action == "start"
            and state.active
            and not (state.play_count or state.started or state.origin.branch)
        ):
            await project.sites.record_start(mission.id, state.directory, state.spec)
        await project.controls.execute(mission, command)
    return MissionReply(mission=mission.get_snapshot())


async def edit_mission(project: Project, request: EditMission) -> MissionReply:
    mission = await project.missions.get_existing(request.mission_id)
    await _check_added_limits(mission, request.budget or Budget())
    if request.checks and not (mission.state.origin.branch or project.sites.has_start(mission)):
        await project.sites.record_start(
            mission.id, mission.state.directory, replace(mission.state.spec, checks=request.checks)
        )
    await mission.ask(mission_crud.EditCommand(request))
    return MissionReply(mission=mission.get_snapshot())


async def _check_added_limits(mission: MissionActor, requested: Budget) -> None:
    """Reject a new limit on cost or tokens that one of the mission's runtimes or models cannot enforce."""
    state = mission.state
    current, profiles = state.spec.budget or Budget(), state.spec.profiles or Profiles()
    added = Budget(
        cost=None if current.cost else requested.cost, tokens=None if current.tokens else requested.tokens
    )
    if added == Budget():
        return
    planned = [
        *profiles.roles.values(),
        *(task.execution for task in state.tasks.values() if is_task_open(task)),
    ]
    selections = [
        (get_runtime_name(state, each), each) for each in [profiles.coordinator, *filter(None, planned)]
    ]
    selections += [
        (state.runtime_names.get(root_id), family.root.session.execution)
        for root_id, family in mission.families.items()
    ]
    links = {name: get_named_link(mission.links, name) for name, _ in selections}
    for name, link in links.items():
        if added.cost or not link.has_subagents:
            catalog = await link.get_catalog(state.directory)
            for index, (selected_name, execution) in enumerate(selections):
                is_root = index == 0 or name != state.spec.runtime_name
                resolve = selection.resolve_root_model if is_root else selection.resolve_model
                if selected_name == name:
                    selection.check_budget(catalog, resolve(catalog, execution), added)


async def send_message(project: Project, request: Say) -> Admitted:
    mission = await project.missions.get_existing(request.mission_id)
    require_active(mission.state)
    if (run_state := mission.state.run_state) != "running":
        raise Conflict(
            "mission-not-running", f"The mission is {run_state}. Play it first, or edit its notes."
        )
    message_id = ids.derive_message_id(mission.id, "person", request.request_id)
    message = OutgoingMessage(id=message_id, kind="user", text=request.text, delivery="steer")
    await project.roots.get(mission.state.coordinator_id).send(mission, message)
    return Admitted(mission=mission.get_snapshot())


async def request_update(project: Project, request: RequestUpdate) -> UpdateReply:
    mission = await project.missions.get_existing(request.mission_id)
    update = await project.update_requests.send(
        mission, request.request_id, request.language, confirmed=request.confirm
    )
    return UpdateReply(update=update)


async def recover_actor(project: Project, request: Recover) -> Admitted:
    mission = await project.missions.get_existing(request.mission_id)
    require_accepts_work(mission.state)
    require_revision(mission.state, request.expected_revision)
    task = mission.state.tasks.get(request.task_key or "")
    if request.target == "coordinator" and request.task_key:
        raise Conflict("recovery-conflict", "Recovery of the coordinator takes no task key.")
    if request.target == "report" and not (task and awaits_report(task)):
        raise Conflict(
            "recovery-conflict", "Recovery of a report needs a dispatched task that still lacks one."
        )
    await Recovery(project.roots, mission, task).attempt()
    return Admitted(mission=mission.get_snapshot())
