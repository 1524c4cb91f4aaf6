"""A thread pool for journal reads, whose threads take queued reads without returning to Trio in between.

A startup makes thousands of reads at once. With `trio.to_thread.run_sync` and a limiter, each one waits for the
event loop to start it, and a startup with 750 missions takes about 1.6 times as long.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from ..common.concurrency import Future

_MAX_THREADS = 4


class Reader:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_count = 0
        self._queued: dict[Future[Any], Callable[[], Any]] = {}
        """Bounded by the number of waiting tasks."""
        self._completions: list[Callable[[], None]] = []

    async def read[T](self, query: Callable[[], T]) -> T:
        future: Future[T] = Future()
        with self._lock:
            self._queued[future] = query
            if self._thread_count < _MAX_THREADS:
                serve = partial(self._run_thread, trio.lowlevel.current_trio_token())
                trio.lowlevel.start_thread_soon(serve, lambda _: None, name="journal reader")
                self._thread_count += 1
        try:
            return await future.result()
        finally:
            with self._lock:
                self._queued.pop(future, None)

    def _run_thread(self, token: trio.lowlevel.TrioToken) -> None:
        while job := self._take_job():
            future, query = job
            try:
                completion = partial(future.set_result, query())
            except Exception as error:
                completion = partial(future.set_exception, error)
            with self._lock:
                self._completions.append(completion)
                is_first = len(self._completions) == 1
            if is_first:
                with suppress(trio.RunFinishedError):
                    token.run_sync_soon(self._run_completions)

    def _take_job(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._lock:
            for future in self._queued:
                return future, self._queued.pop(future)
            self._thread_count -= 1
            return None

    def _run_completions(self) -> None:
        with self._lock:
            completions, self._completions = self._completions, []
        for completion in completions:
            completion()
