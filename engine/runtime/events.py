"""The events of a runtime's stream. Missed events are not replayed."""

from typing import Literal

from missiond_protocol.base import Record
from missiond_protocol.conversation import Question
from missiond_protocol.selection import ModelRef

from .values import InboxItem, Outcome, Session, Shell


class SessionEvent(Record):
    session_id: str


class SessionCreated(SessionEvent):
    session: Session


class SessionMoved(SessionEvent):
    directory: str


class SessionDeleted(SessionEvent):
    pass


class Delegated(SessionEvent):
    """A subagent call of the parent started or continued this session. It follows `SessionCreated`."""

    foreground: bool
    """Whether the parent's turn waits for it. A background child sends its result to the parent's inbox."""


class TurnStarted(SessionEvent):
    pass


class TurnEnded(SessionEvent):
    outcome: Outcome
    reason: str | None = None
    """The redacted error of a failed turn, or the source of an interrupt (`user`, `shutdown`)."""


class InputQueued(SessionEvent):
    item: InboxItem


class InputRemoved(SessionEvent):
    item_id: str
    delivered: bool


class UsageChanged(SessionEvent):
    """The cumulative usage of this session, without its descendants."""

    cost: float
    tokens: int
    cached_tokens: int = 0


class ModelSelected(SessionEvent):
    """The model that a step runs on. Sent for a turn's first step, and when the model changes."""

    model: ModelRef


class ToolCalled(SessionEvent):
    signature: str
    """Equal for calls of one tool with the same input."""
    tool: str


class Progressed(SessionEvent):
    """A model response or a tool result has arrived."""

    step: Literal["model", "tool"]
    tool: str = ""
    signature: str = ""
    """For a tool's result: equal for calls of one tool with the same input and the same result."""


class ProviderRetrying(SessionEvent):
    reason: str
    """The provider's error, redacted."""


class ShellStarted(Record):
    shell: Shell


class ShellEnded(Record):
    shell_id: str


class QuestionAsked(Record):
    question: Question


class QuestionClosed(Record):
    """A question was answered or cancelled. An interrupt emits this for a form, but not for a permission request."""

    question_id: str
    answered: bool


class LocationUnloaded(Record):
    """The runtime has dropped the location's questions and registered tools."""

    directory: str


RuntimeEvent = SessionEvent | ShellStarted | ShellEnded | QuestionAsked | QuestionClosed | LocationUnloaded
