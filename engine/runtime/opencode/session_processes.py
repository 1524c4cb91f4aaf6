"""The local processes that OpenCode's sessions have started."""

import re
from urllib.parse import urlsplit

import psutil

from missiond_protocol.base import Record

from ...common.concurrency import run_in_thread
from ...common.processes import MarkedProcess, ProcessScanner, find_listener
from .api import Api

_SESSION_ID_PATTERN = re.compile(r"ses[\w-]{1,97}", re.ASCII)


class _ServerProcess(Record):
    pid: int
    urls: list[str] = []


class SessionProcesses:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._scanner = ProcessScanner("OPENCODE_SESSION_ID")
        self._server: psutil.Process | None = None

    async def find_server(self) -> psutil.Process | None:
        """Return the server's process, or None if it cannot be inspected."""
        server = self._server
        if not (server and server.is_running()):
            # A loopback address proves nothing: it may be a tunnel, a container or another user's server.
            info = await self._api.get("/api/info", _ServerProcess)
            ports = {urlsplit(url).port for url in info.urls}
            server = self._server = await run_in_thread(find_listener, info.pid, ports)
        return server

    async def list_processes(self) -> list[MarkedProcess] | None:
        if (server := await self.find_server()) is None:
            return None
        processes = await run_in_thread(self._scanner.scan, [server.pid])
        return [process for process in processes if _SESSION_ID_PATTERN.fullmatch(process.marker)]
