"""The tool endpoint of ACP agents. Each process has its own token, which identifies its session."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from ...common.concurrency import open_background_nursery
from ..interface import ToolHost
from ..mcp import McpServer
from ..tool_endpoint import ToolEndpoint

KEEP_ALIVE_INTERVAL_S = 10.0
"""Claude Code and Gemini CLI abandon a call after 60 s without a byte of its response."""


class SessionToolEndpoint(ToolEndpoint):
    def __init__(self, host: ToolHost) -> None:
        super().__init__(host, bind="127.0.0.1", port=0, url=None)
        self._servers: dict[str, McpServer] = {}

    @contextmanager
    def register(self, server: McpServer) -> Iterator[str]:
        """Yield an Authorization header that selects `server` until the block ends."""
        authorization = f"Bearer {secrets.token_urlsafe()}"
        self._servers[authorization] = server
        try:
            yield authorization
        finally:
            del self._servers[authorization]
            server.cancel_calls()

    def find_server(self, authorization: str) -> McpServer | None:
        return self._servers.get(authorization)

    async def send_reply(self, request: Request, server: McpServer, body: bytes, send: Send) -> None:
        """Switch a slow call to server-sent events, with a comment at each interval."""
        if "text/event-stream" not in request.headers.get("accept", ""):
            await super().send_reply(request, server, body, send)
            return
        replies: list[Response] = []
        is_done, is_streaming = trio.Event(), False

        async def handle_call() -> None:
            replies.append(await self.build_reply(request, server, body))
            is_done.set()

        async with open_background_nursery() as nursery:
            nursery.start_soon(handle_call)
            while True:
                with trio.move_on_after(KEEP_ALIVE_INTERVAL_S):
                    await is_done.wait()
                    break
                if not is_streaming:
                    headers = [(b"content-type", b"text/event-stream")]
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                    is_streaming = True
                await send({"type": "http.response.body", "body": b": waiting\n\n", "more_body": True})
        if is_streaming:
            await send({"type": "http.response.body", "body": b"data: %b\n\n" % bytes(replies[0].body)})
        else:
            await replies[0](request.scope, request.receive, send)
