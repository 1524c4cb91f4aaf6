"""Measurement of the offset between the runtime's clock and the local one."""

from collections.abc import Callable

import trio

from ..interface import Runtime
from ..timeout import call_with_timeout
from .session_index import SessionIndex

_MAX_READINGS = 12
_READING_INTERVAL_S = 0.1
_SECOND_MS = 1_000


async def compare_clocks(runtime: Runtime, index: SessionIndex) -> None:
    index.set_clock_offset(await _measure_offset(runtime, index.clock), 0 if runtime.is_local else _SECOND_MS)


async def _measure_offset(runtime: Runtime, local_clock: Callable[[], int]) -> int:
    """Return the runtime's time minus the local time, in milliseconds.

    A reading is delayed and truncated to seconds, so it is a lower bound, and the largest one is the best.
    """
    offsets: list[int] = []
    for _ in range(0 if runtime.is_local else _MAX_READINGS):
        reading = await call_with_timeout(runtime.read_clock)
        if reading is None:
            break
        offsets.append(reading - local_clock())
        if -_SECOND_MS < max(offsets) <= 0:
            return 0  # This is consistent with synchronised clocks.
        await trio.sleep(_READING_INTERVAL_S)
    return max(offsets, default=0)
