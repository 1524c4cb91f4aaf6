"""The proof that a user made a decision. The other artifacts are defined by their playbooks."""

from typing import Annotated, Literal

from msgspec import Meta, field

from .base import END_OF_TEXT, Input, Record
from .plan import ContractReference

_NonEmptyText = Annotated[str, Meta(min_length=1, max_length=20_000)]


class NativeCall(Input):
    """The `subagent` call that started the session which asked."""

    generation: int
    parent_session_id: str = field(name="parentSessionID")
    parent_message_id: str = field(name="parentMessageID")
    tool_call_id: str = field(name="toolCallID")


class Provenance(Input):
    kind: Literal["native-form-answer"]
    contract: ContractReference
    native_call: NativeCall | None = None
    """None when the coordinator itself asked."""
    session_id: str = field(name="sessionID")
    form_id: str = field(name="formID")
    message_id: str = field(name="messageID")
    tool_call_id: str = field(name="toolCallID")
    field_key: Annotated[str, Meta(pattern=r"^q[1-9]?[0-9]" + END_OF_TEXT)]


class HumanDecision(Input):
    kind: Literal["decision"]
    question: _NonEmptyText
    answer: _NonEmptyText | Annotated[list[_NonEmptyText], Meta(min_length=1, max_length=32)]
    provenance: Provenance


class Discovery(Record):
    """The verified answers to one task's questions."""

    candidates: list[HumanDecision]
    complete: bool
    """False when there may be others: a read failed, a bound was hit or an answer could not be verified."""
