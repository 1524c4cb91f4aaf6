"""Concurrency primitives on Trio."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

import trio
from tenacity import AsyncRetrying, retry_if_exception, wait_exponential


class Future[T]:
    """A result that one task sets and others wait for. Only the first result or exception is stored."""

    __slots__ = ("_done", "_error", "_value")
    _value: T

    def __init__(self) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None

    @property
    def has_waiters(self) -> bool:
        return self._done.statistics().tasks_waiting > 0

    def set_result(self, value: T) -> None:
        if not self._done.is_set():
            self._value = value
            self._done.set()

    def set_exception(self, error: Exception) -> None:
        if not self._done.is_set():
            self._error = error
            self._done.set()

    async def wait(self) -> None:
        """Wait for completion without raising the exception."""
        await self._done.wait()

    async def result(self) -> T:
        await self._done.wait()
        if self._error:
            raise self._error
        return self._value


class Signal:
    """Wakes every task that waits for the next change. It allocates nothing while no task waits."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event: trio.Event | None = None

    def notify(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        if self._event is None:
            self._event = trio.Event()
        await self._event.wait()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait()


@asynccontextmanager
async def open_background_nursery() -> AsyncIterator[trio.Nursery]:
    """Open a nursery whose tasks are cancelled when the block ends. A single exception is raised unwrapped."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__


async def race(*jobs: Callable[[], Awaitable[object]]) -> None:
    """Run `jobs` concurrently until one ends, and cancel the others. Its exception is raised unwrapped."""
    first: Future[None] = Future()

    async def run_job(job: Callable[[], Awaitable[object]]) -> None:
        try:
            await job()
            first.set_result(None)
        except Exception as error:
            first.set_exception(error)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for job in jobs:
            nursery.start_soon(run_job, job)
    await first.result()


async def run_in_thread[T, *Args](call: Callable[[*Args], T], *args: *Args) -> T:
    """Run `call` outside Trio's shared thread limit. On cancellation the thread is abandoned."""
    return await trio.to_thread.run_sync(call, *args, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))


async def for_each[T](
    items: Iterable[T], process: Callable[[T], Awaitable[object]], *, max_concurrency: int = 8
) -> None:
    """Call `process` on each item, in order. The first exception cancels the other calls and is raised."""
    all_items = list(items)
    remaining = iter(all_items)
    errors: list[Exception] = []

    async def run_worker() -> None:
        try:
            for item in remaining:
                await process(item)
        except Exception as error:
            errors.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for _ in all_items[:max_concurrency]:
            nursery.start_soon(run_worker)
    if errors:
        raise errors[0]


async def retry[T](
    attempt: Callable[[], Awaitable[T]],
    retry_on: tuple[type[Exception], ...],
    *,
    exclude: tuple[type[Exception], ...] = (),
    initial_delay_s: float = 0.25,
    max_delay_s: float = 30,
    wakeup: Signal | None = None,
) -> T:
    """Repeat `attempt` with exponential backoff while it raises an error in `retry_on` and not in `exclude`.

    A notification of `wakeup` ends the current delay early.
    """

    async def sleep(delay_s: float) -> None:
        with trio.move_on_after(delay_s):
            await (wakeup or Signal()).wait()

    # tenacity awaits only coroutine functions, and `attempt` may be a lambda.
    async def run_attempt() -> T:
        return await attempt()

    # The first attempt bypasses tenacity, whose setup costs more than most attempts.
    try:
        return await attempt()
    except exclude:
        raise
    except retry_on:
        pass
    await sleep(min(initial_delay_s, max_delay_s))
    retrying = AsyncRetrying(
        retry=retry_if_exception(
            lambda error: isinstance(error, retry_on) and not isinstance(error, exclude)
        ),
        wait=wait_exponential(2 * initial_delay_s, max=max_delay_s),
        sleep=sleep,
    )
    return await retrying(run_attempt)
