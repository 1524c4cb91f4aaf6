"""The API for asyncio and synchronous code. Trio runs on its own thread, behind an anyio portal.

Each method only delegates to the Trio method of the same name.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial, wraps
from typing import Any, Concatenate, Unpack

from anyio.from_thread import BlockingPortal, start_blocking_portal

from missiond_protocol.api.base import Request
from missiond_protocol.errors import Unavailable
from missiond_protocol.feed import Change
from missiond_protocol.mission import MissionMap

from ..common.metrics import Stats
from ..common.settings import Settings
from ..kernel import Kernel, open_kernel
from .client import Client, open_client
from .handles import Backend, MissionOptions, Workspace
from .mission_handle import Mission


class _Facade[Inner]:
    """A proxy, in the caller's thread, for an object on the Trio thread."""

    def __init__(self, portal: BlockingPortal, inner: Inner) -> None:
        self._portal = portal
        self._inner = inner

    def _start[T](self, call: Callable[[], Awaitable[T]]) -> Future[T]:
        try:
            return self._portal.start_task_soon(call)
        except RuntimeError as error:
            raise Unavailable(
                None, f"The portal is closed, or was called from its own thread: {error}."
            ) from None


# Synchronous code


class _Blocking[Inner](_Facade[Inner]):
    def _call[T](self, call: Callable[[], Awaitable[T]], timeout_s: float | None = None) -> T:
        future = self._start(call)
        try:
            return future.result(timeout_s)
        finally:
            future.cancel()  # after a timeout, or Ctrl-C

    def _iterate[T](self, items: AsyncIterator[T]) -> Iterator[T]:
        while (item := self._call(partial(_get_next, items))) is not None:
            yield item

    @contextmanager
    def _subscribe[T](self, feed: AbstractAsyncContextManager[AsyncIterator[T]]) -> Iterator[Iterator[T]]:
        with self._portal.wrap_async_context_manager(feed) as items:
            yield self._iterate(items)


