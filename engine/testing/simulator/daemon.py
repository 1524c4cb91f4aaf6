"""A kernel that a test can crash and start again, over a runtime and a journal that outlive it."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import trio

from missiond_protocol.api.base import Request
from missiond_protocol.errors import Unavailable
from missiond_protocol.feed import Change

from ...api.handles import Backend
from ...common.concurrency import open_background_nursery
from ...common.settings import Settings
from ...kernel import Kernel, open_kernel
from .runtime import SimulatedRuntime
from .store import SimulatedStore

T = TypeVar("T")


class SimulatedDaemon(Backend):
    """Forwards each request to the current kernel, so its handles remain valid across restarts."""

    def __init__(
        self,
        nursery: trio.Nursery,
        data_dir: str | os.PathLike[str],
        runtime: SimulatedRuntime,
        settings: Settings,
    ) -> None:
        self.runtime = runtime
        self.store = SimulatedStore()
        self.settings = settings
        """Read at each start."""
        self._nursery = nursery
        self._data_dir = data_dir
        self._kernel: Kernel | None = None
        self._kernel_scope = trio.CancelScope()
        self._requests: dict[trio.CancelScope, None] = {}
        self._restarting = trio.Lock()
        self._ended = trio.Event()
        self._ended.set()

    @property
    def is_up(self) -> bool:
        return self._kernel is not None

    @property
    def kernel(self) -> Kernel:
        if self._kernel is None:
            raise _make_down_error()
        return self._kernel

    def crash(self) -> None:
        """Simulate SIGKILL: nothing more is written, and requests in flight fail with `daemon-down`."""
        self._kernel = None
        self.store.cut_off = True
        for scope in (self._kernel_scope, *self._requests):
            scope.cancel()

    async def restart(self, settings: Settings | None = None) -> None:
        """Crash the kernel if it is running, and start a new one. A concurrent crash leaves it down."""
        async with self._restarting:
            self.crash()
            await self._ended.wait()
            self.settings = settings or self.settings
            self.store.cut_off = False
            self._kernel_scope, self._ended = trio.CancelScope(), trio.Event()
            await self._nursery.start(self._run_kernel)

    async def perform[Reply](self, request: Request[Reply]) -> Reply:
        return await self._call_while_running(partial(self.kernel.perform, request))

    async def call_tool(self, session_id: str, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return await self._call_while_running(partial(self.kernel.call_tool, session_id, tool, arguments))

    def changes(self, mission_id: str | None = None) -> AbstractAsyncContextManager[AsyncIterator[Change]]:
        return self.kernel.changes(mission_id)

    async def _call_while_running(self, call: Callable[[], Awaitable[T]]) -> T:
        with trio.CancelScope() as scope:
            self._requests[scope] = None
            try:
                return await call()
            finally:
                del self._requests[scope]
        raise _make_down_error()

    async def _run_kernel(self, task_status: trio.TaskStatus[None]) -> None:
        runtime, started = self.runtime, False
        try:
            with self._kernel_scope:
                async with open_kernel(
                    self._data_dir,
                    runtime=runtime,
                    settings=self.settings,
                    journal=self.store,
                    clock=runtime.clock,
                ) as kernel:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    self._kernel, started = kernel, True
                    task_status.started()
                    await trio.sleep_forever()
        finally:
            self._ended.set()
        if not started:
            task_status.started()


@asynccontextmanager
async def open_simulated_daemon(
    data_dir: str | os.PathLike[str], runtime: SimulatedRuntime, settings: Settings | None = None
) -> AsyncIterator[SimulatedDaemon]:
    async with open_background_nursery() as nursery:
        daemon = SimulatedDaemon(nursery, data_dir, runtime, settings or Settings())
        await daemon.restart()
        yield daemon


def _make_down_error() -> Unavailable:
    return Unavailable("daemon-down", "The simulated daemon has crashed. Call restart() on it.")
