"""The worktree section of a mission's report."""

from rich.console import RenderableType

from missiond_protocol.api.worktrees import GetWorktree
from missiond_protocol.errors import MissionError
from missiond_protocol.mission import MissionMap

from .connection import Connection
from .output import to_heading, to_line
from .views.mission import render_changes, render_merge_hint


def render_branch_report(connection: Connection, mission: MissionMap) -> list[RenderableType]:
    """Render the changes on the branch of `mission`. A Git error is rendered instead of raised."""
    if not mission.worktree:
        return []
    try:
        request = GetWorktree(workspace_id=mission.project_id, mission_id=mission.id)
        worktree = connection.perform(request)
    except MissionError as error:
        return [to_heading(f"Branch {mission.branch}"), to_line(error.message, "yellow")]
    if worktree.error:
        return [to_heading(f"Branch {mission.branch}"), to_line(worktree.error, "yellow")]
    return [
        *render_changes(worktree),
        *(() if mission.status == "active" else render_merge_hint(mission, worktree)),
    ]
