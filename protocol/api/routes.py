"""Every request type's route, and the mapping between requests and HTTP in both directions.

The server, the clients and the OpenAPI document all read this one table. It imports no HTTP library.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_origin
from urllib.parse import urlencode

import msgspec

from ..errors import MissionError, Unavailable, make_error_for_status
from ..parsing import decode_json, make_input_error, parse
from ..validation_errors import describe_validation_error
from . import (
    leftovers,
    missions,
    people,
    plans,
    preferences,
    review,
    schedules,
    server,
    usage,
    workspaces,
    worktrees,
)
from .base import Request

EVENTS_PATH = "/api/events"
BODY_LIMIT_BYTES = 8 * 1024 * 1024

_WORKSPACE_PATH = "/api/workspaces/{workspaceID}"
_MODULES = (
    workspaces,
    missions,
    plans,
    leftovers,
    review,
    people,
    schedules,
    preferences,
    worktrees,
    usage,
    server,
)


class ErrorBody(msgspec.Struct, omit_defaults=True):
    error: str
    code: str | None = None


@dataclass(frozen=True)
class Route:
    request_type: type[Request[Any]]
    reply_type: type[Any]
    method: str
    path: str
    path_fields: tuple[str, ...]
    """The wire names of the fields in `path`."""

    @property
    def has_body(self) -> bool:
        """Whether the other fields are sent as a JSON body instead of the query."""
        return self.method != "GET"


@dataclass(frozen=True)
class HttpRequest:
    method: str
    target: str
    """The path and the query."""
    body: bytes | None


@cache
def get_route(request_type: type[Request[Any]]) -> Route:
    method, _, path = request_type.route.partition(" ")
    if not path.startswith("/api"):
        path = _WORKSPACE_PATH + path
    return Route(
        request_type, _get_reply_type(request_type), method, path, tuple(re.findall(r"{(\w+)}", path))
    )


def list_routes() -> list[Route]:
    return [
        get_route(member)
        for module in _MODULES
        for member in vars(module).values()
        if isinstance(member, type) and "route" in vars(member) and member.__module__ == module.__name__
    ]


def to_http(request: Request[Any]) -> HttpRequest:
    """Encode `request`. It is validated first, so that no unchecked value becomes part of the path."""
    route = get_route(type(request))
    fields = msgspec.to_builtins(parse(request, route.request_type))
    path = route.path.format_map({name: fields.pop(name) for name in route.path_fields})
    if route.has_body:
        return HttpRequest(route.method, path, msgspec.json.encode(fields))
    query = urlencode({name: _format_query_value(value) for name, value in fields.items()})
    return HttpRequest(route.method, f"{path}?{query}" if query else path, None)


def from_http(
    route: Route, path_values: Mapping[str, str], query: Iterable[tuple[str, str]], body: bytes
) -> Request[Any]:
    """Decode and validate an HTTP request."""
    fields = _parse_query(route, query)
    if route.has_body:
        if fields:
            raise make_input_error(
                f"Invalid input: `{next(iter(fields))}` belongs in the JSON body, not in the query"
            )
        fields = decode_json(body.removeprefix(b"\xef\xbb\xbf")) if body else {}
        if not isinstance(fields, dict):
            raise make_input_error("Invalid input: the body must be a JSON object")
    for name, value in path_values.items():
        if fields.setdefault(name, value) != value:
            raise make_input_error(f"Invalid input: `{name}` differs from the one in the path")
    return parse(fields, route.request_type)


def read_reply[Reply](request: Request[Reply], status: int, body: bytes) -> Reply:
    """Decode the reply in an HTTP response, or raise the `MissionError` of an error response."""
    if status != 200:
        raise read_error(status, body)
    try:
        reply: Reply = msgspec.json.decode(body, type=get_route(type(request)).reply_type)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise Unavailable(
            None, f"The answer is not one that this version of missiond can read: {error}"
        ) from None
    return reply


def read_error(status: int, body: bytes) -> MissionError:
    try:
        error_body = msgspec.json.decode(body, type=ErrorBody)
    except msgspec.MsgspecError, UnicodeError:
        return Unavailable(None, f"Something other than missiond answered, with status {status}.")
    return make_error_for_status(status, error_body.code, error_body.error)


def _get_reply_type(request_type: type[Any]) -> type[Any]:
    """Return the `X` of the nearest `Request[X]` among the bases of `request_type`."""
    for ancestor in request_type.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            if issubclass(get_origin(base) or object, Request):
                reply_type: type[Any] = get_args(base)[0]
                if not isinstance(reply_type, TypeVar):
                    return reply_type
    raise TypeError(f"{request_type.__name__} does not name its reply")


def _format_query_value(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _parse_query(route: Route, query: Iterable[tuple[str, str]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, text in query:
        if name in fields:
            raise make_input_error(f"Invalid input: `{name[:100]}` is given twice")
        try:
            kind = _get_scalar_fields(route.request_type).get(name, str)
            fields[name] = msgspec.convert(text, kind, strict=False)
        except msgspec.ValidationError as error:
            raise make_input_error(describe_validation_error(f"{error} - at `$.{name}`")) from None
    return fields


@cache
def _get_scalar_fields(request_type: type[Request[Any]]) -> dict[str, Any]:
    """Return the types of the numeric and boolean fields, which a query encodes as strings."""
    return {
        field.encode_name: field.type
        for field in msgspec.structs.fields(request_type)
        if isinstance(field.default, int)
    }
