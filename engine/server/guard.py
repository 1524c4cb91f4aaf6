"""Middleware that checks Host, Origin, authentication and body size, and adds the security headers."""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

import trio
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from missiond_protocol.api.routes import BODY_LIMIT_BYTES
from missiond_protocol.api.schedules import HOOKS_PATH
from missiond_protocol.errors import Forbidden, InvalidInput, NotSignedIn, TooLarge

from .error_page import SCRIPT_SOURCE, STYLE_SOURCE
from .error_responses import build_error_response
from .sign_in import SIGN_IN_PATH, SignIn

HEALTH_PATH = "/healthz"
BODY_TIMEOUT_S = 30

_LINGER_S = 2
_CONTENT_POLICY = (
    f"default-src 'none'; script-src 'self' {SCRIPT_SOURCE}; style-src 'self' {STYLE_SOURCE}; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    # The referrer contains the secret root. With `no-referrer`, same-origin requests send `Origin: null`.
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guard:
    def __init__(self, app: ASGIApp, sign_in: SignIn, host_names: Iterable[str]) -> None:
        self._app = app
        self._sign_in = sign_in
        public = urlsplit(sign_in.public_url.lower())
        self._public_origin = f"{public.scheme}://{public.netloc}"
        self._host_names = {"localhost", public.hostname, *(name.lower() for name in host_names)}
        self._in_flight = 0

    def is_busy(self) -> bool:
        """Whether an HTTP request is in flight. WebSockets do not count."""
        return self._in_flight > 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # With this key set, Starlette raises 404 and 405 errors instead of responding itself.
        scope["app"] = self
        self._sign_in.strip_root(scope)
        connection, exchange = HTTPConnection(scope), _Exchange(scope, receive, send)
        is_request = scope["type"] == "http"
        self._in_flight += is_request
        try:
            self._authorize(connection)
            await exchange.read_body()
            await self._app(scope, exchange.receive, exchange.send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await exchange.send_error(build_error_response(connection, error))
        finally:
            self._in_flight -= is_request

    def _authorize(self, connection: HTTPConnection) -> None:
        host, origin = connection.headers.get("host", "").lower(), connection.headers.get("origin")
        if not self._is_allowed_host(host):
            raise Forbidden(None, "The Host header is not allowed. Add the host name to `allowed_hosts`.")
        if origin not in (None, f"http://{host}", self._public_origin):
            raise Forbidden(None, "Cross-origin requests are not allowed.")
        if connection.scope["path"] in (HEALTH_PATH, SIGN_IN_PATH):
            return
        if connection.scope["path"].startswith(HOOKS_PATH):  # The endpoint verifies a signature instead.
            return
        if self._sign_in.has_token(connection) or self._sign_in.is_peer(connection):
            return
        if not self._sign_in.has_cookie(connection):
            raise NotSignedIn(None, "Not signed in.")
        # SameSite ignores ports, so the cookie alone does not prove a same-origin request.
        if origin is None and connection.scope.get("method") not in ("GET", "HEAD"):
            raise Forbidden(None, "A request that is signed in by cookie needs an Origin header.")

    def _is_allowed_host(self, host: str) -> bool:
        """Accept configured names and IP addresses. Any other name could be DNS rebinding."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._host_names or bool(ipaddress.ip_address(name))
        return False


class _Exchange:
    """One request and its response. The body is buffered first, so a truncated request has no effect."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._body: bytes | None = None
        self._has_more_body = scope["type"] == "http"
        self._response_started = False

    async def read_body(self) -> None:
        if not self._has_more_body:
            return
        body = bytearray()
        with trio.move_on_after(BODY_TIMEOUT_S) as cancel_scope:
            async for chunk in Request(self._scope, self._receive_from_peer).stream():
                body += chunk
                if len(body) > BODY_LIMIT_BYTES:
                    raise TooLarge(None, "The body is over the limit of 1 MiB.")
        if cancel_scope.cancelled_caught:
            raise InvalidInput(None, f"The body did not arrive within {BODY_TIMEOUT_S} seconds.")
        self._body = bytes(body)

    async def receive(self) -> Message:
        body, self._body = self._body, None
        return await self._receive() if body is None else {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        self._response_started = True
        if message["type"] == "http.response.start":
            headers = [*message.get("headers", ()), *_SECURITY_HEADERS]
            if not any(name == b"cache-control" for name, _ in headers):
                headers.append((b"cache-control", b"no-store"))
            message = {**message, "headers": headers}
        await self._send(message)

    async def send_error(self, response: Response) -> None:
        if self._response_started:
            return
        # Most clients read only after sending the whole body. Closing earlier resets the connection.
        with trio.move_on_after(_LINGER_S):
            await self._discard_body()
        if self._has_more_body:
            response.headers["connection"] = "close"
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._discard_body)  # Hypercorn cannot close while its queue is full
            await response(self._scope, self._receive, self.send)
            nursery.cancel_scope.cancel()

    async def _discard_body(self) -> None:
        while self._has_more_body:
            await self._receive_from_peer()

    async def _receive_from_peer(self) -> Message:
        message = await self._receive()
        self._has_more_body = message.get("more_body", False)
        return message
