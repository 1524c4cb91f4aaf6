"""The map of a mission: the state that its events produce."""

import re
from typing import Literal

from msgspec import field

from .base import Record
from .briefing import Briefing, BriefingAge, BriefingResponse
from .checks import DEFAULT_MAX_ATTEMPTS, REMOVAL_PENDING, CheckRun, Landing, Rejection, Result, Verification
from .control import Control, PauseReason
from .dispatch import Plan
from .plan import PlanChange, Report, Task
from .selection import Profiles
from .spec import Budget, TaskMode

Status = Literal["active", "completed", "failed", "stopped"]
RunState = Literal["prepared", "running", "paused", "stopped"]
RetainReason = Literal["children", "shared", "moved", "identity", "guarded"]


class Actor(Record):
    session_id: str
    kind: Literal["coordinator", "specialist"]
    managed: bool = False
    title: str
    roles: list[str] = []
    location: str
    joined_at: int
    runtime: str | None = None
    """None is the project's runtime."""


class Usage(Record):
    cost: float = 0.0
    tokens: int = 0
    """Input, output, reasoning and cached."""
    sessions: int = 0
    cached_tokens: int = 0
    """The part of `tokens` that was read from or written to a prompt cache."""
    unpriced_models: list[str] = []
    """The models that ran under a cost budget and have no price, so that `cost` leaves them out."""
    unreported: list[str] = []
    """What an agent does not report, so that the totals leave it out, such as `cost on codex`."""

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            cost=self.cost + other.cost,
            tokens=self.tokens + other.tokens,
            sessions=self.sessions + other.sessions,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            unpriced_models=sorted({*self.unpriced_models, *other.unpriced_models}),
            unreported=sorted({*self.unreported, *other.unreported}),
        )


class PreparedBy(Record):
    mission_id: str
    coordinator_session_id: str


class PassageOf(Record):
    """Marks a mission as one run of a schedule."""

    schedule_id: str = field(name="scheduleID")
    passage_id: str = field(name="passageID")


class MissionMap(Record):
    version: int = 1
    id: str
    project_id: str = field(name="projectID")
    label: str
    """The title, or else the start of the objective."""
    title: str | None
    objective: str
    notes: str | None
    template: str
    profiles: Profiles | None
    task_mode: TaskMode
    budget: Budget
    nudges: int
    worktree: bool
    directory: str
    branch: str | None
    status: Status
    run_state: RunState
    pause_reason: PauseReason | None
    control: Control | None
    revision: int
    coordinator_session_id: str
    actors: list[Actor]
    tasks: list[Task]
    reports: list[Report]
    frontier: list[str]
    claims: list[str]
    history: list[PlanChange]
    history_truncated: bool
    briefing: Briefing | None
    briefing_age: BriefingAge | None
    briefing_responses: list[BriefingResponse]
    summary: str | None
    evidence: list[str]
    next: list[str]
    prepared_by: PreparedBy | None
    passage: PassageOf | None
    usage: Usage
    damaged: bool
    created_at: int
    updated_at: int
    plan: Plan | None = None
    """The plan that it was created with. `tasks` has the current one."""
    max_parallel: int | None = None
    approve_plan: bool = False
    awaits_approval: bool = False
    pause_detail: str | None = None
    """For the pause reason `dispatch`: what the user must fix."""
    started_at: int | None = None
    """The time of the first Play."""
    checks: list[str] = []
    setup: str = ""
    protected_paths: list[str] = []
    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    land: bool = False
    check_runs: list[CheckRun] = []
    rejections: list[Rejection] = []
    verification: Verification = "no-checks"
    """`verified` means that missiond ran every check on `result.tree`. `summary` and `evidence` are claims."""
    result: Result | None = None
    landing: Landing | None = None
    parent_mission_id: str | None = None

    @property
    def awaits_landing(self) -> bool:
        """Whether it has completed with `land` set, and the landing has not finished."""
        is_unfinished = self.landing is None or self.landing.error_code == REMOVAL_PENDING
        return self.land and self.status == "completed" and is_unfinished

    def task(self, key: str) -> Task:
        return {task.key: task for task in self.tasks}[key]


class Cleanup(Record):
    """How far the removal of a deleted mission's managed sessions has come."""

    mission_id: str = field(name="missionID")
    request_id: str
    expected_revision: int | None
    objective: str
    removed: int
    retained: int
    pending: int
    reasons: list[RetainReason]


def derive_label(objective: str, max_length: int = 60) -> str:
    """Return the label of an untitled mission: the first sentence of `objective`, cut to `max_length`."""
    line = " ".join(objective.strip().splitlines()[0].split()) if objective.strip() else ""
    sentence = re.split(r"(?<=[.!?;:]) ", line, maxsplit=1)[0]
    sentence = re.sub(r"(?<=.)[.;:]$", "", sentence)
    if len(sentence) <= max_length:
        return sentence
    cut = sentence[: max_length - 1]
    space = cut.rfind(" ")
    return (cut[:space] if space > max_length // 2 else cut) + "…"
