"""Gives a Pause or Stop priority over tool calls under load.

Trio schedules tasks round-robin, so each step of a halt would wait for a step of every call in flight.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

CONCURRENCY_THRESHOLD = 16
"""No call is delayed while fewer than this many are in flight."""
MAX_DELAY_S = 0.25
"""The limit on a call's delay, so that a hung halt has little effect on other projects."""


class HaltPriority:
    def __init__(self) -> None:
        self._calls_in_flight = 0
        self._halt_done: trio.Event | None = None
        self._priority_deadline = 0.0

    async def run_tool_call[T](self, call: Callable[[], Awaitable[T]]) -> T:
        """Run `call`, after any halt that has priority."""
        self._calls_in_flight += 1
        try:
            if self._halt_done is not None and self._has_priority_halt():
                with trio.move_on_at(self._priority_deadline):
                    await self._halt_done.wait()
            return await call()
        finally:
            self._calls_in_flight -= 1

    @contextmanager
    def prioritize_halt(self) -> Iterator[None]:
        if self._calls_in_flight < CONCURRENCY_THRESHOLD or self._has_priority_halt():
            yield
            return
        done = self._halt_done = trio.Event()
        self._priority_deadline = trio.current_time() + MAX_DELAY_S
        try:
            yield
        finally:
            done.set()
            if self._halt_done is done:
                self._halt_done = None

    def _has_priority_halt(self) -> bool:
        return self._halt_done is not None and trio.current_time() < self._priority_deadline
