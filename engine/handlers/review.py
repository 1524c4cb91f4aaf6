"""Requests to read a mission's diff and check logs, and to land its work."""

from missiond_protocol.api import review as api

from ..rules.readiness import uses_task_worktrees
from ..supervisors.project import Project


async def get_diff(project: Project, request: api.GetDiff) -> api.Diff:
    mission = await project.missions.get_existing(request.mission_id)
    if request.task_key and uses_task_worktrees(mission.state):
        task = mission.state.get_task(request.task_key)
        return await project.integrator.read_diff(mission, task, with_patches=not request.stat)
    return await project.diffs.read(mission, request.task_key, with_patches=not request.stat)


async def get_check_log(project: Project, request: api.GetCheckLog) -> api.CheckLog:
    mission = await project.missions.get_existing(request.mission_id)
    return project.check_runner.read_log(mission, request.run_id, request.offset)


async def land_mission(project: Project, request: api.LandMission) -> api.LandingReply:
    mission = await project.missions.get_existing(request.mission_id)
    landing = await project.lander.land(mission, request)
    return api.LandingReply(landing=landing, worktree=await project.worktrees.get_worktree(mission.id))
