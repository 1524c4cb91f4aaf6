"""The supervisor: runs children in a nursery, and retries or restarts them as their specs require."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import trio

from ..common.concurrency import Future, Signal, retry
from ..common.errors import EXPECTED_ERRORS, CrashError, make_closed_error, make_crash_error
from ..common.settings import RestartPolicy
from ..common.supervision import Backoff, ChildSpec

_log = logging.getLogger(__name__)

type FailureListener = Callable[[str | None, str, str], None]
"""Called with the mission id, the child's name and the error when a child is marked as failing."""


@dataclass(slots=True)
class _Child:
    spec: ChildSpec
    key: str
    run: Callable[[], Awaitable[Any]]
    wakeup: Signal | None
    on_exit: Callable[[], None] | None
    future: Future[Any] = field(default_factory=Future)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    rerun: bool = False
    rerun_requested: Signal = field(default_factory=Signal)


class NurserySupervisor:
    """A `Supervisor` on a given nursery. A child supervisor opens its own only while it has children."""

    def __init__(
        self,
        nursery: trio.Nursery | None,
        get_policy: Callable[[], RestartPolicy],
        *,
        parent: NurserySupervisor | None = None,
        mission_id: str | None = None,
    ) -> None:
        self._nursery = nursery
        self._get_policy = get_policy
        self._parent = parent
        self._mission_id = mission_id
        self._children: dict[tuple[ChildSpec, str], _Child] = {}
        self._queued: list[_Child] = []
        """Children that were started while the nursery is being opened."""
        self._task_count = 0
        self._crash_times: dict[str, list[float]] = {}
        self.on_failing: FailureListener | None = None
        self.failing: dict[str, str] = {}
        self.restart_count = 0

    def start[T](
        self,
        spec: ChildSpec,
        run: Callable[[], Awaitable[T]],
        key: str = "",
        *,
        rerun: bool = False,
        wakeup: Signal | None = None,
        on_exit: Callable[[], None] | None = None,
    ) -> Future[T]:
        child = self._children.get((spec, key))
        if child is None:
            child = _Child(spec, key, run, wakeup, on_exit)
            self._spawn(child)
            self._children[spec, key] = child
        elif rerun:
            child.run, child.rerun = run, True
            child.rerun_requested.notify()
        return child.future

    def find(self, spec: ChildSpec, key: str = "") -> Future[Any] | None:
        child = self._children.get((spec, key))
        return child.future if child else None

    def get_failure(self, spec: ChildSpec, key: str = "") -> str | None:
        return self.failing.get(self._format_name(spec, key)) if self.failing else None

    def cancel(self, spec: ChildSpec, key: str = "") -> None:
        if child := self._children.pop((spec, key), None):
            child.scope.cancel()

    def shut_down(self) -> None:
        for spec, key in list(self._children):
            if spec.shutdown == "cancel":
                self.cancel(spec, key)

    def create_child(self, mission_id: str) -> NurserySupervisor:
        return NurserySupervisor(None, self._get_policy, parent=self, mission_id=mission_id)

    def record_crash(self, name: str, error: Exception) -> None:
        _log.error("The %s crashed", name, exc_info=error)
        for supervisor in self._iter_lineage():
            supervisor.restart_count += 1

    def _iter_lineage(self) -> Iterator[NurserySupervisor]:
        yield self
        if self._parent:
            yield self._parent

    def _format_name(self, spec: ChildSpec, key: str) -> str:
        return " ".join(filter(None, (spec.name, key, self._mission_id and f"of {self._mission_id}")))

    def _spawn(self, child: _Child) -> None:
        try:
            if self._nursery:
                self._nursery.start_soon(self._supervise, child, name=child.spec.name)
            else:
                if not self._queued:
                    assert self._parent
                    assert self._parent._nursery
                    self._parent._nursery.start_soon(self._run_nursery, name=self._mission_id)
                self._queued.append(child)
        except RuntimeError:
            raise make_closed_error() from None
        self._task_count += 1

    async def _run_nursery(self) -> None:
        (first, *others), self._queued = self._queued, []
        async with trio.open_nursery() as nursery:
            self._nursery = nursery
            for child in others:
                nursery.start_soon(self._supervise, child, name=child.spec.name)
            await self._supervise(first)

    async def _supervise(self, child: _Child) -> None:
        name = self._format_name(child.spec, child.key)
        try:
            with child.scope:
                while True:
                    # A cancelled child must not start: the resources that it uses may be closed.
                    await trio.lowlevel.checkpoint_if_cancelled()
                    await self._run_once(child, name)
                    if not child.rerun:
                        return
                    child.future = Future()
        finally:
            if self._children.get((child.spec, child.key)) is child:
                del self._children[child.spec, child.key]
            self._task_count -= 1
            if self._parent and not self._task_count:
                self._nursery = None
            child.future.set_exception(make_closed_error())
            if child.on_exit:
                child.on_exit()

    async def _run_once(self, child: _Child, name: str) -> None:
        spec, child.rerun = child.spec, False
        try:
            result = await (
                self._run_with_backoff(child, spec.backoff, name) if spec.backoff else child.run()
            )
            if spec.restart == "permanent":
                raise RuntimeError("A permanent child returned")
            child.future.set_result(result)
        except Exception as error:
            if isinstance(error, EXPECTED_ERRORS) and spec.restart != "permanent":
                if not child.future.has_waiters:
                    _log.warning("The %s failed: %s", name, error)
                child.future.set_exception(error)
                return
            child.future.set_exception(make_crash_error())
            self.record_crash(name, error)
            if spec.restart != "temporary":
                await self._limit_restart_rate(name, error)
                child.rerun = True

    async def _run_with_backoff(self, child: _Child, backoff: Backoff, name: str) -> Any:
        crash_count = 0

        async def run_attempt() -> Any:
            nonlocal crash_count
            while True:
                child.rerun = False
                try:
                    return await child.run()
                except backoff.retry_on as error:
                    _log.info("The %s will be retried: %s", name, error)
                    # An actor that this child depends on may crash less often than the restart limit allows.
                    crash_count = crash_count + 1 if isinstance(error, CrashError) else 0
                    if crash_count > self._get_policy().restarts:
                        self._set_failing(name, "an internal error")
                    if not child.rerun:
                        raise

        try:
            return await retry(
                run_attempt,
                backoff.retry_on,
                initial_delay_s=backoff.initial_delay_s,
                max_delay_s=backoff.max_delay_s,
                wakeup=child.wakeup or child.rerun_requested,
            )
        finally:
            self._clear_failing(name)

    async def _limit_restart_rate(self, name: str, error: Exception) -> None:
        """Suspend a child for `period_s` once it has crashed more than `restarts` times within that period."""
        now, policy = trio.current_time(), self._get_policy()
        self._crash_times = {
            other: recent
            for other, times in self._crash_times.items()
            if (recent := [time for time in times if now - time < policy.period_s])
        }
        times = self._crash_times.setdefault(name, [])
        times.append(now)
        if len(times) > policy.restarts:
            try:
                self._set_failing(name, type(error).__name__)
                await trio.sleep(policy.period_s)
            finally:
                self._clear_failing(name)

    def _set_failing(self, name: str, error_name: str) -> None:
        if name not in self.failing:
            for supervisor in self._iter_lineage():
                supervisor.failing[name] = error_name
                if supervisor.on_failing:
                    supervisor.on_failing(self._mission_id, name, error_name)

    def _clear_failing(self, name: str) -> None:
        if name in self.failing:
            for supervisor in self._iter_lineage():
                supervisor.failing.pop(name, None)
