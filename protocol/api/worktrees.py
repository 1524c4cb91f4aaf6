"""Requests about the Git worktrees that missions were given."""

from typing import Annotated, Literal

from msgspec import Meta, field

from ..base import Record
from .base import MissionRequest, WorkspaceRequest


class FileChange(Record):
    path: str
    added: int
    removed: int
    binary: bool = False


class Worktree(Record):
    mission_id: str = field(name="missionID")
    label: str = ""
    """That of its mission, also if the mission was deleted."""
    directory: str
    branch: str
    exists: bool = True
    changes: list[FileChange] = []
    """Since the worktree was made, committed or not."""
    uncommitted: bool = False
    unmerged: bool = False
    error: str | None = None
    """Why Git cannot read it. `changes`, `uncommitted` and `unmerged` are then unknown."""
    progress: str | None = None
    """The current step, while it is being created."""
    recovery_directory: str | None = None
    """Where its removal moved the files that existed nowhere else."""
    recovered_paths: list[str] = []


class WorktreeList(Record):
    worktrees: list[Worktree]


class PrunedItem(Record):
    kind: Literal["worktree", "branch", "logs", "text", "snapshots"]
    mission_id: str = field(name="missionID")
    """Empty for `snapshots`, which the missions of a checkout share."""
    name: str
    kept_because: str | None = None
    recovery_directory: str | None = None


class PruneReply(Record):
    items: list[PrunedItem]


class Prune(WorkspaceRequest[PruneReply]):
    """Remove the landed worktrees and branches and the check logs of old missions, and deleted missions' text."""

    route = "POST /prune"
    older_than_days: Annotated[float, Meta(ge=0, le=100_000)] = 30
    dry_run: bool = False


class ListWorktrees(WorkspaceRequest[WorktreeList]):
    """List the missions' worktrees, those of deleted missions too."""

    route = "GET /worktrees"
    outline: Annotated[
        bool, Meta(description="True runs no Git command, and leaves `changes` and the flags from it empty.")
    ] = False


class GetWorktree(MissionRequest[Worktree]):
    """Read a mission's branch and what changed on it."""

    route = "GET /worktrees/{missionID}"


class RemoveWorktree(MissionRequest[Worktree]):
    """Remove a worktree that is not in use, or cancel its creation. Files that exist only there are kept."""

    route = "DELETE /worktrees/{missionID}"
    force: Annotated[
        bool,
        Meta(description="Remove it even if it is broken or has unmerged work, and keep all its files."),
    ] = False
