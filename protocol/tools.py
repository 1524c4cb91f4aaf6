"""The arguments of the seven tools. Models read these descriptions."""

from typing import Annotated, Any

from msgspec import Meta, field

from .base import Id, Input, Key, Note, OptionalText, RequestId, Revision, SessionId, Text
from .briefing import BriefingContent
from .conversation import Delivery
from .dispatch import MAX_PLAN_TASKS
from .plan import Contract, DependencyUpdate, ReportOutcome, Retirement, TaskFields
from .spec import MissionBrief

OwnMission = Annotated[Id | None, Meta(description="Leave out for your current mission.")]
Lines = Annotated[list[Note], Meta(max_length=12)]


class Inspect(Input):
    mission_id: OwnMission = field(default=None, name="missionID")
    task_key: Annotated[Key | None, Meta(description="Read one task, with its prompt.")] = None
    catalog: Annotated[bool, Meta(description="Add the agents and models on offer.")] = False
    list: Annotated[bool, Meta(description="List your missions. Use it alone.")] = False
    start: Annotated[
        MissionBrief | None,
        Meta(description="Start a mission that you coordinate, if a person asks for one."),
    ] = None
    page: Annotated[int, Meta(ge=1, description="The page of a long result to read.")] = 1


class Delegate(TaskFields):
    task_key: Annotated[Key, Meta(description="A short name of your choice, such as `lexer`.")]
    mission_id: OwnMission = field(default=None, name="missionID")
    target_session_id: Annotated[
        SessionId | None, Meta(description="Independent only: an existing root. Leave out for a new one.")
    ] = field(default=None, name="targetSessionID")
    delivery: Annotated[Delivery | None, Meta(description="Independent only.")] = None


class Revise(Input):
    expected_revision: Annotated[Revision, Meta(description="The highest `revision` that you have seen.")]
    request_id: Annotated[RequestId, Meta(description="Any text, new for each revision.")] = field(
        name="requestID"
    )
    reason: Note
    objective: Text | None = None
    notes: OptionalText | None = None
    retire_tasks: Annotated[list[Retirement], Meta(max_length=24)] = []
    add_tasks: Annotated[list[Contract], Meta(max_length=MAX_PLAN_TASKS)] = []
    dependency_updates: Annotated[list[DependencyUpdate], Meta(max_length=MAX_PLAN_TASKS)] = []
    mission_id: OwnMission = field(default=None, name="missionID")


class FileReport(Input):
    outcome: ReportOutcome
    summary: Annotated[Text, Meta(description="For a person: a few plain sentences, the result first.")]
    task_key: Annotated[Key | None, Meta(description="The task. Leave out in the final report.")] = None
    evidence: Annotated[
        Lines, Meta(description="The details: findings, commands run, files changed, ids.")
    ] = []
    next: Lines = []
    artifact: Annotated[Any, Meta(description="A JSON object, when the task's role asks for one.")] = None
    final: Annotated[bool, Meta(description="Coordinator only: this report ends the mission.")] = False
    leave_running: Annotated[
        bool, Meta(description="Complete the task although background work of it, such as a server, runs on.")
    ] = False
    mission_id: OwnMission = field(default=None, name="missionID")


class Brief(BriefingContent):
    request_id: Annotated[RequestId, Meta(description="`auto`, or the id that you were asked to use.")] = (
        field(name="requestID")
    )
    based_on_revision: Annotated[Revision | None, Meta(description="May be left out with `auto`.")] = None
    mission_id: OwnMission = field(default=None, name="missionID")


class Interrupt(Input):
    task_key: Annotated[Key, Meta(description="A retired task.")]
    mission_id: OwnMission = field(default=None, name="missionID")


class Prepare(MissionBrief):
    request_id: Annotated[str, Meta(min_length=1, max_length=64, description="Keep it for a retry.")] = field(
        name="requestID"
    )
    worktree: bool = False
