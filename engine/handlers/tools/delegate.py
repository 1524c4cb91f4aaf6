"""`mission_delegate`: declare a task, and send an independent one to its root."""

from collections.abc import Iterable

from msgspec.structs import replace

from missiond_protocol.errors import InvalidInput, NotFound
from missiond_protocol.mission import Actor
from missiond_protocol.plan import Contract, Independent, Native
from missiond_protocol.selection import Execution, Profiles
from missiond_protocol.tools import Delegate

from ...actors.mission import MissionActor
from ...rules import contracts, delegation, selection
from ...rules.lifecycle import can_transition, require_accepts_work
from ...runtime.link import get_named_link
from ...runtime.values import Session
from ...services.runtime_selection import prepare_runtime
from ...services.sessions.lookup import make_execution_conflict, read_joining_root
from ...supervisors.project import Project
from .caller import Caller
from .results import Result, describe_change, get_launch_details


async def delegate_task(caller: Caller, call: Delegate) -> Result:
    mission = await caller.get_coordinated_mission(call.mission_id)
    caller.require_same_location(mission)
    existing = mission.state.tasks.get(call.task_key)
    mode, spec = call.execution_mode, mission.state.spec
    # The most frequent call selects nothing, so it builds its contract only once, in the actor.
    if call.execution or spec.profiles or mission.state.runtime_names or _has_cost_budget(mission):
        contract = contracts.freeze_contract(mission.state, call.task_key, call)
        mode = contract.execution_mode
        if existing is None:
            check_model_choices(mission, [contract])
            await check_selections(mission, [contract])
    if existing and isinstance(existing.execution_mode, Independent) and can_transition(existing, "dispatch"):
        await check_selections(mission, [existing])
    if isinstance(mode, Independent):
        return await _delegate_independent(caller.project, mission, call)
    declared = await mission.ask(delegation.DelegateTask(call, None))
    state = mission.state
    result = describe_change(state, "declared" if declared else "existing", [call.task_key])
    return result | get_launch_details(state, state.tasks[call.task_key])


def _has_cost_budget(mission: MissionActor) -> bool:
    return bool((budget := mission.state.spec.budget) and budget.cost)


def check_model_choices(mission: MissionActor, new: Iterable[Contract]) -> None:
    state, profiles = mission.state, mission.state.spec.profiles or Profiles()
    for contract in new:
        name = contracts.get_runtime_name(state, contract.execution)
        link, execution = get_named_link(mission.links, name), contract.execution or Execution()
        if link is mission.get_link(state.coordinator_id) and (link.has_subagents or not execution.agent):
            continue
        permitted = [
            profiles.coordinator,
            *profiles.roles.values(),
            *(each.execution for each in state.tasks.values()),
        ]
        selection.check_model_choice(
            replace(execution, runtime=name or link.name),
            (
                replace(each, runtime=contracts.get_runtime_name(state, each) or mission.links[None].name)
                for each in permitted
                if each
            ),
        )


async def check_selections(mission: MissionActor, new: Iterable[Contract]) -> None:
    state, checks_price = mission.state, _has_cost_budget(mission)
    for contract in new:
        if checks_price or selection.is_specific(contract.execution):
            require_accepts_work(state)
            link = get_named_link(
                mission.links, name := contracts.get_runtime_name(state, contract.execution)
            )
            if link is not mission.get_link(state.coordinator_id):
                await prepare_runtime(mission.links, name, state.directory)
            catalog = await link.get_catalog(state.directory)
            selection.check_execution(
                catalog, contract.execution, as_subagent=isinstance(contract.execution_mode, Native)
            )
            selection.check_budget(
                catalog, selection.resolve_task_model(catalog, contract), state.spec.budget
            )


async def _delegate_independent(project: Project, mission: MissionActor, call: Delegate) -> Result:
    existing = mission.state.tasks.get(call.task_key)
    execution = contracts.freeze_contract(mission.state, call.task_key, call).execution
    session = (
        None
        if existing and existing.actor_session_id
        else await _read_target(project, mission, call, execution)
    )
    target = (
        None
        if session is None
        else Actor(
            session_id=session.id,
            kind="specialist",
            title=session.title,
            roles=[call.role],
            location=session.directory,
            joined_at=project.context.clock(),
            runtime=contracts.get_runtime_name(mission.state, execution),
        )
    )
    await mission.ask(delegation.DelegateTask(call, target))
    task = mission.state.tasks[call.task_key]
    if task.status != "dispatching":
        return describe_change(
            mission.state, "blocked" if task.status == "blocked" else "existing", [task.key]
        )
    if session and mission.state.is_preexisting(session.id):
        project.usage.record_baseline(mission, session)
    await project.dispatcher.start_attempt(mission, task).result()
    return describe_change(mission.state, "dispatched", [task.key])


async def _read_target(
    project: Project, mission: MissionActor, call: Delegate, execution: Execution | None
) -> Session | None:
    if call.target_session_id is None:
        return None
    if call.target_session_id == mission.state.coordinator_id:
        raise InvalidInput("invalid-target", "You cannot be your own specialist. Leave out targetSessionID.")
    delegation.check_root_is_created(mission.state, call.target_session_id)
    link = get_named_link(mission.links, contracts.get_runtime_name(mission.state, execution))
    if (
        call.target_session_id in mission.state.actors
        and mission.get_link(call.target_session_id) is not link
    ):
        raise make_execution_conflict(call.target_session_id)
    try:
        session = await read_joining_root(link, project.locations, call.target_session_id)
    except NotFound:
        raise NotFound(
            "target-missing", "That session does not exist. Leave out targetSessionID for a new one."
        ) from None
    project.admission.check_session_free(session.id, mission.id, "target-claimed")
    if not selection.is_matching_execution(session.execution, execution):
        raise make_execution_conflict(session.id)
    if _has_cost_budget(mission):
        catalog = await link.get_catalog(session.directory)
        selection.check_price(catalog, selection.resolve_root_model(catalog, session.execution))
    return session
