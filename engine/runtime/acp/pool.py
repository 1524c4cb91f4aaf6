"""The limit on the number of one agent's processes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio


class ProcessPool:
    def __init__(self, max_processes: int) -> None:
        self._limiter = trio.CapacityLimiter(max_processes)
        self._waiting_count = 0
        self.idle: dict[str, Callable[[], None]] = {}
        """The callback that closes each idle process, by session id, least recently used first."""

    @property
    def has_waiters(self) -> bool:
        return self._waiting_count > self._limiter.available_tokens

    @asynccontextmanager
    async def reserve(self) -> AsyncIterator[None]:
        """Wait for capacity. If there is none, close the least recently used idle process."""
        self._waiting_count += 1
        try:
            if self.has_waiters and self.idle:
                self.idle.pop(next(iter(self.idle)))()
            await self._limiter.acquire()
        finally:
            self._waiting_count -= 1
        try:
            yield
        finally:
            self._limiter.release()
