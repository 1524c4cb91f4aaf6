"""One subscription to the simulated event stream."""

from collections import deque
from typing import Self

import trio

from ...runtime.events import RuntimeEvent

# A socket returns many events per read. Yielding after each would starve the reader on a busy kernel.
_EVENTS_PER_READ = 256


class Subscription:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._backlog: deque[tuple[float, RuntimeEvent]] = deque()
        self._reader = trio.lowlevel.ParkingLot()
        self._delivered = 0
        self._lost = False

    def push(self, event: RuntimeEvent, delay_s: float) -> None:
        if len(self._backlog) >= self._capacity:
            self.lose()
        if not self._lost:
            self._backlog.append((trio.current_time() + delay_s if delay_s else 0, event))
            self._reader.unpark_all()

    def lose(self) -> None:
        """End the stream, and discard the events that the reader has not received."""
        self._lost = True
        self._backlog.clear()
        self._reader.unpark_all()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RuntimeEvent:
        self._delivered += 1
        if self._delivered % _EVENTS_PER_READ == 0:
            await trio.lowlevel.checkpoint()
        while not self._lost:
            if not self._backlog:
                await self._reader.park()
            elif (due := self._backlog[0][0]) and due > trio.current_time():
                with trio.move_on_at(due):
                    await self._reader.park()
            else:
                return self._backlog.popleft()[1]
        raise StopAsyncIteration
