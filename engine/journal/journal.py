"""Asynchronous access to a store: durable writes, and reads that do not block Trio's thread."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial

import trio
from msgspec import json

from ..common.concurrency import run_in_thread
from ..common.metrics import Latency
from .reader import Reader
from .store import TEXT_KIND, Append, Commit, Store, StoreFailure, TextStore, Write
from .table import Table
from .writer import Writer

_log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_S = 5


class Journal:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.commit_latency = Latency()
        self._writer = Writer(store, self.commit_latency.observe)
        self._reader = Reader()

    async def run(self) -> None:
        """Write until cancelled. Commits made before the first run wait for it."""
        if self._writer.stopped:
            self._writer = Writer(self.store, self.commit_latency.observe)
        await self._writer.run()

    async def commit(self, project_id: str, writes: Sequence[Write]) -> None:
        """Write `writes` atomically, and return once they are synced. A cancelled commit may still be stored."""
        await self._writer.commit(Commit(project_id, writes))

    async def read_events(
        self, project_id: str, mission_ids: Sequence[str]
    ) -> dict[str, list[tuple[int, bytes]]]:
        if any(
            isinstance(write, Append) and write.mission_id in mission_ids
            for pending in self._writer.abandoned
            for write in pending.commit.writes
        ):
            # An actor that reloads must see what it wrote just before it was cancelled.
            await self.commit(project_id, [])
        return await self.read(self.store.events, project_id, mission_ids)

    async def get[T](self, table: Table[T], key: str) -> T | None:
        body = await self.read(self.store.get, table.kind, key)
        return None if body is None else table.decode(key, body)

    async def scan[T](
        self,
        table: Table[T],
        project_id: str | None = None,
        *,
        prefix: str = "",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[tuple[str, T]]:
        """List records by descending rank and then by key. An unreadable record is logged and skipped."""
        rows = await self.read(self.store.scan, table.kind, project_id, prefix, limit, offset)
        records = []
        for key, body in rows:
            try:
                records.append((key, table.decode(key, body)))
            except StoreFailure as error:
                _log.error("%s", error)
        return records

    async def search(self, project_id: str, text: str, limit: int) -> list[str]:
        """List the keys of the latest `TEXT_KIND` records that contain `text`."""
        encoded = json.encode(text)[1:-1]  # A record's body is a JSON string.
        if isinstance(self.store, TextStore):
            return await self.read(self.store.search, project_id, encoded, limit)
        rows = await self.read(self.store.scan, TEXT_KIND, project_id, "", None, 0)
        return [key for key, body in rows if encoded in body][:limit]

    async def erase_events(self, project_id: str, mission_ids: Sequence[str]) -> bool:
        """Delete the events of `mission_ids`. Return False if the store cannot."""
        if isinstance(self.store, TextStore):
            await self._call(self.store.erase_events, project_id, mission_ids)
        return isinstance(self.store, TextStore)

    async def read[T, *Args](self, method: Callable[[*Args], T], *args: *Args) -> T:
        """Call a read method of the store. A few run concurrently, each on its own connection."""
        if self.store.blocking:
            return await self._reader.read(partial(method, *args))
        return await self._call(method, *args)

    async def backup(self, path: str | os.PathLike[str]) -> None:
        await self._call(self.store.backup, os.fspath(path))

    async def aclose(self) -> None:
        """Close the store, even under cancellation. A close that hangs is abandoned."""
        with trio.move_on_after(_CLOSE_TIMEOUT_S, shield=True):
            await self._call(self.store.close)

    async def _call[T, *Args](self, method: Callable[[*Args], T], *args: *Args) -> T:
        if self.store.blocking:
            return await run_in_thread(method, *args)
        await trio.lowlevel.checkpoint()
        return method(*args)
