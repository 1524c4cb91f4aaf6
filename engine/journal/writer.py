"""Group commit: the commits that queue up during one sync are written in the next transaction."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

import trio
from trio.lowlevel import Abort, ParkingLot, Task

from .store import Commit, Store, StoreFailure, WriteConflict

QUEUE_LIMIT = 4_096
"""Further commits wait until the queue has capacity."""
_CONCURRENCY_THRESHOLD = 50
_FAST_WRITE_S = 0.01


class _PendingCommit:
    __slots__ = ("commit", "error", "task")

    def __init__(self, commit: Commit) -> None:
        self.commit = commit
        self.error: Exception | None = None
        self.task: Task | None = trio.lowlevel.current_task()

    def wake(self) -> None:
        if self.task is not None:
            trio.lowlevel.reschedule(self.task)


class Writer:
    """A single-use writer. Callers enqueue commits directly for its thread, with no task in between."""

    def __init__(self, store: Store, observe_seconds: Callable[[float], None]) -> None:
        self._store = store
        self._observe_seconds = observe_seconds
        self._queue: SimpleQueue[_PendingCommit | None] = SimpleQueue()
        self._in_flight: dict[_PendingCommit, None] = {}
        self._last_write_s = 0.0
        self._capacity_waiters = ParkingLot()
        self._idle = ParkingLot()
        self.abandoned: set[_PendingCommit] = set()
        """Commits whose callers were cancelled, and which may still be stored."""
        self.stopped = False

    async def run(self) -> None:
        try:
            if self._store.blocking:
                token = trio.lowlevel.current_trio_token()
                # A daemon thread, so that a disk that hangs cannot keep the process from ending.
                threading.Thread(target=self._run_thread, args=[token], name="journal", daemon=True).start()
                await trio.sleep_forever()
            while True:
                while self._queue.empty():
                    await self._idle.park()
                self._complete_batch(*self._write_next_batch())
        finally:
            self._stop()

    async def commit(self, commit: Commit) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while len(self._in_flight) >= QUEUE_LIMIT:
            await self._capacity_waiters.park()
        if self.stopped:
            raise StoreFailure("The journal is not running.")
        pending = _PendingCommit(commit)
        self._in_flight[pending] = None
        self._queue.put(pending)
        if self._idle:
            self._idle.unpark()

        def abandon(_: object) -> Abort:
            pending.task = None
            self.abandoned.add(pending)
            return Abort.SUCCEEDED

        await trio.lowlevel.wait_task_rescheduled(abandon)
        error = pending.error
        if error is None:
            return
        # A batch shares one error, but each waiting task needs its own exception object.
        if isinstance(error, StoreFailure):
            raise type(error)(*error.args) from error
        raise StoreFailure(f"The journal could not store a write: {error!r}") from error

    def _run_thread(self, token: trio.lowlevel.TrioToken) -> None:
        with suppress(trio.RunFinishedError):
            while not self.stopped:
                token.run_sync_soon(self._complete_batch, *self._write_next_batch())

    def _write_next_batch(self) -> tuple[list[_PendingCommit], float]:
        taken = [self._queue.get()]
        taken += [self._queue.get() for _ in range(min(self._queue.qsize(), self._get_batch_limit() - 1))]
        batch = [pending for pending in taken if pending is not None]
        started = time.perf_counter()
        self._write_batch(batch)
        self._last_write_s = time.perf_counter() - started
        return batch, self._last_write_s

    def _get_batch_limit(self) -> int:
        """Limit a batch to half of the commits on a fast disk, so that the other half's tasks run during the sync."""
        if self._last_write_s > _FAST_WRITE_S:
            return QUEUE_LIMIT
        return max(_CONCURRENCY_THRESHOLD, len(self._in_flight) // 2)

    def _write_batch(self, batch: list[_PendingCommit]) -> None:
        if self.stopped:
            return
        try:
            self._store.commit([pending.commit for pending in batch])
        except Exception as error:
            store_is_down = isinstance(error, StoreFailure) and not isinstance(error, WriteConflict)
            if store_is_down or len(batch) == 1:
                for pending in batch:
                    pending.error = error
            else:
                # Bisect to isolate the failing commit, and write the others in order.
                self._write_batch(batch[: len(batch) // 2])
                self._write_batch(batch[len(batch) // 2 :])

    def _complete_batch(self, batch: list[_PendingCommit], seconds: float) -> None:
        if self.stopped:
            return
        self._observe_seconds(seconds)
        for pending in batch:
            del self._in_flight[pending]
            pending.wake()
        self.abandoned.difference_update(batch)
        if self._capacity_waiters:
            self._capacity_waiters.unpark(count=QUEUE_LIMIT - len(self._in_flight))

    def _stop(self) -> None:
        self.stopped = True
        self._queue.put(None)
        error = StoreFailure("The journal stopped before it could confirm the write.")
        for pending in self._in_flight:
            pending.error = error
            pending.wake()
        self._in_flight.clear()
        self.abandoned.clear()
        self._capacity_waiters.unpark_all()
