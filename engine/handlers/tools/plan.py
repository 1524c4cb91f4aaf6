"""`mission_revise` and `mission_briefing`: they write to the map and send nothing."""

from missiond_protocol.tools import Brief, Revise

from ...rules import briefings, revision
from ...services.task_selections import check_task_selections
from .caller import Caller
from .delegate import check_model_choices, check_selections
from .results import Result, describe_change


async def revise_plan(caller: Caller, call: Revise) -> Result:
    mission = await caller.get_coordinated_mission(call.mission_id)
    caller.require_same_location(mission)
    if revision.derive_revision_id(mission.state, call) not in mission.state.fingerprints:
        added = revision.list_added_contracts(mission.state, call)
        check_model_choices(mission, added)
        if (state := mission.state).is_auto:
            await check_task_selections(caller.project.links, state.directory, state.spec, added)
        else:
            await check_selections(mission, added)
    revised = await mission.ask(revision.RevisePlan(call))
    if mission.state.is_auto:
        waits_for = (
            "The person must approve the plan first"
            if mission.state.awaits_approval
            else "missiond runs the tasks"
        )
        result = describe_change(mission.state, "revised" if revised else "existing")
        return result | {"next": f"{waits_for}. End your turn."}
    task_keys = [
        *(retirement.task_key for retirement in call.retire_tasks),
        *(contract.key for contract in call.add_tasks),
        *(update.task_key for update in call.dependency_updates),
    ]
    return describe_change(mission.state, "revised" if revised else "existing", task_keys)


async def publish_briefing(caller: Caller, call: Brief) -> Result:
    mission = await caller.get_coordinated_mission(call.mission_id)
    caller.require_same_location(mission)
    published = await mission.ask(briefings.PublishBriefing(call))
    return describe_change(mission.state, "briefed" if published else "existing")
