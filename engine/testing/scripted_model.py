"""A model provider that follows a script, so that the real OpenCode can run with no key and no network.

    async def script(turn: Turn) -> None:
        if turn.parent_id:
            await turn.hang()
        await turn.subagent("Look around", background=True)
        listing = await turn.call("shell", command="ls")
        await turn.say(f"I found {listing}")

    async with ScriptedModel(script).serving() as model:
        ...
        await model.wait_for(lambda: len(model.open_requests) == 1)

The script is called when a session that it is not already playing asks the model something. It is cancelled
when OpenCode interrupts that session, and called afresh for the next input.
"""

import json
import math
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import trio

from ..common.concurrency import Signal, open_background_nursery
from .http_connection import CONNECTION_ERRORS, HttpConnection, Response
from .model_request import (
    Call,
    ModelRequest,
    ToolResult,
    Usage,
    encode_completion,
    encode_error,
    encode_text_chunk,
)

__all__ = [
    "MODELS",
    "PROVIDER",
    "Call",
    "ModelRequest",
    "ScriptedModel",
    "ToolResult",
    "Turn",
    "Usage",
    "open_model_listener",
    "subagent",
]

PROVIDER = "scripted"

MODELS: dict[str, dict[str, Any]] = {
    "m": {"name": "Scripted", "cost": {"input": 1, "output": 10}, "variants": []},
    "deep": {
        "name": "Scripted, with variants",
        "cost": {"input": 10, "output": 100},
        "variants": [{"id": "low"}, {"id": "high"}],
    },
    "unpriced": {"name": "Scripted, with no price", "variants": []},
}
"""Prices are dollars for a million tokens. With the default `Usage`, one answer of `m` costs $0.002."""

_MAX_REQUEST_BYTES = 256 * 1024 * 1024
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
_SUMMARY = "## Objective\n- Carry on with the work.\n\n## Next Move\n1. Continue."


@dataclass
class _Exchange:
    """A model request and its pending response."""

    request: ModelRequest
    stream: trio.SocketStream
    is_streaming: bool = False
    answer: Response | None = None
    completed: trio.Event = field(default_factory=trio.Event)
    script_scope: trio.CancelScope | None = None

    def set_answer(self, answer: Response) -> None:
        self.answer = answer
        self.completed.set()

    def abandon(self) -> None:
        self.request.abandoned = True
        self.completed.set()
        if self.script_scope:
            self.script_scope.cancel()


class Turn:
    """One session, as its script sees it. Each action responds to the open request, or waits for the next."""

    def __init__(self, exchange: _Exchange, later: trio.MemoryReceiveChannel[_Exchange]) -> None:
        self.usage = Usage()
        """The usage that subsequent responses report."""
        self._later = later
        self._scope = trio.CancelScope()
        self._take(exchange)

    @property
    def request(self) -> ModelRequest:
        """The latest request, with its messages, tools and model."""
        return self._exchange.request

    @property
    def session_id(self) -> str:
        return self.request.session_id

    @property
    def parent_id(self) -> str | None:
        return self.request.parent_id

    @property
    def input(self) -> str:
        """The last prompt, notification or subagent result that the session was sent."""
        return self.request.input

    async def say(self, text: str) -> None:
        """End the turn with this text."""
        await self._answer(encode_completion(text, (), self.usage))

    async def stream(self, text: str) -> None:
        """Send the beginning of an answer, or more of it. The request stays open."""
        await self.listen()
        exchange = self._exchange
        head, exchange.is_streaming = b"" if exchange.is_streaming else _STREAM_HEAD, True
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await exchange.stream.send_all(head + encode_text_chunk(text))

    async def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        (result,) = await self.call_all(Call(tool, arguments))
        return result

    async def call_all(self, *calls: Call, text: str = "") -> list[ToolResult]:
        """Make these calls in one response, so that they run in parallel."""
        await self._answer(encode_completion(text, calls, self.usage))
        await self.listen()
        results = [self.request.tool_results.get(call.id) for call in calls]
        if any(result is not None and result.was_interrupted for result in results):
            self._scope.cancel()
            await trio.lowlevel.checkpoint()
        return [result or ToolResult() for result in results]  # a compaction drops results

    async def subagent(self, prompt: str, **options: Any) -> ToolResult:
        """Call OpenCode's `subagent` tool. It takes `background`, `agent`, `description` and `sessionID`."""
        (result,) = await self.call_all(subagent(prompt, **options))
        return result

    async def fail(self, status: int, message: str = "Scripted failure", *, retry: bool = True) -> None:
        """Answer with an HTTP error. OpenCode retries 429 and 500, unless `retry` is false."""
        await self._answer(encode_error(status, message, retry=retry))

    async def hang(self) -> NoReturn:
        """Keep a request open until the session is interrupted."""
        await self.listen()
        await trio.sleep_forever()

    async def listen(self) -> str:
        """Wait until the session asks the model again, and return its last input."""
        while self._exchange.completed.is_set():
            await trio.lowlevel.checkpoint_if_cancelled()
            self._take(await self._later.receive())
        return self.input

    async def _answer(self, answer: Response) -> None:
        await self.listen()
        self._exchange.set_answer(answer)

    def _take(self, exchange: _Exchange) -> None:
        self._exchange = exchange
        exchange.script_scope = self._scope
        if exchange.request.abandoned:
            self._scope.cancel()


