"""Registration of the tool endpoint at a location.

A reload, an eviction or a restart drops a registration, and the event for it can be missed. So each offer checks
the registration, at the cost of one read.
"""

from collections import defaultdict

import trio

from ..interface import LocationOwnedError, RuntimeCallError
from ..mcp import SERVER_NAME
from ..tool_endpoint import TITLE_PREFIX, ToolEndpoint
from . import wire
from .api import Api, make_location_query

_ROUTE = f"/api/experimental/mcp/{SERVER_NAME}"
_CALL_TIMEOUT_MS = 24 * 3_600_000
"""Longer than any halt or the checks of a report, and independent of the user's timeout for other servers."""

_QUIET_PERIOD_S = 0.15
"""OpenCode exposes tools once the location's servers have been unchanged for 100 ms, and emits no event."""


class Registrar:
    def __init__(self, api: Api, endpoint: ToolEndpoint) -> None:
        self._api = api
        self._endpoint = endpoint
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._stable_directories: set[str] = set()

    async def offer(self, directory: str, *, take_over: bool) -> None:
        async with self._locks[directory]:
            current = _find_mission_server(await self._list_servers(directory))
            is_foreign = current is not None and current.title not in (None, self._endpoint.title)
            owner = None if take_over and is_foreign else await self._find_live_owner(directory, current)
            if owner != self._endpoint.title:
                self._stable_directories.discard(directory)
                if owner and not take_over:
                    raise _make_owned_error(directory)
                await self._require_name_unused(directory)
                await self._register_endpoint(directory)
            if directory not in self._stable_directories:
                await self._wait_until_stable(directory)
                self._stable_directories.add(directory)

    def forget(self, directory: str) -> None:
        self._locks.pop(directory, None)
        self._stable_directories.discard(directory)

    async def _find_live_owner(self, directory: str, server: wire.McpServer | None) -> str | None:
        """Return the title of the live kernel that serves the location, if any."""
        if server is None or server.status.status != "connected":
            return None
        if server.title == self._endpoint.title:
            return server.title
        # A dead kernel stays `connected`. This read makes the runtime call it, and has no effect on a live one.
        listed = await self._api.get(
            "/api/mcp/resource", wire.Data[wire.McpResources], make_location_query(directory)
        )
        names = (template.name for template in listed.data.templates if template.server == SERVER_NAME)
        return next((name for name in names if name.startswith(TITLE_PREFIX)), None)

    async def _require_name_unused(self, directory: str) -> None:
        for document in await self._api.get(
            "/api/config", list[wire.ConfigEntry], make_location_query(directory)
        ):
            if SERVER_NAME in document.info.mcp.servers:
                raise LocationOwnedError(
                    f"OpenCode already has an MCP server named `{SERVER_NAME}` at {directory}. "
                    f"Rename it in {document.path or 'its configuration'}."
                )

    async def _register_endpoint(self, directory: str) -> None:
        config = {
            "type": "remote",
            "url": self._endpoint.get_url(directory),
            "headers": {"authorization": self._endpoint.authorization},
            "oauth": False,
            "codemode": False,
            "timeout": {"execution": _CALL_TIMEOUT_MS},
        }
        await self._api.call("PUT", _ROUTE, {"config": config}, query=make_location_query(directory))
        server = _find_mission_server(await self._list_servers(directory))
        if server and server.status.status in ("failed", "disabled"):  # repeating a PUT does not reconnect
            await self._api.call("POST", f"{_ROUTE}/connect", query=make_location_query(directory))

    async def _wait_until_stable(self, directory: str) -> None:
        """Wait for the runtime's debounce timer. Even on a busy runtime, the next read is handled after that timer."""
        before, servers = None, await self._list_servers(directory)
        while servers != before or (
            (server := _find_mission_server(servers)) and server.status.status == "pending"
        ):
            await trio.sleep(_QUIET_PERIOD_S)
            before, servers = servers, await self._list_servers(directory)
        owner = await self._find_live_owner(directory, server)
        if owner == self._endpoint.title:
            return
        if owner:
            raise _make_owned_error(directory)
        raise RuntimeCallError(
            f"OpenCode did not take the mission tools at {directory}"
            f" ({server.status.error or server.status.status if server else 'not listed'}). "
            f"It must be able to reach {self._endpoint.get_url('')}, "
            f"and its policies must allow the MCP server `{SERVER_NAME}`."
        )

    async def _list_servers(self, directory: str) -> list[wire.McpServer]:
        return (
            await self._api.get("/api/mcp", wire.Data[list[wire.McpServer]], make_location_query(directory))
        ).data


def _find_mission_server(servers: list[wire.McpServer]) -> wire.McpServer | None:
    return next((server for server in servers if server.name == SERVER_NAME), None)


def _make_owned_error(directory: str) -> LocationOwnedError:
    return LocationOwnedError(
        f"Another missiond serves {directory} on this OpenCode. Use that one, or stop it first."
    )
