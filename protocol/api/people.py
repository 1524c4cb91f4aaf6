"""Requests by which a user takes part in a running mission."""

from typing import Annotated, Literal

from msgspec import Meta, field

from ..activity import AttentionItem
from ..base import Id, Key, Note, Record, RequestId, Revision, SessionId, Text
from ..briefing import UpdateRequest
from ..control import PauseReason
from ..conversation import AnswerValue, Decision, Transcript
from .base import MissionRequest, WorkspaceRequest
from .missions import MissionReply


class AttentionList(Record):
    items: list[AttentionItem]


type InboxKind = Literal["question", "stall", "failing", "approval", "review"] | PauseReason


class InboxEntry(Record):
    kind: InboxKind
    mission_id: str = field(name="missionID")
    label: str
    """The label of the mission."""
    item: AttentionItem | None = None
    """Set for a `question`, which may be a permission request."""
    detail: str | None = None


class Inbox(Record):
    entries: list[InboxEntry]


class Answered(Record):
    delivery: Literal["answered", "sent", "waiting", "dismissed"]
    """An answer to a kept question is `sent` as a message, or is `waiting` for that to be possible."""


class Admitted(MissionReply):
    admitted: bool = True
    """The runtime accepted the message. That does not show that a model has read it."""


class UpdateReply(Record):
    update: UpdateRequest


class ListAttention(WorkspaceRequest[AttentionList]):
    """List the questions and permission requests that wait for a person, at any depth."""

    route = "GET /attention"
    mission_id: Id | None = field(default=None, name="missionID")


class GetInbox(WorkspaceRequest[Inbox]):
    """List everything that waits for a person. `needsYou` of the project is the number of these entries."""

    route = "GET /inbox"


class Answer(WorkspaceRequest[Answered]):
    """Answer a question (`answer`) or a permission request (`decision`)."""

    route = "POST /attention/{itemID}"
    item_id: SessionId = field(name="itemID")
    answer: Annotated[dict[str, AnswerValue], Meta(max_length=100)] | None = None
    decision: Decision | None = None
    message: Note | None = None
    automated: Annotated[bool, Meta(description="No person gave this answer, so it settles no decision.")] = (
        False
    )


class Say(MissionRequest[Admitted]):
    """Write to the coordinator of a running mission."""

    route = "POST /missions/{missionID}/messages"
    request_id: RequestId
    text: Text


class RequestUpdate(MissionRequest[UpdateReply]):
    """Ask the coordinator for a briefing. While an earlier request is unanswered, `confirm` is needed."""

    route = "POST /missions/{missionID}/updates"
    request_id: RequestId
    language: Annotated[str, Meta(max_length=35, pattern=r"^[A-Za-z]{2,8}(-[A-Za-z0-9]{1,8})*$")] = "en"
    confirm: bool = False


class Recover(MissionRequest[Admitted]):
    """Nudge a quiet coordinator, or a specialist that owes its report."""

    route = "POST /missions/{missionID}/recover"
    target: Literal["coordinator", "report"]
    task_key: Key | None = None
    expected_revision: Revision | None = None


class ReadConversation(MissionRequest[Transcript]):
    """Read the transcript of any member of the mission's families, newest first."""

    route = "GET /missions/{missionID}/conversations/{sessionID}"
    session_id: SessionId = field(name="sessionID")
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    cursor: Annotated[str, Meta(max_length=4_096)] | None = None
