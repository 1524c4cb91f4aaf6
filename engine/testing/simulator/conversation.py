"""The inbox and the transcript of one simulated session."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace

from missiond_protocol.conversation import Delivery, Message, ToolCall, Transcript
from missiond_protocol.selection import Execution

from ...runtime.events import InputQueued, InputRemoved
from ...runtime.interface import RuntimeRequestError
from ...runtime.values import InboxItem
from .world import World

_MAX_UNRECORDED_MESSAGES = 16


@dataclass(frozen=True, slots=True)
class Input:
    item: InboxItem
    kind: Literal["user", "synthetic"]
    delivery: Delivery


class Conversation:
    __slots__ = ("_session_id", "_world", "delivered", "messages", "waiting")

    def __init__(self, world: World, session_id: str) -> None:
        self._world = world
        self._session_id = session_id
        self.waiting: dict[str, Input] = {}
        self.delivered: dict[str, Input] = {}
        self.messages: dict[str, Message] = {}

    def admit(self, new: Input) -> InboxItem:
        """Queue an input. A known id returns the original item."""
        item_id, owner = new.item.id, (self._session_id, new.kind)
        if self._world.message_owners.setdefault(item_id, owner) != owner:
            raise RuntimeRequestError(
                f"The message id {item_id} belongs to another session or kind of message."
            )
        if known := self.waiting.get(item_id) or self.delivered.get(item_id):
            return known.item
        self.waiting[item_id] = new
        self._world.emit(InputQueued(session_id=self._session_id, item=new.item))
        return new.item

    def cancel(self, item_id: str) -> None:
        """Remove an input and forget its id, so that a replay admits the message again."""
        if self.waiting.pop(item_id, None):
            del self._world.message_owners[item_id]
            self._world.emit(InputRemoved(session_id=self._session_id, item_id=item_id, delivered=False))

    def deliver_steered(self) -> list[InboxItem]:
        return [self._deliver(each) for each in list(self.waiting.values()) if each.delivery == "steer"]

    def deliver_next(self) -> list[InboxItem]:
        """Deliver the input of a new turn: all steered items, or else the oldest queued one."""
        if not self.waiting:
            return []
        return self.deliver_steered() or [self._deliver(next(iter(self.waiting.values())))]

    def write(self, execution: Execution, **content: Any) -> Message:
        """Add a message of the assistant."""
        world = self._world
        message = Message(
            id=world.new_id("msg"),
            role="assistant",
            created_at=world.clock(),
            agent=execution.agent or world.catalog.default_agent,
            model=execution.model or world.catalog.default_model,
            **content,
        )
        self._append(message)
        return message

    def finish_call(self, message_id: str, **result: Any) -> None:
        if message := self.messages.get(message_id):
            calls: list[ToolCall] = [replace(call, **result) for call in message.tool_calls]
            self.messages[message_id] = replace(message, tool_calls=calls, finished=True)

    def page(self, limit: int, cursor: str | None) -> Transcript:
        ids = list(self.messages)
        if cursor is not None and cursor not in self.messages:
            raise RuntimeRequestError("The cursor is not one of this conversation.")
        end = len(ids) if cursor is None else ids.index(cursor)
        start = max(0, end - limit)
        newest_first = [self.messages[each] for each in reversed(ids[start:end])]
        return Transcript(messages=newest_first, cursor=ids[start] if start else None)

    def erase(self) -> None:
        for item_id in (*self.waiting, *self.delivered):
            del self._world.message_owners[item_id]

    def _deliver(self, waiting: Input) -> InboxItem:
        item = waiting.item
        self.delivered[item.id] = self.waiting.pop(item.id)
        self._append(
            Message(
                id=item.id, role=waiting.kind, created_at=item.created_at, text=item.text, origin=item.origin
            )
        )
        self._world.emit(InputRemoved(session_id=self._session_id, item_id=item.id, delivered=True))
        return item

    def _append(self, message: Message) -> None:
        self.messages[message.id] = message
        if not self._world.record and len(self.messages) > _MAX_UNRECORDED_MESSAGES:
            oldest = self.messages.pop(next(iter(self.messages)))
            if self.delivered.pop(oldest.id, None):
                del self._world.message_owners[oldest.id]
