"""The HTTP server of the daemon and of the tool endpoint: Hypercorn's Trio protocol handler.

The public `hypercorn.trio.serve` cannot be used. An exception on one connection ends the whole server, and
its writes are shielded and have no timeout, so a peer that stops reading blocks shutdown forever. It has no
hook for either, and an ASGI application cannot reach the socket. So `TCPServer`, and the classes that its
constructor requires, are used directly, in this module only.
"""

import logging
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp

_log = logging.getLogger(__name__)

SEND_TIMEOUT_S = 10
"""A peer that reads nothing for this long is disconnected."""

_SEND_CHUNK_BYTES = 64 * 1024


class HttpServer:
    """Serves the connections that its caller accepts."""

    def __init__(self, *, idle_timeout_s: float = 5) -> None:
        self._context = WorkerContext(None)
        config = self._config = Config()
        config.errorlog = _log
        config.include_server_header = False
        config.keep_alive_timeout = idle_timeout_s
        config.keep_alive_max_requests = 10**9
        config.h11_max_incomplete_size = 64 * 1024  # a browser sends the cookies of every port of localhost
        config.websocket_max_message_size = 1_024  # the feed expects no message

    async def serve_connection(self, app: ASGIApp, stream: trio.SocketStream) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_close_when_cancelled, stream)
                application, peer = ASGIWrapper(cast(Any, app)), cast(Any, _WriteTimeoutStream(stream))
                await TCPServer(application, self._config, self._context, ConnectionState({}), peer).run()
                nursery.cancel_scope.cancel()
        except Exception:
            _log.warning("A connection ended with an error", exc_info=True)

    async def start_shutdown(self) -> None:
        """Close the idle connections now, and each of the others after its current request."""
        await self._context.terminated.set()


async def _close_when_cancelled(stream: trio.SocketStream) -> None:
    """Close `stream` on cancellation, which is the only way to abort a shielded write."""
    async with stream:
        await trio.sleep_forever()


class _WriteTimeoutStream:
    """The `SocketStream` subset that Hypercorn uses, with a write timeout. Trio sets TCP_NODELAY."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self.socket = stream.socket
        self.receive_some = stream.receive_some
        self.send_eof = stream.send_eof
        self.aclose = stream.aclose

    async def send_all(self, data: bytes) -> None:
        for start in range(0, len(data), _SEND_CHUNK_BYTES):
            with trio.move_on_after(SEND_TIMEOUT_S) as cancel_scope:
                await self._stream.send_all(data[start : start + _SEND_CHUNK_BYTES])
            if cancel_scope.cancelled_caught:
                _log.info("Disconnected a peer after a write timeout of %s s", SEND_TIMEOUT_S)
                await self.aclose()
                raise trio.BrokenResourceError