Script = Callable[[Turn], Awaitable[str | None]]
"""If it returns with a request open, the model says the returned text, or "Done."."""


def subagent(prompt: str, **options: Any) -> Call:
    """Build a call of OpenCode's `subagent` tool, for `Turn.call_all`."""
    return Call("subagent", {"agent": "worker", "description": "Subtask", "prompt": prompt} | options)


def open_model_listener() -> socket.socket:
    """Open a port for a scripted model. The models of successive `trio.run` calls can reuse it."""
    return socket.create_server(("127.0.0.1", 0), backlog=1_024)


async def _say_done(turn: Turn) -> None:
    await turn.say("Done.")


class ScriptedModel:
    """An OpenAI-compatible endpoint. `script` can be replaced at any time."""

    def __init__(self, script: Script = _say_done) -> None:
        self.script = script
        self.requests: list[ModelRequest] = []
        self.open_requests: set[ModelRequest] = set()
        self.port = 0
        self._changed = Signal()
        self._sessions: dict[str, trio.MemorySendChannel[_Exchange]] = {}

    @asynccontextmanager
    async def serving(self, listener: socket.socket | None = None) -> AsyncIterator[Self]:
        """Serve for the duration of the block, on a free port or on a `model_listener`, which stays open."""
        with trio.socket.from_stdlib_socket(listener.dup() if listener else open_model_listener()) as own:
            self.port = own.getsockname()[1]
            async with open_background_nursery() as nursery:
                nursery.start_soon(self._accept, trio.SocketListener(own), nursery)
                yield self

    def requests_of(self, session_id: str) -> list[ModelRequest]:
        return [request for request in self.requests if request.session_id == session_id]

    async def wait_for(self, condition: Callable[[], object]) -> None:
        """Return once the condition holds. It is checked whenever a request opens or closes."""
        await self._changed.wait_until(condition)

    async def wait_for_request(self, matches: Callable[[ModelRequest], object]) -> ModelRequest:
        """Return the first matching request, waiting for it if necessary."""
        await self.wait_for(lambda: any(map(matches, self.requests)))
        return next(filter(matches, self.requests))

    async def wait_for_open(self, count: int) -> None:
        """Return once exactly this many requests are open."""
        await self.wait_for(lambda: len(self.open_requests) == count)

    async def _accept(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        while True:
            nursery.start_soon(self._serve, await listener.accept(), nursery)

    async def _serve(self, stream: trio.SocketStream, scripts: trio.Nursery) -> None:
        connection = HttpConnection(stream)
        with stream.socket, suppress(*CONNECTION_ERRORS):
            request = await _read_request(connection)
            if request is None:
                return
            exchange = _Exchange(request, stream)
            self.requests.append(request)
            self.open_requests.add(request)
            self._changed.notify()
            try:
                self._route(exchange, scripts)
                async with open_background_nursery() as watch:
                    watch.start_soon(_abandon_on_hang_up, stream, exchange)
                    await exchange.completed.wait()
            finally:
                request.closed_at = time.perf_counter()
                self.open_requests.remove(request)
                self._changed.notify()
            if exchange.answer and exchange.is_streaming:
                await stream.send_all(exchange.answer.body)
            elif exchange.answer:
                # One request for each connection, so that none outlives the model that accepted it.
                await connection.respond(exchange.answer, keep_alive=False)

    def _route(self, exchange: _Exchange, scripts: trio.Nursery) -> None:
        request = exchange.request
        if request.kind != "turn":
            exchange.set_answer(
                encode_completion("Scripted" if request.kind == "title" else _SUMMARY, (), Usage())
            )
            return
        if request.session_id not in self._sessions:
            self._sessions[request.session_id], exchanges = trio.open_memory_channel[_Exchange](math.inf)
            scripts.start_soon(self._play, exchanges)
        self._sessions[request.session_id].send_nowait(exchange)

    async def _play(self, exchanges: trio.MemoryReceiveChannel[_Exchange]) -> None:
        async for exchange in exchanges:
            # The request that shows a script that it was interrupted is the first of the next script.
            while not exchange.completed.is_set():
                turn = Turn(exchange, exchanges)
                with turn._scope:
                    text = await self.script(turn)
                    if not turn._exchange.completed.is_set():
                        await turn.say(text or "Done.")
                exchange = turn._exchange
            if not exchanges.statistics().current_buffer_used:
                del self._sessions[exchange.request.session_id]
                return


async def _read_request(connection: HttpConnection) -> ModelRequest | None:
    head = await connection.read_head()
    if head is None or "x-opencode-session-id" not in head.headers:
        return None
    body = await connection.read_body(_MAX_REQUEST_BYTES)
    parent_id = head.headers.get("x-opencode-parent-session-id")
    return ModelRequest(head.headers["x-opencode-session-id"], parent_id, json.loads(body)) if body else None


async def _abandon_on_hang_up(stream: trio.SocketStream, exchange: _Exchange) -> None:
    with suppress(trio.BrokenResourceError):
        await stream.receive_some()
    if not exchange.completed.is_set():
        exchange.abandon()
