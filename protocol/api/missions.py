"""Requests about missions."""

from typing import Annotated

from msgspec import Meta, field

from ..activity import Activity
from ..base import Directory, Id, Name, OptionalText, Record, RequestId, Revision, SessionId, Text, Variables
from ..checks import Checks
from ..control import Action
from ..mission import Cleanup, MissionMap
from ..spec import Budget, MissionSpec
from .base import MissionRequest, Request, WorkspaceRequest
from .worktrees import Worktree

Environment = Annotated[
    Variables,
    Meta(max_length=4_096, description="The variables for this mission's shells. Kept in memory only."),
]


class MissionReply(Record):
    mission: MissionMap


class MissionView(MissionReply):
    activity: Activity


class Snapshot(Record):
    version: int = 1
    available: bool
    reason: str | None = None
    project_id: str = field(name="projectID")
    generated_at: int
    missions: list[MissionMap]
    next_offset: int | None = None
    cleanups: list[Cleanup]
    activity: dict[str, Activity]
    """By mission id, for the missions that are observed."""


class Deleted(Record):
    deleted: bool = True
    cleanup: Cleanup | None = None
    worktree: Worktree | None = None
    """The mission's worktree and branch. Deletion keeps both."""


class ListMissions(WorkspaceRequest[Snapshot]):
    """List missions, most recently updated first."""

    route = "GET /missions"
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    active: bool = False
    match: Annotated[Name | None, Meta(description="Only those whose id or label starts with this.")] = None
    grep: Annotated[
        Name | None,
        Meta(description="Only those whose title, objective or reports contain this, ignoring case."),
    ] = None
    since: Annotated[int, Meta(ge=0, description="Only those updated since, in epoch milliseconds.")] = 0
    outline: Annotated[
        bool,
        Meta(description="True leaves `tasks`, `reports` and `history` empty, which is far less to send."),
    ] = False


class GetMission(MissionRequest[MissionView]):
    """Read a mission's map, and what is observed of it."""

    route = "GET /missions/{missionID}"
    observe: Annotated[
        bool, Meta(description="False leaves `activity` empty, and asks the runtime nothing.")
    ] = True


class CreateMission(MissionSpec, Request[MissionReply]):
    """Create a prepared mission. Nobody is prompted until Play."""

    route = "POST /missions"
    workspace_id: Id = field(name="workspaceID")
    request_id: RequestId
    directory: Directory | None = None
    share_checkout: Annotated[
        bool, Meta(description="False gives it a worktree if another active mission uses its checkout.")
    ] = True
    coordinator_session_id: SessionId | None = None
    parent_mission_id: Annotated[
        Id | None,
        Meta(description="An ended mission to continue, with its options, branch and conversation."),
    ] = None
    environment: Environment | None = None


class EditMission(MissionRequest[MissionReply]):
    """Change the objective, the notes, the budget or the checks. No message is sent."""

    route = "PATCH /missions/{missionID}"
    request_id: RequestId
    expected_revision: Revision
    objective: Text | None = None
    notes: OptionalText | None = None
    budget: Budget | None = None
    checks: Checks | None = None


class ControlMission(MissionRequest[MissionReply]):
    """Play, pause or stop. It answers once every target has its receipt."""

    route = "POST /missions/{missionID}/control"
    action: Action
    request_id: RequestId
    expected_revision: Revision | None = None
    environment: Environment | None = None
    share_checkout: Annotated[bool, Meta(description="True starts it despite `checkout-busy`.")] = False


class DeleteMission(MissionRequest[Deleted]):
    """Stop whatever still runs, then delete the mission."""

    route = "DELETE /missions/{missionID}"
    request_id: RequestId
    expected_revision: Revision | None = None
    delete_managed_sessions: bool = False
