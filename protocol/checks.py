"""Check runs and landings. These are stored: add fields with defaults, and never change one that exists."""

from typing import Annotated, Literal

from msgspec import Meta, field

from .base import Record

DEFAULT_MAX_ATTEMPTS = 3
REMOVAL_PENDING = "removal-pending"
"""The `error_code` of a landing whose worktree is about to be removed."""

Command = Annotated[str, Meta(max_length=4_000, pattern=r"^\s*[^\s\x00][^\x00]*$")]
Checks = Annotated[
    list[Command], Meta(max_length=20, description="Shell commands that must exit 0 before it completes.")
]
Setup = Annotated[
    str,
    Meta(
        max_length=4_000,
        pattern=r"^[^\x00]*$",
        description="A shell command that runs once in each new worktree. Empty means none.",
    ),
]
ProtectedPaths = Annotated[
    list[Annotated[str, Meta(max_length=500, pattern=r"^[^\s\x00!][^\x00]*$")]],
    Meta(max_length=100, description="Globs of files that must stay unchanged, relative to the project."),
]
MaxAttempts = Annotated[int, Meta(ge=1, le=20)]

CheckKind = Literal["check", "protect", "hook", "setup"]
CheckStatus = Literal["passed", "failed", "timed-out", "cannot-start", "interrupted"]
CheckStage = Literal["report", "landing", "baseline", "creation"]
Verification = Literal["no-checks", "unverified", "verified", "failed"]


class RunningCheck(Record):
    id: str
    command: str
    kind: CheckKind = "check"
    stage: CheckStage = "report"
    """`baseline` is a run on a clean copy of the tree that the mission started from."""
    task_key: str | None = None
    tree: str
    """The hash of the Git tree that it runs on."""
    started_at: int
    output: str = ""
    """The end of its stdout and stderr."""
    log_bytes: int = 0


class CheckRun(RunningCheck):
    """A command that missiond ran itself."""

    status: CheckStatus
    exit_status: int | None
    """None if missiond killed it. Negative for a signal."""
    duration_ms: int


class Rejection(Record):
    """A `completed` report that missiond did not accept. Each one uses an attempt."""

    task_key: str | None = None
    reason: str


class Result(Record):
    """The tree that a mission's final report was accepted on."""

    tree: str
    commit: str | None = None
    commit_error: str | None = None
    """Why the work is still uncommitted in its worktree."""


class Landing(Record):
    """The outcome of a request to land."""

    status: Literal["landed", "pull-request", "failed"]
    target: str
    """The branch that receives the work."""
    base: str | None = None
    """The commit that `commit` is compared with in the mission's diff."""
    commit: str | None = None
    url: str | None = None
    error_code: str | None = None
    error: str | None = None
    """Why it failed. After `landed`, why the worktree was not removed."""


class ParentMission(Record):
    """What a follow-up knows of the mission that it continues."""

    mission_id: str = field(name="missionID")
    objective: str
    summary: str | None = None
    landing: Landing | None = None
    worktree_id: str | None = None
    """The id of the mission that created the worktree, if the follow-up continues in it."""
    owns_coordinator: bool = False
    """Whether missiond created the coordinator's session, and therefore sets its environment."""
