"""The HTTP endpoint for a runtime's tool calls. It requires its own token, because a model's shell can reach it."""

import math
import secrets
from contextlib import suppress
from functools import partial
from urllib.parse import quote, unquote

import msgspec
import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from ..common.http_server import HttpServer
from .interface import RuntimeUnavailableError, ToolHost
from .mcp import McpServer

MAX_BODY_BYTES = 8 * 1024 * 1024
TITLE_PREFIX = "missiond "

_MAX_CONNECTIONS = 1_024
_FIRST_REQUEST_TIMEOUT_S = 10
_IDLE_TIMEOUT_S = 600
"""Longer than OpenCode's idle timeout, so that it never sends a call on a closing connection."""
_PATH = "/mcp/"


class ToolEndpoint:
    def __init__(self, host: ToolHost, *, bind: str, port: int, url: str | None) -> None:
        self.title = TITLE_PREFIX + secrets.token_hex(4)
        """Identifies this kernel's registration in OpenCode's list of servers."""
        self.authorization = f"Bearer {secrets.token_urlsafe()}"
        self._mcp_server = McpServer(host, self.title)
        self._http_server = HttpServer(idle_timeout_s=_IDLE_TIMEOUT_S)
        self._bind = bind
        self._port = port
        self._url = url
        self._connection_count = 0

    def get_url(self, directory: str) -> str:
        host = f"[{self._bind}]" if ":" in self._bind else self._bind
        base = self._url or f"http://{host}:{self._port}"
        return base.rstrip("/") + _PATH + quote(directory, safe="")

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        try:
            listeners = await trio.open_tcp_listeners(self._port, host=self._bind)
        except OSError as error:
            raise RuntimeUnavailableError(
                f"The mission tools cannot listen on {self._bind}:{self._port}: {error}"
            ) from error
        self._port = listeners[0].socket.getsockname()[1]
        task_status.started()
        await trio.serve_listeners(self._serve_connection, listeners)

    async def _serve_connection(self, stream: trio.SocketStream) -> None:
        if self._connection_count >= _MAX_CONNECTIONS:
            return
        self._connection_count += 1
        try:
            with trio.move_on_after(_FIRST_REQUEST_TIMEOUT_S) as connection_scope:
                await self._http_server.serve_connection(
                    partial(self._serve_request, connection_scope), stream
                )
        finally:
            self._connection_count -= 1

    async def _serve_request(
        self, connection_scope: trio.CancelScope, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            server = self.find_server(request.headers.get("authorization", ""))
            rejection = _check_request(request, is_authorized=server is not None)
            body = await _read_body(request, 0 if rejection else MAX_BODY_BYTES)
            if rejection or server is None or body is None:
                too_large = _make_error_response(413, f"A call can have at most {MAX_BODY_BYTES} bytes.")
                await (rejection or too_large)(scope, receive, send)
            else:
                connection_scope.deadline = math.inf
                await self.send_reply(request, server, body, send)

    def find_server(self, authorization: str) -> McpServer | None:
        is_valid = secrets.compare_digest(authorization.encode(), self.authorization.encode())
        return self._mcp_server if is_valid else None

    async def send_reply(self, request: Request, server: McpServer, body: bytes, send: Send) -> None:
        await (await self.build_reply(request, server, body))(request.scope, request.receive, send)

    async def build_reply(self, request: Request, server: McpServer, body: bytes) -> Response:
        location = unquote(request.scope["raw_path"].decode().rpartition(_PATH)[2])
        reply = await server.handle(location, body)
        if reply is None:
            return Response(status_code=202)
        status = 400 if reply["id"] is None else 200
        return Response(msgspec.json.encode(reply), status, media_type="application/json")


def _check_request(request: Request, *, is_authorized: bool) -> Response | None:
    if "origin" in request.headers:  # only browsers send it, and no web page is a legitimate client
        return _make_error_response(403, "Requests with an Origin header are refused.")
    if not is_authorized:
        return _make_error_response(401, "The bearer token is missing or wrong.")
    if _PATH.encode() not in request.scope["raw_path"]:
        return _make_error_response(404, "There is nothing at this path.")
    if request.method != "POST":
        return _make_error_response(405, "Only POST is served.")
    return None


async def _read_body(request: Request, max_bytes: int) -> bytes | None:
    """Return None if the body exceeds `max_bytes`. It is still read to its end, so that the client gets the error."""
    body = bytearray()
    async for chunk in request.stream():
        if len(body) <= max_bytes:
            body += chunk
    return bytes(body) if len(body) <= max_bytes else None


def _make_error_response(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status, {"connection": "close"})
