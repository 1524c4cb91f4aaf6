"""Requests about schedules. A run, `passage` on the wire, is read as a mission by its `missionID`."""

from typing import Annotated, Literal

from msgspec import Meta, field

from ..base import (
    END_OF_TEXT,
    Directory,
    Id,
    Input,
    Key,
    Name,
    OptionalText,
    Record,
    RequestId,
    Revision,
    SessionId,
)
from ..checks import DEFAULT_MAX_ATTEMPTS, Checks, MaxAttempts, ProtectedPaths, Setup
from ..dispatch import MaxParallel, Plan
from ..selection import Profiles
from ..spec import Budget, Nudges, TaskMode, Title
from .base import Request, WorkspaceRequest
from .missions import Deleted

ScheduleAction = Literal["play", "resume", "pause", "stop", "run-now", "check"]
ScheduleState = Literal["paused", "running", "stopped", "interrupted"]
Trigger = Literal["due", "manual", "event"]
PassageOutcome = Literal["completed", "failed", "stopped", "ended-without-report"]

HOOKS_PATH = "/hooks/"
START_MESSAGE_LIMIT = 16_384
RESERVED_LENGTH_PER_CONVERSATION = 1_024


class Clock(Input):
    """Daily at `time`, or by `cron`, in an IANA zone. A schedule with triggers may have neither."""

    time: Annotated[str, Meta(max_length=5, pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$")] | None = None
    cron: Name | None = None
    zone: Name


class Triggers(Input):
    """The events that start a run, besides the clock."""

    refs: Annotated[
        list[Annotated[str, Meta(max_length=240, pattern=r"^\w[\w./+-]*" + END_OF_TEXT)]], Meta(max_length=16)
    ] = []
    """Git refs of the schedule's repository, such as `main` or `origin/main`."""
    mission_end: Annotated[list[Literal["completed", "failed", "stopped"]], Meta(max_length=3)] = []
    """The statuses with which a mission of the project, other than a schedule's run, ends."""
    http: bool = False
    """Whether a signed HTTP request starts a run."""


class ScheduleSpec(Input):
    instructions: Annotated[str, Meta(min_length=1, max_length=START_MESSAGE_LIMIT, pattern=r"\S")]
    clock: Clock
    title: Title | None = None
    notes: OptionalText | None = None
    template: Key = "custom"
    task_mode: TaskMode | None = None
    profiles: Profiles | None = None
    directory: Directory | None = None
    budget: Budget | None = None
    nudges: Nudges = 0
    plan: Plan | None = None
    max_parallel: MaxParallel | None = None
    approve_plan: bool = False
    worktree: bool = False
    """Whether each run gets a Git worktree of its own."""
    checks: Checks | None = None
    setup: Setup | None = None
    protected_paths: ProtectedPaths = []
    max_attempts: MaxAttempts = DEFAULT_MAX_ATTEMPTS
    land: bool = False
    watched_conversation_ids: Annotated[list[SessionId], Meta(max_length=32)] = field(
        default=[], name="watchedConversationIDs"
    )
    triggers: Triggers | None = None


class Passage(Record):
    id: str
    mission_id: str = field(name="missionID")
    coordinator_session_id: str
    trigger: Trigger
    due_at: int


class PendingPassage(Passage):
    state: Literal["starting", "running", "paused", "settling", "uncertain"]
    reason: Literal["not-observed", "admission-failing"] | None = None


class PassageResult(Passage):
    settled_at: int
    outcome: PassageOutcome
    reason: str | None = None
    detail: str | None = None
    """The reason that the run could not start, or the runtime's error message."""


class ScheduleError(Record):
    code: str
    at: int
    message: str = ""


class Schedule(Record):
    id: str
    title: str
    clock: Clock
    spec: ScheduleSpec
    revision: int
    state: ScheduleState
    next_due_at: int | None
    last_error: ScheduleError | None
    actions: list[ScheduleAction]
    latest_result: PassageResult | None
    history: list[PassageResult]
    pending: PendingPassage | None
    created_at: int
    missed_due_at: int | None = None
    """The due time of a missed run that Play would start at once."""
    queued_events: int = 0
    removed: bool = False


class ScheduleList(Record):
    schedules: list[Schedule]


class ScheduleReply(Record):
    schedule: Schedule


class ScheduleRequest[Reply](WorkspaceRequest[Reply]):
    schedule_id: Id = field(name="scheduleID")


class ListSchedules(WorkspaceRequest[ScheduleList]):
    """List the schedules. Reading starts nothing."""

    route = "GET /schedules"
    removed: Annotated[bool, Meta(description="List the deleted ones instead, with their past runs.")] = False


class CreateSchedule(ScheduleSpec, Request[ScheduleReply]):
    """Create a paused schedule."""

    route = "POST /schedules"
    workspace_id: Id = field(name="workspaceID")
    request_id: RequestId


class EditSchedule(ScheduleSpec, Request[ScheduleReply]):
    """Replace a schedule's definition. A pending run is not affected."""

    route = "PUT /schedules/{scheduleID}"
    workspace_id: Id = field(name="workspaceID")
    schedule_id: Id = field(name="scheduleID")
    request_id: RequestId
    expected_revision: Revision | None = None


class WebhookEndpoint(Record):
    path: str
    secret: str


class GetWebhookEndpoint(ScheduleRequest[WebhookEndpoint]):
    """Read the path and the signing secret of a schedule's HTTP trigger."""

    route = "GET /schedules/{scheduleID}/webhook"


class DeliveryResult(Record):
    result: Literal["queued", "duplicate", "ignored"]


class DeliverWebhook(ScheduleRequest[DeliveryResult]):
    """Verify a signed request and queue it as an event. The trigger's public path performs this."""

    route = "POST /schedules/{scheduleID}/webhook"
    headers: Annotated[dict[str, str], Meta(max_length=32)]
    body: bytes


class ControlSchedule(ScheduleRequest[ScheduleReply]):
    """Play, resume, pause or stop a schedule, run it now, or check its pending run again."""

    route = "POST /schedules/{scheduleID}/control"
    action: ScheduleAction
    request_id: RequestId
    expected_revision: Revision | None = None
    skip_missed: Annotated[bool, Meta(description="With `play`, do not start a run that was missed.")] = False


class DeleteSchedule(ScheduleRequest[Deleted]):
    """Stop a schedule and delete it. Its past runs stay readable."""

    route = "DELETE /schedules/{scheduleID}"
