"""One session while it has a turn or a process."""

import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio
from msgspec import Raw
from msgspec.structs import replace

from missiond_protocol.conversation import Decision, Message
from missiond_protocol.errors import Conflict
from missiond_protocol.runtimes import AGENT_SESSION_VARIABLE, DEFAULT_MODEL
from missiond_protocol.selection import ModelRef

from ...common.concurrency import Signal
from .. import events as ev
from ..interface import RuntimeCallError, ToolHost
from ..mcp import McpServer
from ..redaction import Redactor
from ..values import Outcome, ToolSpec
from . import prompts, wire
from .client import Client, run_client
from .connection import ConnectionClosedError, ProtocolError, RequestId, decode_payload
from .endpoint import SessionToolEndpoint
from .permissions import Permissions
from .pool import ProcessPool
from .programs import Program
from .recorder import Recorder, generate_id
from .store import SessionStore, StoredSession
from .usage import UsageMeter

CANCEL_TIMEOUT_S = 0.5
"""How long an agent has to finish a cancelled prompt before it is killed."""
FLUSH_DELAY_S = 0.15
"""The time between the end of a prompt and a kill, in which an agent saves its history."""
MAX_RESTARTS = 2
"""How often one turn is continued after its process has died."""

_HISTORY_MESSAGE_LIMIT = 200
_TURN_UPDATES = ("agent_message_chunk", "agent_thought_chunk", "tool_call")

_log = logging.getLogger(__name__)


@dataclass
class SessionContext:
    """What the sessions of one agent share."""

    name: str
    program: Program
    store: SessionStore
    pool: ProcessPool
    host: ToolHost
    endpoint: SessionToolEndpoint
    idle_timeout_s: float
    locate_executable: Callable[[], Awaitable[Path]]
    get_environment: Callable[[str], Mapping[str, str]]
    publish: Callable[[ev.RuntimeEvent], None]
    redact: Redactor
    clock: Callable[[], int]


