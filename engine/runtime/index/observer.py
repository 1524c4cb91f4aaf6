"""Synchronisation of a session index with its runtime: one event stream, and a bulk read on each connection."""

import logging
from functools import partial
from typing import Protocol

import trio

from ...common.concurrency import open_background_nursery, retry
from .. import events as ev
from ..interface import Runtime, RuntimeCallError
from ..timeout import call_with_timeout
from .clock_offset import compare_clocks
from .discovery import Discovery
from .session_index import SessionIndex
from .session_tree import Family

_log = logging.getLogger(__name__)

_FAMILY_READERS = 4
_MAX_FAMILY_SIZE = 100_000
_MAX_RECONNECT_DELAY_S = 2
_SYNC_RETRY_DELAY_S = 2


class RuntimeWatcher(Protocol):
    """The receiver of notifications that are not specific to one family."""

    def on_availability_change(self) -> None: ...

    def on_runtime_event(self, event: ev.RuntimeEvent) -> None: ...


class Observer:
    def __init__(self, runtime: Runtime, index: SessionIndex, watcher: RuntimeWatcher) -> None:
        self._runtime = runtime
        self._index = index
        self._watcher = watcher
        self._discovery = Discovery(runtime, index)

    async def run(self) -> None:
        while True:
            await retry(
                self._follow_stream,
                (RuntimeCallError,),
                initial_delay_s=0.05,
                max_delay_s=_MAX_RECONNECT_DELAY_S,
            )
            await trio.sleep(0.05)

    async def _follow_stream(self) -> None:
        """Apply events until an established stream is lost. Raise if none could be established."""
        index = self._index
        unavailable_reason = "The runtime's event stream ended."
        subscribed = False
        try:
            async with self._runtime.events() as stream, open_background_nursery() as nursery:
                subscribed = True
                nursery.start_soon(self._synchronize)
                async for event in stream:
                    index.apply(event)
                    self._watcher.on_runtime_event(event)
        except RuntimeCallError as error:
            unavailable_reason = str(error)
            if index.unavailable_reason:
                raise
        finally:
            # A stream that is lost before synchronisation has still changed the index.
            if subscribed or unavailable_reason != index.unavailable_reason:
                index.mark_disconnected(unavailable_reason)
                self._watcher.on_availability_change()
        _log.warning("Lost the runtime: %s", unavailable_reason)

    async def _synchronize(self) -> None:
        index = self._index
        compare = partial(compare_clocks, self._runtime, index)
        await retry(compare, (RuntimeCallError,), max_delay_s=_MAX_RECONNECT_DELAY_S)
        await retry(self._read_activity, (RuntimeCallError,), max_delay_s=_MAX_RECONNECT_DELAY_S)
        index.unavailable_reason = None
        index.connected.notify()
        self._watcher.on_availability_change()
        async with trio.open_nursery() as nursery:
            for _ in range(_FAMILY_READERS):
                nursery.start_soon(self._sync_families, nursery)

    async def _read_activity(self) -> None:
        with self._index.track_read() as ended:
            self._index.active |= await call_with_timeout(self._runtime.list_active_sessions) - ended

    async def _sync_families(self, nursery: trio.Nursery) -> None:
        index = self._index
        while True:
            await index.sync_requested.wait_until(lambda: index.unsynced_families)
            _, family = index.unsynced_families.popitem()
            try:
                is_complete = await self._discovery.sync_family(family, _MAX_FAMILY_SIZE)
            except RuntimeCallError as error:
                _log.warning("Could not read the family of %s: %s", family.root.id, error)
                nursery.start_soon(self._retry_sync_later, family)
                continue
            if is_complete and family.listeners and not family.is_synced:
                family.is_synced = True
                family.notify_listeners(None)

    async def _retry_sync_later(self, family: Family) -> None:
        await trio.sleep(_SYNC_RETRY_DELAY_S)
        if family.listeners:
            self._index.unsynced_families[family.root.id] = family
            self._index.sync_requested.notify()
