"""The typed client: the kernel's API, over HTTP to a daemon."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import msgspec
import trio
import trio_websocket

from missiond_protocol.api.base import Request
from missiond_protocol.api.routes import EVENTS_PATH, read_error, read_reply, to_http
from missiond_protocol.errors import Unavailable
from missiond_protocol.feed import Change

from ..common.concurrency import open_background_nursery, retry
from ..common.config import load_config
from ..common.daemon_file import find_daemon
from .handles import Backend

CONNECT_TIMEOUT_S = 10
REPLY_TIMEOUT_S = 180
"""Well above the longest halt under the default settings."""

_FIRST_RECONNECT_DELAY_S = 0.1
_MAX_RECONNECT_DELAY_S = 2
_PING_INTERVAL_S = 20
_CHANGE_BUFFER_SIZE = 256
# No connection limit, so a Stop never queues behind other requests. The daemon's idle timeout is 5 s.
_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=3)
_UNREACHABLE = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.UnsupportedProtocol,
    trio_websocket.HandshakeError,
    trio_websocket.ConnectionClosed,
    OSError,
)


@asynccontextmanager
async def open_client(
    url: str | None = None,
    token: str | None = None,
    *,
    data_dir: str | Path | None = None,
    reply_deadline_s: float = REPLY_TIMEOUT_S,
) -> AsyncIterator[Client]:
    """Connect to the daemon at `url`, or else to the one that serves `data_dir` (default: the user's)."""
    if url is None:
        directory = load_config(data=data_dir).data_dir
        if (daemon := find_daemon(directory)) is None:
            raise Unavailable(
                "daemon-away", f"No daemon serves {directory}. Start one with `missiond serve`."
            )
        url, token = daemon.url, token or daemon.token
    if not token:
        raise TypeError("open_client() needs a token to go with the url")
    client = Client(url, token, reply_deadline_s=reply_deadline_s)
    try:
        yield client
    finally:
        with trio.move_on_after(1, shield=True):
            await client.aclose()


class Client(Backend):
    """Raises the kernel's exceptions. A connection error or timeout is `Unavailable("daemon-away")`."""

    def __init__(self, url: str, token: str, *, reply_deadline_s: float = REPLY_TIMEOUT_S) -> None:
        self.url = url.rstrip("/")
        self._authorization = f"Bearer {token}"
        self._reply_timeout_s = reply_deadline_s
        self._is_tls = url.startswith("https:")
        # Loading certificates is slow, so skip it for plain HTTP. A bare transport ignores proxies.
        self._tls: ssl.SSLContext = httpx.create_ssl_context(verify=self._is_tls)
        self._transport = httpx.AsyncHTTPTransport(verify=self._tls, limits=_POOL)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def perform[Reply](self, request: Request[Reply]) -> Reply:
        http = to_http(request)
        outgoing = httpx.Request(
            http.method,
            self.url + http.target,
            content=http.body,
            headers={"authorization": self._authorization, "content-type": "application/json"},
            extensions={"timeout": {"connect": CONNECT_TIMEOUT_S}},
        )
        with self._translate_errors(), trio.fail_after(self._reply_timeout_s):
            try:
                status, body = await self._send_request(outgoing)
            except httpx.RemoteProtocolError, httpx.ReadError:
                if http.method != "GET":
                    raise
                status, body = await self._send_request(outgoing)  # the idle connection may have been closed
        return read_reply(request, status, body)

    @asynccontextmanager
    async def changes(self, mission_id: str | None = None) -> AsyncIterator[AsyncIterator[Change]]:
        """Subscribe to changes. After a reconnect, `Change(topic="workspace")` means "read all again"."""
        sender, receiver = trio.open_memory_channel[Change](_CHANGE_BUFFER_SIZE)
        with sender:
            async with open_background_nursery() as nursery:
                await nursery.start(self._follow_feed, mission_id, sender)
                yield receiver

    async def _send_request(self, outgoing: httpx.Request) -> tuple[int, bytes]:
        response = await self._transport.handle_async_request(outgoing)
        return response.status_code, await response.aread()

    async def _follow_feed(
        self,
        mission_id: str | None,
        sender: trio.MemorySendChannel[Change],
        task_status: trio.TaskStatus[None],
    ) -> None:
        """Relay changes to `sender`. The first connect must succeed; later ones retry `Unavailable`."""

        async def relay_changes(on_connected: Callable[[], Awaitable[None]]) -> None:
            """Return when the connection is lost. Raise if it cannot be established."""
            async with self._connect_feed(mission_id) as socket:
                await on_connected()
                with suppress(trio_websocket.ConnectionClosed, trio.TooSlowError):
                    while True:
                        await sender.send(await _receive_change(socket))

        async def notify_started() -> None:
            task_status.started()

        await relay_changes(notify_started)
        reconnect = partial(relay_changes, partial(sender.send, Change(topic="workspace")))
        while True:
            await trio.sleep(_FIRST_RECONNECT_DELAY_S)
            await retry(reconnect, (Unavailable,), max_delay_s=_MAX_RECONNECT_DELAY_S)

    @asynccontextmanager
    async def _connect_feed(
        self, mission_id: str | None
    ) -> AsyncIterator[trio_websocket.WebSocketConnection]:
        address = httpx.URL(self.url + EVENTS_PATH, params={"missionID": mission_id} if mission_id else None)
        with self._translate_errors():
            async with trio_websocket.open_websocket_url(
                str(address.copy_with(scheme="wss" if self._is_tls else "ws")),
                self._tls if self._is_tls else None,
                extra_headers=[(b"authorization", self._authorization.encode())],
                connect_timeout=CONNECT_TIMEOUT_S,
                disconnect_timeout=1,
            ) as socket:
                yield socket

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except trio_websocket.ConnectionRejected as rejection:
            raise read_error(rejection.status_code, rejection.body or b"") from None
        except _UNREACHABLE as error:
            raise Unavailable("daemon-away", f"The daemon cannot be reached at {self.url}.") from error
        except (httpx.HTTPError, trio.TooSlowError) as error:
            raise Unavailable(
                "daemon-away",
                f"The daemon at {self.url} did not respond, so the request may or may not have been carried "
                "out. It is safe to repeat with the same request id.",
            ) from error


async def _receive_change(socket: trio_websocket.WebSocketConnection) -> Change:
    """Receive the next change, pinging an idle connection to detect a dead one."""
    while True:
        with trio.move_on_after(_PING_INTERVAL_S):
            return msgspec.json.decode(await socket.get_message(), type=Change)
        with trio.fail_after(CONNECT_TIMEOUT_S):
            await socket.ping()
