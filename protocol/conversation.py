"""The contents of a session, as the runtime reports them: messages, questions and permission requests."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import field
from msgspec.structs import force_setattr

from .base import Record
from .selection import ModelRef

Delivery = Literal["queue", "steer"]

Origin = Literal["person", "mission", "subagent-call", "subagent-result", "shell-result", "runtime"]
"""Who put an input into a session. `runtime` is anything else, such as a resume after a restart."""

Decision = Literal["once", "always", "reject"]
AnswerValue = str | float | bool | list[str]

_WEB_ADDRESS = re.compile(r"https?://[^ /]\S*", re.IGNORECASE | re.ASCII)


class ToolCall(Record):
    id: str
    name: str
    status: Literal["running", "completed", "error"]
    input: dict[str, Any] = {}
    output: str = ""
    child_id: str | None = field(default=None, name="childID")
    """For a subagent call, the session that it started or continued."""
    answers: list[list[str]] | None = None
    """For a question that was answered, the answers in the order of the questions."""


class Message(Record):
    id: str
    role: Literal["user", "synthetic", "assistant"]
    created_at: int
    text: str = ""
    origin: Origin | None = None
    """None for the assistant's own messages."""
    finished: bool = True
    tool_calls: list[ToolCall] = []
    agent: str | None = None
    model: ModelRef | None = None
    error: str | None = None


class Transcript(Record):
    """One page of a conversation, newest first. `cursor` fetches the older page, if there is one."""

    messages: list[Message]
    cursor: str | None = None
    queued: list[Message] = []
    """A person's messages that the session has not read yet, oldest first. Only the first page has them."""


class FormOption(Record):
    value: str
    label: str
    description: str = ""


class FormCondition(Record):
    """A test on the answer to the earlier field `key`. For a multiselect, `eq` means that it includes `value`."""

    key: str
    op: Literal["eq", "neq"]
    value: str | float | bool

    def is_met(self, answer: Mapping[str, AnswerValue]) -> bool:
        if (provided := answer.get(self.key)) is None:
            return False
        return (self.value in provided if isinstance(provided, list) else provided == self.value) == (
            self.op == "eq"
        )


class FormField(Record):
    key: str
    type: Literal["string", "number", "integer", "boolean", "multiselect", "external"] = "string"
    title: str = ""
    description: str = ""
    options: list[FormOption] = []
    custom: bool = False
    """Whether an answer outside the options is allowed."""
    url: str | None = None
    """The page that an `external` field sends a person to. Its answer is `true`, once they have been there.

    It is safe to show as a link: any address but a plain http or https one is dropped.
    """
    required: bool = True
    default: AnswerValue | None = None
    when: list[FormCondition] = []
    """The field is active only while all these hold. An inactive field must not be answered."""

    def is_active(self, answer: Mapping[str, AnswerValue]) -> bool:
        return all(condition.is_met(answer) for condition in self.when)

    def __post_init__(self) -> None:
        if self.url is not None and not (self.url.isprintable() and _WEB_ADDRESS.fullmatch(self.url)):
            force_setattr(self, "url", None)


class Question(Record):
    """A Form or a permission request that holds a session until a person responds."""

    id: str
    kind: Literal["form", "permission"]
    session_id: str = field(name="sessionID")
    """`global` for a Form that belongs to the location and not to a session."""
    directory: str
    title: str = ""
    fields: list[FormField] = []
    action: str | None = None
    resources: list[str] = []
    message_id: str | None = field(default=None, name="messageID")
    tool_call_id: str | None = field(default=None, name="toolCallID")

    @property
    def is_global(self) -> bool:
        return self.session_id == "global"
