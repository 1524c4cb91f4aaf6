"""Requests about the Git worktrees that missions were given."""

from missiond_protocol.api import worktrees as api

from ..supervisors.project import Project


async def list_worktrees(project: Project, request: api.ListWorktrees) -> api.WorktreeList:
    return api.WorktreeList(worktrees=await project.worktrees.list_worktrees(outline=request.outline))


async def get_worktree(project: Project, request: api.GetWorktree) -> api.Worktree:
    return await project.worktrees.get_worktree(request.mission_id)


async def remove_worktree(project: Project, request: api.RemoveWorktree) -> api.Worktree:
    if cancelled := await project.worktrees.cancel_creation(request.mission_id):
        return cancelled
    return await project.worktree_remover.remove(request.mission_id, force=request.force)
