"""An async daemon connection that survives daemon restarts and port changes."""

from collections.abc import Callable

import trio

from missiond_protocol.api.base import Request
from missiond_protocol.errors import MissionError, Unavailable
from missiond_protocol.feed import Change

from ...api.client import open_client
from ...common.daemon_file import RunningDaemon
from ..connection import Connection, perform_once
from ..launch import should_restart

_POLL_INTERVAL_S = 0.5


class AsyncConnection:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def read[Reply](self, request: Request[Reply]) -> Reply:
        """Send `request` once, without starting a daemon."""
        daemon = self._connection.find_daemon()
        if daemon is None:
            raise Unavailable("daemon-away", "The daemon is not running.")
        return await trio.to_thread.run_sync(perform_once, daemon, request, abandon_on_cancel=True)

    async def perform[Reply](self, request: Request[Reply]) -> Reply:
        return await trio.to_thread.run_sync(self._connection.perform, request, abandon_on_cancel=True)

    async def listen(self, mission_id: str | None, on_change: Callable[[Change], None]) -> None:
        """Pass each change to `on_change` until cancelled. A connect or disconnect is a change too."""
        daemon = None
        while True:
            daemon = await self._wait_for_daemon(previous=daemon)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._relay_changes, daemon, mission_id, on_change)
                while self._connection.find_daemon() == daemon:  # noqa: ASYNC110 - a file lock has no event
                    await trio.sleep(_POLL_INTERVAL_S)
                nursery.cancel_scope.cancel()
            on_change(Change(topic="workspace"))

    async def _wait_for_daemon(self, previous: RunningDaemon | None) -> RunningDaemon:
        while not (daemon := self._connection.find_daemon()):
            if previous and should_restart(self._connection.data_dir, previous):
                return await trio.to_thread.run_sync(self._connection.ensure_daemon, abandon_on_cancel=True)
            await trio.sleep(_POLL_INTERVAL_S)
        return daemon

    async def _relay_changes(
        self, daemon: RunningDaemon, mission_id: str | None, on_change: Callable[[Change], None]
    ) -> None:
        while True:
            try:
                async with (
                    open_client(daemon.url, daemon.token) as client,
                    client.changes(mission_id) as changes,
                ):
                    on_change(Change(topic="workspace"))
                    async for change in changes:
                        on_change(change)
            except* MissionError:
                pass  # the next read reports the error
            await trio.sleep(_POLL_INTERVAL_S)