class LiveSession:
    """A turn lasts until the inbox is empty. An interrupted or failed turn ends only after its process has."""

    def __init__(self, stored: StoredSession, context: SessionContext) -> None:
        self.id = stored.session.id
        self.stored = stored
        self.is_active = False
        self.is_closing = False
        self.closed = trio.Event()
        self.client: Client | None = None
        self.recorder: Recorder | None = None
        """Set while a prompt is in progress."""
        self.permissions = Permissions(context.publish)
        self._context = context
        self._model = stored.session.execution.model or ModelRef(provider_id=context.name, id=DEFAULT_MODEL)
        self._tools = McpServer(self, context.endpoint.title, session_id=self.id)
        self._meter = UsageMeter(stored.session.cost, stored.session.tokens)
        self._cancel_scope = trio.CancelScope()
        self._woken = Signal()
        self._flushed_at = -math.inf
        self._notice: str | None = None
        """Text from missiond that continues the turn before any queued input."""
        self._was_rejected = False
        self._restart_count = 0

    def update_stored(self, **changes: Any) -> None:
        self.stored = replace(self.stored, **changes)
        self._context.store.save_session(self.stored)

    def wake(self) -> None:
        if not self.is_active:
            self.is_active = True
            self._context.pool.idle.pop(self.id, None)
            self._context.publish(ev.TurnStarted(session_id=self.id))
            self._context.publish(ev.ModelSelected(session_id=self.id, model=self._model))
            self._woken.notify()

    def close(self) -> None:
        """Cancel the prompt, if any, and then kill the process, whatever the agent responds."""
        if self.is_closing:
            return
        self.is_closing = True
        self._cancel_scope.deadline = self._flushed_at
        if self.client and self.recorder:
            self._cancel_scope.deadline = trio.current_time() + CANCEL_TIMEOUT_S
            with suppress(ProtocolError):
                self.client.cancel_prompt()
                self.permissions.cancel_all()
        self._tools.cancel_calls()

    def answer_permission(self, question_id: str, decision: Decision, message: str | None) -> None:
        self.permissions.answer(question_id, decision)
        if decision == "reject":
            self._was_rejected = True
            if message:  # ACP has no field for it
                self._notice = prompts.format_rejection(message)

    async def run(self) -> None:
        """Run turns until the session is closed, fails or has been idle for the timeout."""
        context, failure = self._context, None
        try:
            with self._cancel_scope:
                async with context.pool.reserve():
                    await self._run_with_restarts()
        except RuntimeCallError as error:
            failure = str(error)
        except Exception as error:
            _log.exception("The session %s crashed", self.id)
            failure = f"missiond failed on its output with {type(error).__name__}. See the log."
        if failure:
            failure = context.redact(f"{context.program.title} failed. {failure}")
            _log.warning("Session %s: %s", self.id, failure)
        if self.is_active and self.is_closing:
            self._end_turn("interrupted", "user")
        elif self.is_active:
            self._end_turn("failed", failure)

    # The process

    async def _run_with_restarts(self) -> None:
        context = self._context
        executable = await context.locate_executable()
        while True:
            environment = {**context.get_environment(self.id), AGENT_SESSION_VARIABLE: self.id}
            directory = self.stored.session.directory
            self._meter = UsageMeter(self._meter.cost, self._meter.tokens)
            try:
                return await run_client(
                    context.program, executable, directory, environment, self._serve_turns
                )
            except ConnectionClosedError as error:
                if self.is_closing or not self.is_active or self._restart_count == MAX_RESTARTS:
                    raise
                if self.recorder:
                    self._finish_prompt(context.redact(str(error)))
                    self._notice = prompts.RESTART_NOTICE
                self._restart_count += 1
            finally:
                self.client = None

    async def _serve_turns(self, client: Client) -> None:
        self.client, context = client, self._context
        with context.endpoint.register(self._tools) as authorization:
            url = context.endpoint.get_url(self.stored.session.directory)
            is_resumed = await client.open_session(self.stored.agent_session_id, url, authorization)
            await client.apply_selection(self.stored.session.execution)
            history = (
                [] if is_resumed else context.store.read_transcript(self.id, _HISTORY_MESSAGE_LIMIT).messages
            )
            preamble = (
                [prompts.format_history(reversed(history))] if any(each.text for each in history) else []
            )
            sent_context: dict[str, str] = {}
            while True:
                while not self.is_closing and (texts := self._take_inputs()):
                    if self.stored.context and self.stored.context != sent_context:
                        sent_context = self.stored.context
                        preamble.append(prompts.format_context(sent_context.values()))
                    await self._run_prompt(client, [*preamble, *texts])
                    preamble = []
                if self.is_closing:
                    await trio.sleep_until(self._flushed_at)
                    return
                self._end_turn("succeeded")
                self._restart_count = 0
                await self._wait_for_turn()

    async def _wait_for_turn(self) -> None:
        pool = self._context.pool
        pool.idle[self.id] = self.close
        try:
            with trio.move_on_after(0 if pool.has_waiters else self._context.idle_timeout_s):
                await self._woken.wait_until(lambda: self.is_active)
        finally:
            pool.idle.pop(self.id, None)
        if not self.is_active:
            self.close()

    # Prompts

    def _take_inputs(self) -> list[str]:
        """Deliver the notice, or else the oldest queued input with all the steered ones."""
        context = self._context
        if notice := self._notice:
            self._notice = None
            message = Message(
                id=generate_id("msg"),
                role="synthetic",
                created_at=context.clock(),
                text=notice,
                origin="runtime",
            )
            context.store.save_message(self.id, message)
            return [notice]
        queued = context.store.list_queued_inputs(self.id)
        taken = [each for each in queued if each is queued[0] or each.message.delivery == "steer"]
        for each in taken:
            context.store.mark_delivered(each)
            context.publish(ev.InputRemoved(session_id=self.id, item_id=each.message.id, delivered=True))
        return [each.message.text for each in taken]

    async def _run_prompt(self, client: Client, texts: Sequence[str]) -> None:
        if self.stored.agent_session_id != client.session_id:
            self.update_stored(agent_session_id=client.session_id)
        client.listener, self.recorder, self._was_rejected = self, self._create_recorder(), False
        result = await client.prompt(texts)
        self._flushed_at = trio.current_time() + FLUSH_DELAY_S
        self._meter.record_result(result.usage, add_thought_tokens=self._context.program.omits_thought_tokens)
        if self.is_closing:
            return
        if result.stop_reason == "cancelled" and self._was_rejected:
            self._notice = self._notice or prompts.format_rejection(None)
        elif result.stop_reason != "end_turn":
            raise RuntimeCallError(f"Its turn ended with the stop reason {result.stop_reason}.")
        self._finish_prompt(None)

    def _create_recorder(self) -> Recorder:
        context = self._context

        def create_message() -> Message:
            agent = self.stored.session.execution.agent
            return Message(
                id=generate_id("msg"),
                role="assistant",
                created_at=context.clock(),
                agent=agent,
                model=self._model,
            )

        return Recorder(
            self.id, create_message, partial(context.store.save_message, self.id), context.publish
        )

    def _finish_prompt(self, error: str | None) -> None:
        recorder, self.recorder = self.recorder or self._create_recorder(), None
        for question_id in self.permissions.discard_all():
            self._context.publish(ev.QuestionClosed(question_id=question_id, answered=False))
        recorder.finish(error)
        self._save_usage()

    def _end_turn(self, outcome: Outcome, reason: str | None = None) -> None:
        try:
            self.permissions.discard_all()
            if self.recorder or outcome == "failed":
                self._finish_prompt(reason if outcome == "failed" else "The turn was interrupted.")
            self.update_stored(session=replace(self.stored.session, outcome=outcome))
        except RuntimeCallError as error:
            _log.error("Could not store the end of a turn of %s: %s", self.id, error)
        self.is_active = False
        self._context.publish(ev.TurnEnded(session_id=self.id, outcome=outcome, reason=reason))

    def _save_usage(self) -> None:
        session, cost, tokens = self.stored.session, self._meter.cost, self._meter.tokens
        if (cost, tokens) != (session.cost, session.tokens):
            self._context.publish(ev.UsageChanged(session_id=self.id, cost=cost, tokens=tokens))
            self.update_stored(session=replace(session, cost=cost, tokens=tokens))

    # `Listener`

    def on_update(self, kind: str, update: Raw) -> None:
        if kind == "usage_update":
            step = self.recorder.step_count if self.recorder else None
            self._meter.record_update(decode_payload(update, wire.UsageUpdate), step)
            self._save_usage()
        elif self.recorder:
            self.recorder.record_update(kind, update)
        elif kind in _TURN_UPDATES:
            # Nothing reports the end of such a turn, so it could be neither supervised nor budgeted.
            _log.warning("The agent of %s started a turn without a prompt, and is closed", self.id)
            if self.is_active:
                raise ConnectionClosedError("It started a turn without a prompt.")
            self.close()

    def on_permission_request(self, request_id: RequestId, request: wire.PermissionRequest) -> None:
        assert self.client
        respond = partial(self.client.answer_permission, request_id)
        if self.recorder and not self.is_closing:
            call = self.recorder.record_tool_call(request.tool_call)
            self.permissions.add(self.stored.session, request, call, respond)
        else:
            respond(None)

    # `ToolHost`

    @property
    def tool_specs(self) -> Sequence[ToolSpec]:
        return [spec for spec in self._context.host.tool_specs if spec.name not in self.stored.hidden_tools]

    async def call_tool(
        self, session_id: str, tool: str, arguments: Mapping[str, Any], *, location: str | None = None
    ) -> dict[str, Any]:
        if self.is_closing or not self.is_active:
            raise Conflict("mission-not-running", "This session has no turn in progress.")
        return await self._context.host.call_tool(
            self.id, tool, arguments, location=self.stored.session.directory
        )
