"""Translates the updates of one prompt into transcript messages and runtime events."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import uuid4

import msgspec
import trio
from msgspec import Raw
from msgspec.structs import asdict, replace

from missiond_protocol.conversation import Message, ToolCall

from .. import events as ev
from ..mcp import SERVER_NAME
from . import wire
from .connection import ProtocolError, decode_payload

MAX_TEXT_LENGTH = 1_000_000
"""Of one assistant message. The rest is dropped."""
MAX_TOOL_TEXT_LENGTH = 20_000
MAX_TOOL_CALLS = 10_000
"""For one prompt."""

_MAX_CALLS_PER_MESSAGE = 16
_PROGRESS_INTERVAL_S = 1
_TOOL_NAME_BY_KIND = frozendict(execute="shell", edit="edit", read="read", search="grep", fetch="webfetch")
_MISSION_TOOL_NAME = re.compile(rf"(?:{SERVER_NAME}: |mcp_+{SERVER_NAME}_+)([a-z]+)")
"""Only for display: no permission depends on it."""


def generate_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex}"


@dataclass
class _Draft:
    message: Message
    chunks: list[str] = field(default_factory=list)
    length: int = 0
    calls: dict[str, ToolCall] = field(default_factory=dict)

    @property
    def has_running_calls(self) -> bool:
        return any(call.status == "running" for call in self.calls.values())


@dataclass
class Recorder:
    session_id: str
    create_message: Callable[[], Message]
    save_message: Callable[[Message], None]
    publish: Callable[[ev.RuntimeEvent], None]

    def __post_init__(self) -> None:
        self.step_count = 0
        """Increases with each tool result, which a new model request follows."""
        self._draft: _Draft | None = None
        self._open_calls: dict[str, tuple[_Draft, wire.ToolCallUpdate]] = {}
        self._finished_call_ids: set[int] = set()
        self._next_progress_at = 0.0

    def record_update(self, kind: str, update: Raw) -> None:
        if kind in ("tool_call", "tool_call_update"):
            self.record_tool_call(decode_payload(update, wire.ToolCallUpdate))
        elif kind == "agent_message_chunk":
            self._record_text(decode_payload(update, wire.MessageChunk).content.text)
        if kind in ("agent_message_chunk", "agent_thought_chunk", "tool_call"):
            self._publish_progress()

    def record_tool_call(self, update: wire.ToolCallUpdate) -> ToolCall:
        """Merge `update` into the earlier updates of its call, and return the result."""
        call_id = update.tool_call_id
        if hash(call_id) in self._finished_call_ids:
            return _convert_call(update)
        is_new = call_id not in self._open_calls
        if is_new and len(self._open_calls) + len(self._finished_call_ids) >= MAX_TOOL_CALLS:
            raise ProtocolError(f"It made more than {MAX_TOOL_CALLS} tool calls for one prompt.")
        draft, known = self._open_calls.get(call_id) or (self._get_draft(for_text=False), update)
        merged = replace(known, **{name: value for name, value in asdict(update).items() if value})
        call = draft.calls[call_id] = _convert_call(merged)
        self._open_calls[call_id] = draft, merged
        if call.status != "running":
            del self._open_calls[call_id]
            self._finished_call_ids.add(hash(call_id))
            self._publish_result(merged, call)
        if is_new or call.status != "running":
            self._save_draft(draft)
        return call

    def flush(self) -> None:
        if self._draft:
            self._save_draft(self._draft)

    def finish(self, error: str | None = None) -> None:
        """Close the messages. A call that is still running has been aborted."""
        for draft, update in self._open_calls.values():
            draft.calls[update.tool_call_id] = replace(draft.calls[update.tool_call_id], status="error")
        drafts = {id(draft): draft for draft, _ in self._open_calls.values()}
        last = self._get_draft(for_text=True)
        last.message = replace(last.message, error=error)
        self._draft = None
        self._open_calls.clear()
        for draft in (*drafts.values(), last):
            self._save_draft(draft)

    def _record_text(self, text: str) -> None:
        draft = self._get_draft(for_text=True)
        if text := text[: MAX_TEXT_LENGTH - draft.length]:
            draft.chunks.append(text)
            draft.length += len(text)

    def _get_draft(self, *, for_text: bool) -> _Draft:
        """Return the current message, or start one if the model has begun another response."""
        previous = self._draft
        if previous and not previous.calls:
            return previous
        if (
            previous
            and not for_text
            and previous.has_running_calls
            and len(previous.calls) < _MAX_CALLS_PER_MESSAGE
        ):
            return previous
        self._draft = _Draft(self.create_message())
        if previous:
            self._save_draft(previous)
        return self._draft

    def _save_draft(self, draft: _Draft) -> None:
        self.save_message(
            replace(
                draft.message,
                text="".join(draft.chunks),
                tool_calls=list(draft.calls.values()),
                finished=draft is not self._draft and not draft.has_running_calls,
            )
        )

    def _publish_progress(self) -> None:
        if trio.current_time() >= self._next_progress_at:
            self._next_progress_at = trio.current_time() + _PROGRESS_INTERVAL_S
            self.publish(ev.Progressed(session_id=self.session_id, step="model"))

    def _publish_result(self, update: wire.ToolCallUpdate, call: ToolCall) -> None:
        # Agents stream a call's input, so its signature is only certain once it has finished.
        self.step_count += 1
        signature = _compute_digest([call.name, update.raw_input or update.title])
        self.publish(ev.ToolCalled(session_id=self.session_id, tool=call.name, signature=signature))
        signature += _compute_digest(call.output)
        self.publish(
            ev.Progressed(session_id=self.session_id, step="tool", tool=call.name, signature=signature)
        )


def _convert_call(update: wire.ToolCallUpdate) -> ToolCall:
    title = (update.title or "")[:MAX_TOOL_TEXT_LENGTH]
    if found := _MISSION_TOOL_NAME.match(title) or _MISSION_TOOL_NAME.match(update.tool_call_id):
        name = f"{SERVER_NAME}_{found[1]}"
    else:
        name = _TOOL_NAME_BY_KIND.get(update.kind or "") or title[:80] or "tool"
    arguments = update.raw_input
    if not (arguments and isinstance(arguments, dict)) or len(_encode(arguments)) > MAX_TOOL_TEXT_LENGTH:
        arguments = {"command" if name == "shell" else "title": title}
    output = "\n".join(entry.content.text for entry in update.content or () if entry.content)
    if not output and update.raw_output:
        output = (
            update.raw_output if isinstance(update.raw_output, str) else _encode(update.raw_output).decode()
        )
    return ToolCall(
        id=update.tool_call_id[:240],
        name=name,
        status="completed"
        if update.status == "completed"
        else "error"
        if update.status == "failed"
        else "running",
        input=arguments,
        output=output[:MAX_TOOL_TEXT_LENGTH],
    )


def _encode(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def _compute_digest(value: object) -> str:
    return hashlib.sha256(_encode(value)).hexdigest()[:32]