def _wrap_blocking[Inner, **P, T](
    method: Callable[Concatenate[Inner, P], Awaitable[T]],
) -> Callable[Concatenate[_Blocking[Inner], P], T]:
    @wraps(method)
    def call(self: _Blocking[Inner], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._call(partial(method, self._inner, *args, **kwargs))

    return call


class BlockingMission(_Blocking[Mission]):
    play = _wrap_blocking(Mission.play)
    pause = _wrap_blocking(Mission.pause)
    stop = _wrap_blocking(Mission.stop)
    snapshot = _wrap_blocking(Mission.snapshot)
    activity = _wrap_blocking(Mission.activity)
    edit = _wrap_blocking(Mission.edit)
    delete = _wrap_blocking(Mission.delete)
    attention = _wrap_blocking(Mission.attention)
    say = _wrap_blocking(Mission.say)
    request_update = _wrap_blocking(Mission.request_update)
    recover = _wrap_blocking(Mission.recover)
    conversation = _wrap_blocking(Mission.conversation)
    worktree = _wrap_blocking(Mission.worktree)
    remove_worktree = _wrap_blocking(Mission.remove_worktree)
    approve_plan = _wrap_blocking(Mission.approve_plan)
    retry_task = _wrap_blocking(Mission.retry_task)
    get_diff = _wrap_blocking(Mission.get_diff)
    read_check_log = _wrap_blocking(Mission.read_check_log)
    land = _wrap_blocking(Mission.land)

    def __init__(self, workspace: BlockingWorkspace, mission: Mission) -> None:
        super().__init__(workspace._portal, mission)
        self.workspace = workspace
        self.id = mission.id
        self.coordinator = mission.coordinator

    def wait(
        self, until: Callable[[MissionMap], object] | None = None, *, timeout_s: float | None = None
    ) -> MissionMap:
        """Like `Mission.wait`, with `TimeoutError`. `until` runs on the Trio thread and must not block."""
        return self._call(partial(self._inner.wait, until), timeout_s)

    def changes(self) -> Iterator[MissionMap]:
        return self._iterate(self._inner.changes())

    def signals(self) -> AbstractContextManager[Iterator[Change]]:
        return self._subscribe(self._inner.signals())


class BlockingWorkspace(_Blocking[Workspace]):
    snapshot = _wrap_blocking(Workspace.snapshot)
    attention = _wrap_blocking(Workspace.attention)
    get_inbox = _wrap_blocking(Workspace.get_inbox)
    prune = _wrap_blocking(Workspace.prune)
    get_usage = _wrap_blocking(Workspace.get_usage)
    answer = _wrap_blocking(Workspace.answer)
    decide = _wrap_blocking(Workspace.decide)
    catalog = _wrap_blocking(Workspace.catalog)
    create_schedule = _wrap_blocking(Workspace.create_schedule)
    edit_schedule = _wrap_blocking(Workspace.edit_schedule)
    control_schedule = _wrap_blocking(Workspace.control_schedule)
    delete_schedule = _wrap_blocking(Workspace.delete_schedule)
    schedules = _wrap_blocking(Workspace.schedules)
    close = _wrap_blocking(Workspace.close)

    def __init__(self, backend: BlockingBackend[Any], workspace: Workspace) -> None:
        super().__init__(backend._portal, workspace)
        self.backend = backend
        self.id = workspace.id
        self.directory = workspace.directory

    def create_mission(
        self, objective: str, *, request_id: str | None = None, **options: Unpack[MissionOptions]
    ) -> BlockingMission:
        create = partial(self._inner.create_mission, objective, request_id=request_id, **options)
        return BlockingMission(self, self._call(create))

    def mission(self, mission_id: str) -> BlockingMission:
        return BlockingMission(self, self._call(partial(self._inner.mission, mission_id)))


class BlockingBackend[InnerBackend: Backend](_Blocking[InnerBackend]):
    """A thread-safe synchronous backend."""

    def perform[Reply](self, request: Request[Reply]) -> Reply:
        return self._call(lambda: self._inner.perform(request))

    def changes(self, mission_id: str | None = None) -> AbstractContextManager[Iterator[Change]]:
        return self._subscribe(self._inner.changes(mission_id))

    def open_workspace(
        self, directory: str | os.PathLike[str], *, runtime: str | None = None
    ) -> BlockingWorkspace:
        return BlockingWorkspace(
            self, self._call(partial(self._inner.open_workspace, directory, runtime=runtime))
        )

    def workspaces(self) -> list[BlockingWorkspace]:
        return [BlockingWorkspace(self, workspace) for workspace in self._call(self._inner.workspaces)]


class BlockingKernel(BlockingBackend[Kernel]):
    call_tool = _wrap_blocking(Kernel.call_tool)

    def stats(self) -> Stats:
        return self._call(partial(_call_sync, self._inner.stats))

    def update_settings(self, settings: Settings) -> None:
        self._call(partial(_call_sync, partial(self._inner.update_settings, settings)))


def _make_blocking_opener[**P, Inner, T](
    open_inner: Callable[P, AbstractAsyncContextManager[Inner]], facade: Callable[[BlockingPortal, Inner], T]
) -> Callable[P, AbstractContextManager[T]]:
    @contextmanager
    def open_facade(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        with start_blocking_portal("trio") as portal:
            with portal.wrap_async_context_manager(open_inner(*args, **kwargs)) as inner:
                yield facade(portal, inner)
            portal.call(portal.stop, True)  # cancel other threads' calls instead of waiting

    return open_facade


# asyncio. `Workspace` and `Mission` do not depend on Trio, so only the backend needs a proxy.


class AsyncioBackend[InnerBackend: Backend](_Facade[InnerBackend], Backend):
    """An asyncio backend. Cancelling a call also cancels its Trio task."""

    async def perform[Reply](self, request: Request[Reply]) -> Reply:
        return await self._call(lambda: self._inner.perform(request))

    @asynccontextmanager
    async def changes(self, mission_id: str | None = None) -> AsyncIterator[AsyncIterator[Change]]:
        feed = self._portal.wrap_async_context_manager(self._inner.changes(mission_id))
        async with _enter_in_thread(feed) as changes:
            yield _ChangeIterator(lambda: self._call(partial(_get_next, changes)))

    async def _call[T](self, call: Callable[[], Awaitable[T]]) -> T:
        return await asyncio.wrap_future(self._start(call))


class AsyncioKernel(AsyncioBackend[Kernel]):
    async def call_tool(self, session_id: str, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return await self._call(partial(self._inner.call_tool, session_id, tool, arguments))

    async def stats(self) -> Stats:
        return await self._call(partial(_call_sync, self._inner.stats))

    async def update_settings(self, settings: Settings) -> None:
        await self._call(partial(_call_sync, partial(self._inner.update_settings, settings)))


class _ChangeIterator:
    """An iterator class, since a timeout on one `anext` would close an async generator."""

    def __init__(self, next_change: Callable[[], Awaitable[Change | None]]) -> None:
        self._next_change = next_change

    def __aiter__(self) -> _ChangeIterator:
        return self

    async def __anext__(self) -> Change:
        if (change := await self._next_change()) is None:
            raise StopAsyncIteration
        return change


@asynccontextmanager
async def _enter_in_thread[T](manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enter and exit `manager` on worker threads. Once entered, it is exited even if cancelled."""
    stack = ExitStack()
    entering = asyncio.ensure_future(asyncio.to_thread(stack.enter_context, manager))

    async def exit_stack() -> None:
        await asyncio.wait([entering])
        await asyncio.to_thread(stack.close)

    try:
        yield await asyncio.shield(entering)
    finally:
        await asyncio.shield(exit_stack())


def _make_asyncio_opener[**P, Inner, T](
    open_inner: Callable[P, AbstractAsyncContextManager[Inner]], facade: Callable[[BlockingPortal, Inner], T]
) -> Callable[P, AbstractAsyncContextManager[T]]:
    def open_facade(*args: P.args, **kwargs: P.kwargs) -> AbstractAsyncContextManager[T]:
        return _enter_in_thread(_make_blocking_opener(open_inner, facade)(*args, **kwargs))

    return open_facade


async def _get_next[T](items: AsyncIterator[T]) -> T | None:
    """Return the next item, or None at the end, since a future cannot carry `StopAsyncIteration`."""
    return await anext(items, None)


async def _call_sync[T](function: Callable[[], T]) -> T:
    return function()


open_blocking_kernel = _make_blocking_opener(open_kernel, BlockingKernel)
open_blocking_client = _make_blocking_opener(open_client, BlockingBackend[Client])
open_asyncio_kernel = _make_asyncio_opener(open_kernel, AsyncioKernel)
open_asyncio_client = _make_asyncio_opener(open_client, AsyncioBackend[Client])
