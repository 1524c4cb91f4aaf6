"""The hold: interrupts a family that wakes while its mission is halted."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from missiond_protocol.errors import Conflict, Unavailable

from ...common.supervision import Backoff, ChildSpec, Supervisor
from ...runtime.halt.procedure import HaltResult

HOLD_RETRY_INTERVAL_S = 10
HOLD = ChildSpec(
    "hold",
    backoff=Backoff(initial_delay_s=HOLD_RETRY_INTERVAL_S, max_delay_s=HOLD_RETRY_INTERVAL_S),
    shutdown="wait",
)


def start_hold(supervisor: Supervisor, key: str, halt: Callable[[], Awaitable[HaltResult]]) -> None:
    """Call `halt` until its result is complete, or until it raises `Conflict` because the hold was lifted."""

    async def run_attempt() -> None:
        with suppress(Conflict):
            if not (await halt()).descendants.complete:
                raise Unavailable("halt-incomplete", "The family could not be verified as quiet.")

    supervisor.start(HOLD, run_attempt, key, rerun=True)
