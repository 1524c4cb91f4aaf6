"""The timeout for runtime calls, which a runtime does not set itself."""

from collections.abc import Awaitable, Callable

import trio

from .interface import RuntimeCallError

CALL_TIMEOUT_S = 30


async def call_with_timeout[T](call: Callable[[], Awaitable[T]], /, seconds: float = CALL_TIMEOUT_S) -> T:
    with trio.move_on_after(seconds):
        return await call()
    raise RuntimeCallError(f"The runtime did not answer within {seconds:g} s.")
