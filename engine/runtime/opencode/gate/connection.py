"""One connection from the plugin: framing, ordered commands and their replies."""

import itertools
from collections.abc import Callable

import msgspec
import trio
from msgspec.structs import replace

from ....common.concurrency import Future, Signal, race
from ...interface import RuntimeCallError
from . import wire

_MAX_LINE_BYTES = 16 * 1024 * 1024
_encode = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[wire.PluginMessage] = msgspec.json.Decoder(wire.PluginMessage)

type Notification = wire.Request | wire.Result | wire.ShellTimeout


class PluginConnection:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._output = bytearray()
        self._output_added = Signal()
        self._reply_ids = itertools.count(1)
        self._replies: dict[int, Future[msgspec.Raw]] = {}

    def send(self, command: wire.Command) -> None:
        self._output += _encode(command) + b"\n"
        self._output_added.notify()

    def start_call(self, command: wire.Command) -> Future[msgspec.Raw]:
        """Send `command`. The future fails with `RuntimeCallError` if the connection is lost."""
        reply_id = next(self._reply_ids)
        self.send(replace(command, reply_id=reply_id))
        return self._replies.setdefault(reply_id, Future())

    async def run(self, on_notification: Callable[[Notification], None]) -> None:
        """Return when the plugin disconnects. Raises `trio.BrokenResourceError` or `msgspec.DecodeError`."""
        try:
            await race(self._write, lambda: self._read(on_notification))
        finally:
            for reply in self._replies.values():
                reply.set_exception(RuntimeCallError("The connection to the gate plugin was lost."))

    async def _write(self) -> None:
        while True:
            await self._output_added.wait_until(lambda: self._output)
            output, self._output = self._output, bytearray()
            await self._stream.send_all(output)

    async def _read(self, on_notification: Callable[[Notification], None]) -> None:
        partial_line = b""
        async for chunk in self._stream:
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            if len(partial_line) > _MAX_LINE_BYTES:
                raise msgspec.DecodeError(f"A message exceeds {_MAX_LINE_BYTES} bytes.")
            for message in map(_decoder.decode, lines):
                if not isinstance(message, wire.Reply):
                    on_notification(message)
                elif reply := self._replies.pop(message.id, None):
                    reply.set_result(message.value)
