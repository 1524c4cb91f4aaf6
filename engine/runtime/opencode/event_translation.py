"""Translation of OpenCode's events to the engine's.

No single event says who sent an input, or whether a turn waits for a child or a shell, so tool calls are tracked.
`input.started` has the tool's name, `called` has its input, and `progress`, which precedes the child's input, has
the child's id. A call that ends while its child or shell runs has moved it to the background.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from missiond_protocol.base import Record
from missiond_protocol.selection import ModelRef

from .. import events
from ..redaction import Redactor
from ..values import Shell
from . import translate, wire
from .api import decode_response
from .gate.wire import CUT_MESSAGE
from .jobs import JOB_EVENT_TYPE, JobEvent

type Events = Iterator[events.RuntimeEvent]

_GENERATED_ID = re.compile(rb"(?:ses|sh|msg|tool|call)_[0-9A-Za-z]{20,}")
"""Ids that differ between two otherwise identical results."""


class _Data(Record):
    """The fields of all the events that carry no object of their own."""

    session_id: str = msgspec.field(default="", name="sessionID")
    inbox_id: str = msgspec.field(default="", name="inboxID")
    request_id: str = msgspec.field(default="", name="requestID")
    id: str = ""
    name: str = ""
    reason: str | None = None
    error: wire.Error = wire.Error()
    location: wire.Location | None = None
    item: wire.Input | None = None
    info: wire.Shell | None = None
    form: wire.Form | None = None
    input: Any = None
    metadata: wire.Metadata = {}
    cost: float = 0
    tokens: wire.Tokens = wire.Tokens()
    model: wire.ModelRef | None = None
    content: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


@dataclass
class _ToolCall:
    name: str = ""
    signature: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    child_id: str | None = None
    shell: Shell | None = None

    @property
    def foreground(self) -> bool:
        """False also when the call began before the stream did, so that its input is unknown."""
        return bool(self.arguments) and not self.arguments.get("background")


class EventTranslator:
    """Translates one connection's events, in order."""

    def __init__(self, redact: Redactor) -> None:
        self.foreground_shells: set[str] = set()
        self._redact = redact
        self._calls: dict[str, dict[str, _ToolCall]] = {}
        """The calls in progress, by session id and call id."""
        self._awaiting_input: dict[str, list[_ToolCall]] = {}
        """Subagent calls whose input has yet to arrive, by child."""
        self._models: dict[str, wire.ModelRef] = {}
        """The model of each turn in progress, by session id."""

    def translate(self, event: wire.Event) -> list[events.RuntimeEvent]:
        handler = _HANDLERS.get(event.type)
        return list(handler(self, event, decode_response(event.data, _Data))) if handler else []

    def _on_created(self, event: wire.Event, data: _Data) -> Events:
        session = translate.convert_session(data.session_id, decode_response(event.data, wire.SessionFields))
        yield events.SessionCreated(
            session_id=session.id, session=replace(session, created_at=int(event.created))
        )

    def _on_moved(self, event: wire.Event, data: _Data) -> Events:
        if data.location:
            yield events.SessionMoved(session_id=data.session_id, directory=data.location.directory)

    def _on_deleted(self, event: wire.Event, data: _Data) -> Events:
        self._forget_calls(data.session_id)
        yield events.SessionDeleted(session_id=data.session_id)

    def _on_turn_started(self, event: wire.Event, data: _Data) -> Events:
        yield events.TurnStarted(session_id=data.session_id)

    def _on_turn_ended(self, event: wire.Event, data: _Data) -> Events:
        self._forget_calls(data.session_id)
        outcome: Any = event.type.rpartition(".")[2]
        reason = translate.format_error(data.error, self._redact) if outcome == "failed" else data.reason
        yield events.TurnEnded(session_id=data.session_id, outcome=outcome, reason=reason)

    def _on_enqueued(self, event: wire.Event, data: _Data) -> Events:
        if data.item is None or data.item.type not in translate.INPUT_TYPES:
            return
        item = translate.convert_input(data.inbox_id, data.item.type, data.item.payload, event.created)
        if item.origin in ("person", "subagent-call"):
            for call in self._awaiting_input.get(data.session_id, ()):
                if item.text.endswith(translate.get_string(call.arguments, "prompt") or ""):
                    self._stop_expecting_input(call)
                    item = replace(item, origin="subagent-call")
                    break
        yield events.InputQueued(session_id=data.session_id, item=item)

    def _on_dequeued(self, event: wire.Event, data: _Data) -> Events:
        delivered = event.type == "session.inbox.delivered"
        yield events.InputRemoved(session_id=data.session_id, item_id=data.inbox_id, delivered=delivered)

    def _on_usage(self, event: wire.Event, data: _Data) -> Events:
        tokens = data.tokens
        yield events.UsageChanged(
            session_id=data.session_id, cost=data.cost, tokens=tokens.total, cached_tokens=tokens.cached
        )

    def _on_step_started(self, event: wire.Event, data: _Data) -> Events:
        if data.model and self._models.get(data.session_id) != data.model:
            self._models[data.session_id] = data.model
            model = ModelRef(provider_id=data.model.provider_id, id=data.model.id)
            yield events.ModelSelected(session_id=data.session_id, model=model)

    def _on_step_streamed(self, event: wire.Event, data: _Data) -> Events:
        yield events.Progressed(session_id=data.session_id, step="model")

    def _on_retrying(self, event: wire.Event, data: _Data) -> Events:
        reason = translate.format_error(data.error, self._redact)
        if CUT_MESSAGE not in reason:
            yield events.ProviderRetrying(session_id=data.session_id, reason=reason)

    def _on_tool_named(self, event: wire.Event, data: _Data) -> Events:
        self._get_call(data).name = data.name
        yield from ()

    def _on_tool_called(self, event: wire.Event, data: _Data) -> Events:
        call = self._get_call(data)
        call.arguments = data.input if isinstance(data.input, dict) else {}
        digest = hashlib.sha256(msgspec.json.encode([call.name, data.input], order="sorted"))
        call.signature = digest.hexdigest()[:32]
        yield events.ToolCalled(session_id=data.session_id, tool=call.name, signature=call.signature)

    def _on_tool_progressed(self, event: wire.Event, data: _Data) -> Events:
        call = self._get_call(data)
        child_id = translate.get_string(data.metadata, "sessionID")
        if child_id and call.child_id is None and call.name in ("subagent", ""):
            call.child_id = child_id
            self._awaiting_input.setdefault(child_id, []).append(call)
            yield events.Delegated(session_id=child_id, foreground=call.foreground)

    def _on_tool_ended(self, event: wire.Event, data: _Data) -> Events:
        call = self._calls.get(data.session_id, {}).pop(data.id, _ToolCall())
        self._stop_expecting_input(call)
        is_still_running = event.type == "session.tool.success" and data.metadata.get("status") == "running"
        if call.foreground and is_still_running:
            if call.child_id:
                yield events.Delegated(session_id=call.child_id, foreground=False)
            if call.shell and call.shell.id in self.foreground_shells:
                self.foreground_shells.remove(call.shell.id)
                yield events.ShellStarted(shell=replace(call.shell, foreground=False))
        result = _GENERATED_ID.sub(b"", bytes(data.content) + data.error.message.encode())
        signature = call.signature + hashlib.sha256(result).hexdigest()[:32]
        yield events.Progressed(session_id=data.session_id, step="tool", tool=call.name, signature=signature)

    def _on_shell_created(self, event: wire.Event, data: _Data) -> Events:
        if data.info is None or translate.METADATA_KEY in data.info.metadata:
            return
        shell = translate.convert_shell(data.info, _get_directory(event), foreground=False)
        callers = [
            call
            for call in self._calls.get(shell.session_id or "", {}).values()
            if call.name == "shell" and not call.shell and call.arguments.get("command") == data.info.command
        ]
        if callers and all(call.foreground for call in callers):
            shell = callers[0].shell = replace(shell, foreground=True)
            self.foreground_shells.add(shell.id)
        yield events.ShellStarted(shell=shell)

    def _on_job_updated(self, event: wire.Event, data: _Data) -> Events:
        job = decode_response(event.data, JobEvent).info
        if job.has_own_api:
            return
        if job.status == "running":
            yield events.ShellStarted(shell=job.to_shell(event.location.directory if event.location else ""))
        else:
            yield events.ShellEnded(shell_id=job.id)

    def _on_shell_ended(self, event: wire.Event, data: _Data) -> Events:
        self.foreground_shells.discard(data.id)
        yield events.ShellEnded(shell_id=data.id)

    def _on_form_created(self, event: wire.Event, data: _Data) -> Events:
        if data.form:
            yield events.QuestionAsked(question=translate.convert_form(data.form, _get_directory(event)))

    def _on_permission_asked(self, event: wire.Event, data: _Data) -> Events:
        request = decode_response(event.data, wire.Permission)
        yield events.QuestionAsked(question=translate.convert_permission(request, _get_directory(event)))

    def _on_question_closed(self, event: wire.Event, data: _Data) -> Events:
        answered = event.type != "form.cancelled"
        yield events.QuestionClosed(question_id=data.request_id or data.id, answered=answered)

    def _on_location_unloaded(self, event: wire.Event, data: _Data) -> Events:
        yield events.LocationUnloaded(directory=_get_directory(event))

    def _get_call(self, data: _Data) -> _ToolCall:
        return self._calls.setdefault(data.session_id, {}).setdefault(data.id, _ToolCall())

    def _forget_calls(self, session_id: str) -> None:
        self._models.pop(session_id, None)
        for call in self._calls.pop(session_id, {}).values():
            self._stop_expecting_input(call)

    def _stop_expecting_input(self, call: _ToolCall) -> None:
        if call.child_id and (calls := self._awaiting_input.pop(call.child_id, None)):
            others = [other for other in calls if other is not call]
            if others:
                self._awaiting_input[call.child_id] = others


