"""A user's requests about a plan that missiond dispatches."""

from msgspec.structs import replace

from missiond_protocol.api.missions import MissionReply
from missiond_protocol.api.plans import ApprovePlan, ParsePlan, RetryTask
from missiond_protocol.plan_file import PlanFile, parse_plan_file

from ..rules.plans import ApprovePlanCommand, freeze_task
from ..rules.workers import RetryTaskCommand
from ..services.task_selections import check_task_selections
from ..supervisors.kernel import KernelTree
from ..supervisors.project import Project


async def parse_plan(tree: KernelTree, request: ParsePlan) -> PlanFile:
    return parse_plan_file(request.text)


async def approve_plan(project: Project, request: ApprovePlan) -> MissionReply:
    mission = await project.missions.get_existing(request.mission_id)
    state = mission.state
    command = ApprovePlanCommand(request.request_id, request.expected_revision, request.plan)
    if command.decide(state, 0) and request.plan:
        contracts = [freeze_task(state, task) for task in request.plan.tasks]
        await check_task_selections(project.links, state.directory, state.spec, contracts)
        has_checks = any(task.checks for task in request.plan.tasks)
        if has_checks and not (state.origin.branch or project.sites.has_start(mission)):
            await project.sites.record_start(
                mission.id, state.directory, replace(state.spec, plan=request.plan)
            )
    await mission.ask(command)
    return MissionReply(mission=mission.get_snapshot())


async def retry_task(project: Project, request: RetryTask) -> MissionReply:
    mission = await project.missions.get_existing(request.mission_id)
    await mission.ask(RetryTaskCommand(request.request_id, request.task_key))
    return MissionReply(mission=mission.get_snapshot())
