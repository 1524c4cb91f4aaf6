"""Requests to review a mission's work and to land it."""

from typing import Annotated, Literal

from msgspec import Meta, field

from ..base import END_OF_TEXT, Id, Key, Record
from ..checks import Landing
from .base import MissionRequest
from .missions import Environment
from .worktrees import FileChange, Worktree

LOG_PAGE_BYTES = 256 * 1024

BranchName = Annotated[str, Meta(max_length=240, pattern=r"^[^\s\x00-][^\s\x00]*" + END_OF_TEXT)]
FileStatus = Literal["added", "modified", "deleted", "renamed"]


class FileDiff(FileChange):
    status: FileStatus
    old_path: str | None = None
    patch: str | None = None
    """A unified diff with its header. None with `stat`, and beyond the size limit."""


class Diff(Record):
    base: str
    tree: str | None
    """The commit or tree that `base` is compared with. None for the files as they are now."""
    files: list[FileDiff]
    truncated: bool = False
    """Whether some files have no `patch` because the patches exceed 16 MiB."""


class CheckLog(Record):
    text: str
    next_offset: int
    size: int
    """The log's size in bytes. More can be read while `nextOffset` is below it."""


class LandingReply(Record):
    landing: Landing
    worktree: Worktree


class GetDiff(MissionRequest[Diff]):
    """Read all that a mission changed: committed, uncommitted and new files."""

    route = "GET /missions/{missionID}/diff"
    stat: Annotated[bool, Meta(description="True leaves out the patches.")] = False
    task_key: Key | None = None


class GetCheckLog(MissionRequest[CheckLog]):
    """Read up to 256 KiB of a check run's output, also while it runs."""

    route = "GET /missions/{missionID}/checks/{runID}/log"
    run_id: Id = field(name="runID")
    offset: Annotated[int, Meta(ge=0, le=10**15)] = 0


class LandMission(MissionRequest[LandingReply]):
    """Bring an ended mission's work onto a branch once its checks pass there, and remove its worktree."""

    route = "POST /missions/{missionID}/land"
    squash: bool = False
    into: Annotated[BranchName | None, Meta(description="By default, the branch that it started from.")] = (
        None
    )
    pr: Annotated[bool, Meta(description="Push the branch and open a pull request with `gh` instead.")] = (
        False
    )
    environment: Environment | None = None

    @property
    def is_repeatable(self) -> bool:
        return True
