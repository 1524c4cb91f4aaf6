"""Installs the plugin in a local OpenCode server, and tells it where to connect."""

import logging
from collections.abc import Mapping
from contextlib import suppress

import psutil
import trio

from ...interface import RuntimeRequestError
from ..api import Api, decode_response, make_location_query
from ..capabilities import CapabilityCache
from ..executable import PINNED_VERSION
from ..session_processes import SessionProcesses
from . import wire
from .installer import PluginFile

_log = logging.getLogger(__name__)

_LOAD_TIMEOUT_S = 5
_LOAD_POLL_INTERVAL_S = 0.05
REMOTE_REASON = "OpenCode is not a local process that missiond can inspect."
DISABLED_REASON = "The setting `gate` is false."


class GateUnavailableError(Exception):
    """The server answers, but the plugin cannot be used. The text is for the user."""


class PluginActivator:
    def __init__(self, api: Api, capabilities: CapabilityCache, processes: SessionProcesses) -> None:
        self._api = api
        self._capabilities = capabilities
        self._processes = processes
        self.notice: str | None = None

    async def activate(self, directory: str, arguments: Mapping[str, object]) -> None:
        """Call the plugin's `connect` method at `directory`. Raises `RuntimeCallError` if the server is down."""
        plugin = await self._locate_plugin()
        if version := (await self._capabilities.get()).untested_version:
            raise GateUnavailableError(f"The plugin is tested with OpenCode {PINNED_VERSION}, not {version}.")
        is_new = self._install(plugin)
        body = {"input": {**arguments, "version": wire.PROTOCOL_VERSION}}
        deadline = trio.current_time() + (_LOAD_TIMEOUT_S if is_new else _LOAD_TIMEOUT_S / 5)
        while trio.current_time() < deadline:
            with suppress(RuntimeRequestError):
                reply = await self._api.call(
                    "POST", "/api/rpc/missiond/connect", body, query=make_location_query(directory)
                )
                if decode_response(reply, wire.ConnectReply).output.version == wire.PROTOCOL_VERSION:
                    return
            await trio.sleep(_LOAD_POLL_INTERVAL_S)
        raise GateUnavailableError(f"OpenCode did not load {plugin.path} at {directory}. See its log.")

    async def uninstall(self) -> None:
        """Remove the plugin, which would otherwise hold the families that an earlier engine registered."""
        with suppress(GateUnavailableError, OSError):
            (await self._locate_plugin()).remove(opt_out=False)

    async def _locate_plugin(self) -> PluginFile:
        if server := await self._processes.find_server():
            with suppress(psutil.Error):
                return PluginFile(server.environ())
        raise GateUnavailableError(REMOTE_REASON)

    def _install(self, plugin: PluginFile) -> bool:
        try:
            status = plugin.get_status()
            if status == "removed":
                raise GateUnavailableError("The plugin was removed. `missiond plugin install` restores it.")
            if not plugin.install():
                return False
        except OSError as error:
            raise GateUnavailableError(f"The plugin cannot be installed: {error}") from None
        verb = "updated" if status == "outdated" else "installed"
        self.notice = (
            f"missiond {verb} its OpenCode plugin at {plugin.path}. `missiond plugin remove` removes it."
        )
        _log.info("%s", self.notice)
        return True
