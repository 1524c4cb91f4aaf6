"""Retries a tool call that fails only because a parallel call from the same model message has not run yet.

The model orders its calls by dependency, but they arrive in any order. A retry is safe because a rejected call
writes nothing.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from missiond_protocol.errors import MissionError

from ...common.concurrency import Signal
from .results import Result

_RETRYABLE_CODES = {
    "invalid-blocker",
    "invalid-parent",
    "invalid-report-contract",
    "invalid-reuse",
    "invalid-role-policy",
    "open-tasks",
    "outstanding-execution",
    "request-conflict",
    "task-not-found",
    "task-not-retired",
}
_ARRIVAL_WINDOW_S = 0.1
"""How far apart the calls of one message can arrive."""
_MAX_WAIT_S = 10


@dataclass(slots=True)
class _Siblings:
    call_count: int = 0
    running_count: int = 0
    success_count: int = 0
    changed: Signal = field(default_factory=Signal)

    async def wait_for_success(self, previous_count: int) -> bool:
        with trio.move_on_after(_ARRIVAL_WINDOW_S):
            await self.changed.wait_until(lambda: self.success_count > previous_count)
        with trio.move_on_after(_MAX_WAIT_S):
            await self.changed.wait_until(
                lambda: self.success_count > previous_count or not self.running_count
            )
        return self.success_count > previous_count


class ParallelCalls:
    def __init__(self) -> None:
        self._by_session: dict[str, _Siblings] = {}

    async def run(self, session_id: str, call: Callable[[], Awaitable[Result]]) -> Result:
        siblings = self._by_session.setdefault(session_id, _Siblings())
        siblings.call_count += 1
        try:
            while True:
                previous_count = siblings.success_count
                try:
                    return await self._run_attempt(siblings, call)
                except MissionError as error:
                    if error.code not in _RETRYABLE_CODES or not await siblings.wait_for_success(
                        previous_count
                    ):
                        raise
        finally:
            siblings.call_count -= 1
            if not siblings.call_count:
                del self._by_session[session_id]

    async def _run_attempt(self, siblings: _Siblings, call: Callable[[], Awaitable[Result]]) -> Result:
        siblings.running_count += 1
        try:
            result = await call()
            siblings.success_count += 1
            return result
        finally:
            siblings.running_count -= 1
            siblings.changed.notify()
