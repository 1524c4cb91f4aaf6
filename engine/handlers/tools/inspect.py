"""`mission_inspect`: read the map, a task, the catalog or one's missions, or start a mission."""

from msgspec import to_builtins
from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.errors import Conflict
from missiond_protocol.mission import MissionMap
from missiond_protocol.parsing import make_input_error
from missiond_protocol.plan import Native
from missiond_protocol.spec import MissionBrief
from missiond_protocol.tools import Inspect

from ...actors.mission import MissionActor
from ...journal.mission_tables import HANDOFFS, list_memberships
from ...runtime.index.session_tree import ignore_event
from ...services.creation import Creation
from ...services.observation import Observation
from ...services.supervision.transcript_verifier import TranscriptVerifier
from ..activity import describe_conversations, observe
from .caller import Caller, make_child_session_error
from .results import Result, get_launch_details

_MAX_LISTED_MISSIONS = 100


async def inspect_mission(caller: Caller, call: Inspect) -> Result:
    if caller.is_descendant and (call.start or call.list):
        raise make_child_session_error()
    if call.list:
        if call != Inspect(list=True, page=call.page):
            raise make_input_error("list is used alone. Leave out the other arguments.")
        return _redact_result(caller, await caller.find_current_mission(), await _list_missions(caller))
    if call.start and (call.task_key or call.mission_id):
        raise make_input_error("start cannot be combined with taskKey or missionID.")
    mission = (
        await _start_mission(caller, call.start) if call.start else await _find_readable_mission(caller, call)
    )
    result = (
        await _describe_task(caller, mission, call.task_key)
        if mission and call.task_key
        else _describe_mission(caller, mission)
    )
    if call.catalog:
        result["catalog"] = to_builtins(await caller.link.get_catalog(caller.directory))
        result["catalog"].pop("origin", None)  # a model has no use for the runtime's address
    return _redact_result(caller, mission, result)


def _redact_result(caller: Caller, mission: MissionActor | None, result: Result) -> Result:
    if mission is None:
        return result
    reader = None if caller.is_descendant else caller.session_id
    return mission.state.playbook.redact(mission.state, reader, result)


async def _find_readable_mission(caller: Caller, call: Inspect) -> MissionActor | None:
    if call.mission_id:
        named = await caller.project.missions.get(call.mission_id)
        prepared_by = named.state.origin.prepared_by if named.state.exists else None
        if prepared_by and prepared_by.coordinator_session_id == caller.session_id:
            return named
    elif not call.task_key:
        current = await caller.find_current_mission()
        return current if current and current.state.exists else None
    return await caller.get_mission(call.mission_id)


def _describe_mission(caller: Caller, mission: MissionActor | None) -> Result:
    playbooks = caller.project.context.playbooks.values()
    return {
        "mission": mission and to_builtins(_trim_check_runs(replace(mission.get_snapshot(), plan=None))),
        **({"launched": launched} if mission and (launched := _list_launched(mission)) else {}),
        "actor": mission and to_builtins(mission.state.actors.get(caller.session_id)),
        "playbook": mission and mission.state.playbook.describe(),
        "playbooks": [
            {"id": each.id, "name": each.name, "description": each.description} for each in playbooks
        ],
    }


def _trim_check_runs(snapshot: MissionMap) -> MissionMap:
    """Keep the output of the latest run only, since it would fill the model's context."""
    runs = snapshot.check_runs
    return replace(snapshot, check_runs=[*(replace(run, output="") for run in runs[:-1]), *runs[-1:]])


def _list_launched(mission: MissionActor) -> Result:
    """List the sessions of ready tasks: a native task stays `ready` while its subagent works."""
    if not mission.state.ready:
        return {}
    observation = Observation(mission)
    return {
        key: to_builtins(describe_conversations(observation, members))
        for key, members in observation.get_conversations().items()
        if key in mission.state.ready
    }


async def _describe_task(caller: Caller, mission: MissionActor, key: str) -> Result:
    task = mission.state.get_task(key)
    observed: Result = {}
    if isinstance(task.execution_mode, Native) and task.status != "withdrawn":
        observation = await observe(caller.project, mission)
        sessions = describe_conversations(observation, observation.get_conversations().get(key, []))
        observed = {
            **get_launch_details(mission.state, task),
            "conversations": {
                "sessions": to_builtins(sessions),
                "complete": observation.families[mission.state.coordinator_id].is_synced,
            },
            **await mission.state.playbook.findings(
                mission.state, task, TranscriptVerifier(caller.project.provenance, mission)
            ),
        }
    state = mission.state
    return {
        "missionID": state.id,
        "revision": state.revision,
        "frontier": state.frontier,
        "task": to_builtins(state.tasks[key]),
    } | observed


async def _list_missions(caller: Caller) -> Result:
    project = caller.project
    handoffs = await project.context.journal.scan(
        HANDOFFS, prefix=f"{caller.session_id}/", limit=_MAX_LISTED_MISSIONS
    )
    memberships = await list_memberships(project.context.journal, caller.session_id)
    relations = {mission_id: "prepared" for _, mission_id in handoffs}
    relations |= {membership.mission_id: "member" for membership in memberships[:_MAX_LISTED_MISSIONS]}
    states = [(await project.missions.get(mission_id)).state for mission_id in relations]
    return {
        "missions": [
            {
                "id": state.id,
                "title": state.label,
                "relation": relations[state.id],
                "template": state.spec.template,
                "status": state.status,
                "runState": state.run_state,
                "revision": state.revision,
                "createdAt": state.origin.at,
                "summary": state.final and state.final.summary,
            }
            for state in sorted(
                (state for state in states if state.exists), key=lambda state: -state.origin.at
            )
        ]
    }


async def _start_mission(caller: Caller, brief: MissionBrief) -> MissionActor:
    project = caller.project
    creation = Creation(spec=caller.build_spec(brief), coordinator_id=caller.session_id, prepared=False)
    if caller.owner and caller.owner.state.revision:
        origin = caller.owner.state.origin
        if origin.fingerprint == creation.fingerprint and caller.owner.state.active:
            return caller.owner
        if (
            origin.prepared
            or origin.coordinator.session_id != caller.session_id
            or not caller.owner.state.active
        ):
            raise Conflict(
                "already-member", f"You are an actor of the mission {caller.owner.id}. Go on with that one."
            )
        raise Conflict(
            "request-conflict",
            f"You have started the mission {caller.owner.id}. Change it with mission_revise.",
        )
    memberships = await list_memberships(project.context.journal, caller.session_id)
    if (former := await caller.find_current_mission()) and former.halted_at is not None:
        await _require_user_input_since(caller, former.halted_at)
    coordinated = sum(membership.is_coordinator for membership in memberships)
    return await project.factory.create(
        ids.derive_mission_id(project.id, caller.session_id, str(coordinated)), creation
    )


async def _require_user_input_since(caller: Caller, halted_at: int) -> None:
    """Prevent a stopped agent from continuing under a new mission without a user's request."""
    with caller.link.index.follow_temporarily(
        caller.session_id, caller.directory, ignore_event, read=False
    ) as family:
        await caller.link.discovery.load_history([family.root])
        if not family.root.get_first_user_input_time(max(halted_at, family.halted_at)):
            message = "Your mission has ended, and only a person can ask for another. Do no more work."
            raise Conflict("already-member", message)
