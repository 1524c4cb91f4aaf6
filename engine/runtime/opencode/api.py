"""HTTP calls to OpenCode, and the one place where their errors are translated.

The pool is httpcore2's. That of httpcore 1.0, which httpx uses, can leak the slot of a cancelled request, and
takes twice as long for a halt's concurrent interrupts.
"""

import base64
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import quote, urlencode

import httpcore2
import httpx
import msgspec

from ..interface import RuntimeCallError, RuntimeNotFoundError, RuntimeRequestError, RuntimeUnavailableError
from ..redaction import Redactor
from . import wire
from .executable import VERSION_HINT

type Query = Mapping[str, Any]

MAX_CALLS_IN_FLIGHT = 512
"""Calls beyond this number wait, which keeps the process within the usual limit on open files."""
_MAX_IDLE_CONNECTIONS = 64
_KEEP_ALIVE_S = 4  # the server closes an idle connection after 5 s
_EXTENSIONS = {"timeout": {"connect": 10}}


@dataclass(frozen=True)
class Address:
    url: str
    password: str = field(repr=False)

    @cached_property
    def base(self) -> httpx.URL:
        return httpx.URL(self.url)

    @cached_property
    def headers(self) -> list[tuple[bytes, bytes]]:
        return [
            (b"host", self.base.netloc),
            (b"authorization", b"Basic " + base64.b64encode(f"opencode:{self.password}".encode())),
            (b"content-type", b"application/json"),
        ]


class Locator(Protocol):
    async def get_address(self) -> Address:
        """Return the runtime's address, waiting while it starts. Raise `RuntimeUnavailableError` if it has none."""

    def report_unreachable(self, address: Address) -> None: ...


@dataclass(frozen=True)
class FixedLocator:
    fixed: Address

    async def get_address(self) -> Address:
        return self.fixed

    def report_unreachable(self, address: Address) -> None:
        pass


def make_location_query(directory: str) -> dict[str, str]:
    return {"location[directory]": directory}


def quote_segment(identifier: str) -> str:
    """Escape `identifier` so that it is exactly one path segment."""
    return quote(identifier, safe="").replace(".", "%2E") or "%20"


class Api:
    def __init__(self, locator: Locator, redact: Redactor) -> None:
        self._locator = locator
        self._redact = redact
        uses_tls = isinstance(locator, FixedLocator) and locator.fixed.base.scheme == "https"
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=httpx.create_ssl_context() if uses_tls else None,  # loading certificates is slow
            max_connections=MAX_CALLS_IN_FLIGHT,
            max_keepalive_connections=_MAX_IDLE_CONNECTIONS,
            keepalive_expiry=_KEEP_ALIVE_S,
        )

    async def get[T](self, path: str, response_type: type[T], query: Query | None = None) -> T:
        return decode_response(await self.call("GET", path, query=query), response_type)

    async def call(self, method: str, path: str, body: object = None, *, query: Query | None = None) -> bytes:
        async with self.stream(method, path, body, query=query) as response:
            return await response.aread()

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, body: object = None, *, query: Query | None = None
    ) -> AsyncIterator[httpcore2.Response]:
        """Yield a successful response whose body has not been read."""
        address = await self._locator.get_address()
        request = _build_request(address, method, path, body, query)
        with self.translate_errors(address):
            async with aclosing(await self._pool.handle_async_request(request)) as response:
                if response.status >= 300 or _is_web_page(response):
                    await response.aread()
                    raise self._make_error(address, f"{method} {path}", response)
                yield response

    async def aclose(self) -> None:
        await self._pool.aclose()

    @contextmanager
    def translate_errors(self, address: Address | None = None) -> Iterator[None]:
        try:
            yield
        except (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException) as error:
            if address and isinstance(error, httpcore2.ConnectError | httpcore2.ConnectTimeout):
                self._locator.report_unreachable(address)
                raise RuntimeUnavailableError(
                    f"OpenCode cannot be reached at {address.url}. Check that it runs at that address."
                ) from error
            raise RuntimeCallError("The connection to OpenCode was lost before it responded.") from error

    def _make_error(self, address: Address, route: str, response: httpcore2.Response) -> RuntimeCallError:
        status = response.status
        try:
            failure = msgspec.json.decode(response.content, type=wire.Failure)
        except msgspec.DecodeError:
            failure = wire.Failure()
        if status == 401:
            self._locator.report_unreachable(address)
            return RuntimeUnavailableError(
                f"OpenCode at {address.url} refused the password. "
                "Set OPENCODE_SERVER_PASSWORD to the one that the server was started with."
            )
        if not failure.tag and (status in (404, 405, 501) or status < 400):
            return RuntimeUnavailableError(
                f"The server at {address.url} does not look like OpenCode V2: "
                f"it does not know {route} (HTTP {status}). {VERSION_HINT}"
            )
        detail = self._redact(failure.message or failure.tag or f"HTTP {status}")
        is_impossible_id = failure.kind == "Params" and "/instructions/" not in route
        if status == 404 or is_impossible_id or failure.tag == "FormAlreadySettledError":
            return RuntimeNotFoundError(detail)
        if status < 500:
            return RuntimeRequestError(f"OpenCode refused: {detail}")
        return RuntimeCallError(f"OpenCode at {address.url} failed: {detail}")


def decode_response[T](content: bytes | msgspec.Raw, response_type: type[T]) -> T:
    try:
        return wire.decode(content, response_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RuntimeCallError(f"OpenCode's response cannot be read ({error}). {VERSION_HINT}") from error


def _build_request(
    address: Address, method: str, path: str, body: object, query: Query | None
) -> httpcore2.Request:
    base = address.base
    target = base.raw_path.decode().rstrip("/") + path + (f"?{urlencode(query, doseq=True)}" if query else "")
    try:
        content = b"" if body is None else msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise RuntimeRequestError("Only valid Unicode text can be sent to OpenCode.") from None
    return httpcore2.Request(
        method,
        httpcore2.URL(scheme=base.raw_scheme, host=base.raw_host, port=base.port, target=target),
        headers=[*address.headers, (b"content-length", b"%d" % len(content))],
        content=content,
        extensions=_EXTENSIONS,
    )


def _is_web_page(response: httpcore2.Response) -> bool:
    return any(
        name.lower() == b"content-type" and value.startswith(b"text/html") for name, value in response.headers
    )
