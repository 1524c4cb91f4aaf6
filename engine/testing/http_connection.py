"""The server side of one HTTP/1.1 connection, for test doubles that need control of the socket."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import h11
import trio

CONNECTION_ERRORS = (trio.BrokenResourceError, h11.RemoteProtocolError)


@dataclass(frozen=True)
class RequestHead:
    method: str
    target: str
    headers: dict[str, str]


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "application/json"})


class HttpConnection:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._state = h11.Connection(h11.SERVER)

    async def read_head(self) -> RequestHead | None:
        """Return None if the peer has disconnected."""
        event = await self._receive_event()
        if not isinstance(event, h11.Request):
            return None
        headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
        return RequestHead(event.method.decode(), event.target.decode(), headers)

    async def read_body(self, max_bytes: int) -> bytes | None:
        """Read the whole body, and return None if it exceeds `max_bytes`."""
        body = bytearray()
        while isinstance(event := await self._receive_event(), h11.Data):
            if len(body) <= max_bytes:
                body += event.data
        return bytes(body) if len(body) <= max_bytes else None

    async def respond(self, response: Response, *, keep_alive: bool = True) -> bool:
        """Send `response`, and return whether another request can follow."""
        headers = [*response.headers.items(), ("content-length", str(len(response.body)))]
        if not keep_alive:
            headers.append(("connection", "close"))
        head = self._state.send(h11.Response(status_code=response.status, headers=headers))
        await self._stream.send_all(head + response.body)
        if self._state.their_state is not h11.DONE or not keep_alive:
            return False
        unread, _ = self._state.trailing_data
        self._state = h11.Connection(h11.SERVER)
        if unread:
            self._state.receive_data(unread)
        return True

    async def _receive_event(self) -> object:
        while (event := self._state.next_event()) is h11.NEED_DATA:
            self._state.receive_data(await self._stream.receive_some())
        return event
