"""The daemon's listening socket and accept loop."""

import errno
import logging
import socket

import trio
from starlette.types import ASGIApp

from missiond_protocol.errors import Unavailable

from ..common.http_server import HttpServer

_log = logging.getLogger(__name__)

DEFAULT_PORT = 7437
SHUTDOWN_GRACE_S = 1.5
"""The time that in-flight requests get to finish during shutdown."""

_ACCEPT_RETRY_S = 0.1


def open_listener(host: str, port: int | None) -> socket.socket:
    """Bind `host` and `port`. If `port` is None, try `DEFAULT_PORT` and then any free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, DEFAULT_PORT if port is None else port), family=family, backlog=1_024
        )
    except (OSError, TypeError) as error:  # TypeError: the host name cannot be encoded
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            raise Unavailable(None, f"Cannot listen on {host}: {error}") from None
        if port is not None:
            raise Unavailable(None, f"Port {port} of {host} is in use. Choose another with --port.") from None
    return open_listener(host, 0)


async def serve_connections(app: ASGIApp, listener: socket.socket, stopping: trio.Event) -> None:
    """Serve until `stopping` is set, and for at most `SHUTDOWN_GRACE_S` after that."""
    server = HttpServer()

    async def accept_connections(connections: trio.Nursery) -> None:
        async with trio.SocketListener(trio.socket.from_stdlib_socket(listener)) as socket_listener:
            while True:
                try:
                    connections.start_soon(server.serve_connection, app, await socket_listener.accept())
                except OSError as error:
                    _log.error("Cannot accept a connection: %s", error)
                    await trio.sleep(_ACCEPT_RETRY_S)

    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # detects dead feed clients
    async with trio.open_nursery() as connections:
        async with trio.open_nursery() as accepting:
            accepting.start_soon(accept_connections, connections)
            await stopping.wait()
            accepting.cancel_scope.cancel()
        await server.start_shutdown()
        connections.cancel_scope.relative_deadline = SHUTDOWN_GRACE_S
