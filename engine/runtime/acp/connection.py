"""JSON-RPC 2.0 with one message on each line. Any protocol violation ends the connection."""

from collections.abc import Callable
from typing import Any, NoReturn

import msgspec
import trio
from msgspec import Raw, Struct

from ...common.concurrency import Future, race
from ..decoding import decode
from ..interface import RuntimeCallError

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_MESSAGES_PER_SECOND = 10_000
"""Reading is throttled to this rate, so that one agent's output cannot monopolize the event loop."""
METHOD_NOT_FOUND = -32601

_MAX_UNSENT_MESSAGES = 256
_NULL = Raw(b"null")

type RequestId = int | str
type Handler = Callable[[str, RequestId | None, Raw], None]
"""Takes the method, the id (None for a notification) and the parameters. It must not block."""


class ProtocolError(RuntimeCallError):
    """The agent violated JSON-RPC or ACP, or exceeded a limit."""


class ConnectionClosedError(RuntimeCallError):
    """The agent closed its standard input or output."""


class RpcError(RuntimeCallError):
    """The agent responded to a request with an error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Error(Struct):
    code: int
    message: str = ""
    data: Any = None


class _Message(Struct):
    id: int | str | None = None
    method: str | None = None
    params: Raw = _NULL
    result: Raw = _NULL
    error: _Error | None = None


def decode_payload[T](content: bytes | Raw, payload_type: type[T]) -> T:
    try:
        return decode(content, payload_type)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ProtocolError(f"It sent an invalid message ({error}): {bytes(content)[:80]!r}") from None


class Connection:
    def __init__(self, stream: trio.abc.Stream, handler: Handler) -> None:
        self._stream = stream
        self._handler = handler
        self._send_channel, self._unsent = trio.open_memory_channel[bytes](_MAX_UNSENT_MESSAGES)
        self._pending: dict[RequestId | None, Future[Raw]] = {}
        self._last_id = 0

    async def run(self) -> None:
        """Exchange messages. Raise `ProtocolError` or `ConnectionClosedError` when the connection ends."""
        try:
            await race(self._read_messages, self._write_messages)
        except trio.BrokenResourceError:
            raise ConnectionClosedError("It closed its standard input.") from None

    async def request[T](self, method: str, params: object, result_type: type[T]) -> T:
        self._last_id += 1
        response = self._pending[self._last_id] = Future()
        self._enqueue(id=self._last_id, method=method, params=params)
        result = await response.result()
        return decode_payload(b"{}" if result == _NULL else result, result_type)

    def notify(self, method: str, params: object) -> None:
        self._enqueue(method=method, params=params)

    def respond(self, request_id: RequestId, result: object) -> None:
        self._enqueue(id=request_id, result=result)

    def reject_method(self, request_id: RequestId) -> None:
        self._enqueue(id=request_id, error={"code": METHOD_NOT_FOUND, "message": "Method not found"})

    def _enqueue(self, **fields: object) -> None:
        try:
            self._send_channel.send_nowait(msgspec.json.encode({"jsonrpc": "2.0", **fields}) + b"\n")
        except trio.WouldBlock:
            raise ProtocolError(f"It has left {_MAX_UNSENT_MESSAGES} messages unread.") from None

    async def _write_messages(self) -> None:
        async for line in self._unsent:
            await self._stream.send_all(line)

    async def _read_messages(self) -> NoReturn:
        buffer, message_count, window_end = bytearray(), 0, trio.current_time() + 1
        async for chunk in self._stream:
            *line_ends, remainder = chunk.split(b"\n")
            for line_end in line_ends:
                line, buffer = bytes(buffer + line_end), bytearray()
                if line.strip():
                    self._dispatch(decode_payload(line, _Message))
                await trio.lowlevel.checkpoint()
            buffer += remainder
            if len(buffer) > MAX_MESSAGE_BYTES:
                raise ProtocolError(f"It sent a message of more than {MAX_MESSAGE_BYTES} bytes.")
            message_count += len(line_ends)
            if message_count >= MAX_MESSAGES_PER_SECOND:
                await trio.sleep_until(window_end)
                message_count, window_end = 0, trio.current_time() + 1
        raise ConnectionClosedError("It closed its standard output.")

    def _dispatch(self, message: _Message) -> None:
        if message.method is not None:
            self._handler(message.method, message.id, message.params)
        elif (response := self._pending.pop(message.id, None)) is None:
            raise ProtocolError(
                f"It sent a response to the id {message.id!r:.40}, which has no open request."
            )
        elif error := message.error:
            details = f" {msgspec.json.encode(error.data).decode()}" if error.data else ""
            response.set_exception(RpcError(error.code, error.message + details))
        else:
            response.set_result(message.result)