def _get_directory(event: wire.Event) -> str:
    return event.location.directory if event.location else ""


_HANDLERS: dict[str, Callable[[EventTranslator, wire.Event, _Data], Events]] = {
    "session.created": EventTranslator._on_created,
    "session.moved": EventTranslator._on_moved,
    "session.deleted": EventTranslator._on_deleted,
    "session.execution.started": EventTranslator._on_turn_started,
    "session.execution.succeeded": EventTranslator._on_turn_ended,
    "session.execution.failed": EventTranslator._on_turn_ended,
    "session.execution.interrupted": EventTranslator._on_turn_ended,
    "session.inbox.enqueued": EventTranslator._on_enqueued,
    "session.inbox.delivered": EventTranslator._on_dequeued,
    "session.inbox.cancelled": EventTranslator._on_dequeued,
    "session.usage.updated": EventTranslator._on_usage,
    "session.step.started": EventTranslator._on_step_started,
    "session.step.streamed": EventTranslator._on_step_streamed,
    "session.retry.scheduled": EventTranslator._on_retrying,
    "session.tool.input.started": EventTranslator._on_tool_named,
    "session.tool.called": EventTranslator._on_tool_called,
    "session.tool.progress": EventTranslator._on_tool_progressed,
    "session.tool.success": EventTranslator._on_tool_ended,
    "session.tool.failed": EventTranslator._on_tool_ended,
    JOB_EVENT_TYPE: EventTranslator._on_job_updated,
    "shell.created": EventTranslator._on_shell_created,
    "shell.exited": EventTranslator._on_shell_ended,
    "shell.deleted": EventTranslator._on_shell_ended,
    "form.created": EventTranslator._on_form_created,
    "form.replied": EventTranslator._on_question_closed,
    "form.cancelled": EventTranslator._on_question_closed,
    "permission.asked": EventTranslator._on_permission_asked,
    "permission.replied": EventTranslator._on_question_closed,
    "location.shutdown": EventTranslator._on_location_unloaded,
}

EVENT_TYPES = list(_HANDLERS)
