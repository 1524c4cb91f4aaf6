"""The subscription to OpenCode's event stream."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import trio

from ..events import RuntimeEvent
from ..interface import RuntimeCallError, RuntimeUnavailableError
from . import wire
from .api import Api, decode_response
from .event_translation import EVENT_TYPES, EventTranslator
from .executable import VERSION_HINT
from .jobs import JOB_EVENT_TYPE

READ_TIMEOUT_S = 40
"""OpenCode sends a heartbeat every 15 s."""


@asynccontextmanager
async def subscribe(api: Api, translator: EventTranslator, *, has_jobs: bool) -> AsyncIterator[EventStream]:
    # A server rejects a subscription to an event type that it does not have.
    types = [name for name in EVENT_TYPES if has_jobs or name != JOB_EVENT_TYPE]
    async with api.stream("GET", "/api/event", query={"types": types}) as response:
        if not any(value.startswith(b"text/event-stream") for _, value in response.headers):
            raise RuntimeUnavailableError(f"The server has no event stream. {VERSION_HINT}")
        stream = EventStream(api, response.aiter_stream(), translator)
        await stream.wait_until_subscribed()
        yield stream


class EventStream:
    """An iterator of events that reads raw bytes, so that heartbeats reset the read timeout.

    Cancelling a read closes the connection.
    """

    def __init__(self, api: Api, chunks: AsyncIterator[bytes], translator: EventTranslator) -> None:
        self._api = api
        self._chunks = chunks
        self._translator = translator
        self._partial_line = bytearray()
        self._ready: deque[RuntimeEvent] = deque()
        self._subscribed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RuntimeEvent:
        while not self._ready:
            await self._read_chunk()
        return self._ready.popleft()

    async def wait_until_subscribed(self) -> None:
        while not self._subscribed:
            await self._read_chunk()

    async def _read_chunk(self) -> None:
        chunk = None
        with trio.move_on_after(READ_TIMEOUT_S) as cancel_scope, self._api.translate_errors():
            chunk = await anext(self._chunks, None)
        if cancel_scope.cancelled_caught:
            raise RuntimeCallError(f"OpenCode's event stream has been silent for {READ_TIMEOUT_S} s.")
        if chunk is None:
            raise RuntimeCallError("OpenCode closed its event stream.")
        self._partial_line += chunk
        if b"\n" not in chunk:
            return
        *lines, self._partial_line = self._partial_line.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                event = decode_response(bytes(line[len(b"data:") :]), wire.Event)
                self._subscribed |= event.type == "server.connected"
                self._ready += self._translator.translate(event)
