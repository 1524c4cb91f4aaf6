"""The stateless JSON subset of MCP, through which a model calls the host's tools."""

import logging
from typing import Any

import msgspec
import trio

from missiond_protocol.base import Record
from missiond_protocol.errors import MissionError

from .decoding import decode
from .interface import ToolHost

SERVER_NAME = "mission"

_PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_PARSE_ERROR = -32700
_INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601

_RequestId = int | str

_log = logging.getLogger(__name__)


class _Meta(Record):
    session_id: str | None = msgspec.field(default=None, name="ai.opencode/sessionID")


class _Params(Record):
    """The parameters of all the methods."""

    protocol_version: str = ""
    name: str = ""
    arguments: dict[str, Any] | None = None
    meta: _Meta = msgspec.field(default=_Meta(), name="_meta")
    request_id: _RequestId | None = None


class _Message(Record):
    method: str
    id: _RequestId | None = None
    params: _Params | None = None


class McpServer:
    def __init__(self, host: ToolHost, title: str, *, session_id: str | None = None) -> None:
        """With `session_id`, every call is from that session, whatever its `_meta` says."""
        self._session_id = session_id
        self.is_initialized = False
        self._host = host
        self._title = title
        self._calls: dict[tuple[str, _RequestId | None], trio.CancelScope] = {}

    async def handle(self, location: str, body: bytes) -> dict[str, Any] | None:
        """Return the response to one JSON-RPC message, or None for a notification."""
        try:
            message = decode(body, _Message)
        except msgspec.ValidationError as error:
            return _make_rpc_error(None, _INVALID_REQUEST, str(error))
        except (ValueError, RecursionError) as error:
            return _make_rpc_error(None, _PARSE_ERROR, str(error))
        params = message.params or _Params()
        if message.id is None:
            call = self._calls.get((location, params.request_id))
            if call and message.method == "notifications/cancelled":
                call.cancel()
            return None
        result: dict[str, Any] | None
        if message.method == "tools/call":
            result = await self._call_tool(location, message.id, params)
        elif (result := self._handle_query(message.method, params)) is None:
            return _make_rpc_error(message.id, _METHOD_NOT_FOUND, f"Unknown method: {message.method}")
        return {"jsonrpc": "2.0", "id": message.id, "result": result}

    def cancel_calls(self) -> None:
        for call in self._calls.values():
            call.cancel()

    def _handle_query(self, method: str, params: _Params) -> dict[str, Any] | None:
        match method:
            case "initialize":
                self.is_initialized = True
                known = params.protocol_version in _PROTOCOL_VERSIONS
                return {
                    "protocolVersion": params.protocol_version if known else _PROTOCOL_VERSIONS[0],
                    "capabilities": {"tools": {}, "resources": {}},
                    "serverInfo": {"name": SERVER_NAME, "title": self._title, "version": "1"},
                }
            case "ping":
                return {}
            case "tools/list":
                return {"tools": list(self._host.tool_specs)}
            case "resources/list":
                return {"resources": []}
            case "resources/templates/list":
                # Another kernel asks for this through the runtime, to learn whether this one is alive.
                return {"resourceTemplates": [{"name": self._title, "uriTemplate": "missiond://alive"}]}
        return None

    async def _call_tool(self, location: str, request_id: _RequestId, params: _Params) -> dict[str, Any]:
        session_id = self._session_id or params.meta.session_id
        if not session_id:
            return _make_error_result(
                "session-not-found", "The runtime did not say which session is calling."
            )
        key = (location, request_id)
        scope = self._calls[key] = trio.CancelScope()
        try:
            with scope:
                arguments = params.arguments or {}
                return _make_text_result(
                    await self._host.call_tool(session_id, params.name, arguments, location=location)
                )
            return _make_error_result("cancelled", "The call was cancelled, and may have taken effect.")
        except MissionError as error:
            return _make_error_result(error.code, error.message)
        except Exception:
            _log.exception("The tool %r failed.", params.name)
            return _make_error_result(
                "internal", "missiond failed on this call. Inspect the mission before you repeat it."
            )
        finally:
            if self._calls.get(key) is scope:
                del self._calls[key]


def _make_text_result(value: object) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": msgspec.json.encode(value).decode()}]}


def _make_error_result(code: str | None, message: str) -> dict[str, Any]:
    return _make_text_result({"code": code, "error": message}) | {"isError": True}


def _make_rpc_error(request_id: _RequestId | None, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
