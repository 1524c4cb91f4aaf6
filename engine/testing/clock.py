"""A wall clock that follows Trio's."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import trio
import trio.testing

_DEFAULT_START = datetime(2030, 1, 1, tzinfo=UTC)


class VirtualWallClock:
    """A callable that returns epoch milliseconds. It starts at `start`, and advances with Trio's clock."""

    def __init__(self, start: datetime = _DEFAULT_START) -> None:
        self.set(start)

    def set(self, moment: datetime) -> None:
        """Move the wall clock alone, forwards or back, as an administrator or a suspend would."""
        self._epoch_ms_at_zero = (moment.timestamp() - trio.current_time()) * 1000

    def __call__(self) -> int:
        return round(self._epoch_ms_at_zero + trio.current_time() * 1000)


def create_wall_clock() -> Callable[[], int]:
    """Return the real wall clock. Under a virtual clock, it advances with that clock after its first reading."""
    virtual: VirtualWallClock | None = None

    def read() -> int:
        nonlocal virtual
        if not (
            trio.lowlevel.in_trio_run() and isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
        ):
            return time.time_ns() // 1_000_000
        virtual = virtual or VirtualWallClock(datetime.now(UTC))
        return virtual()

    return read
