"""Fault injection for the simulated runtime. A fault lasts until it is healed or its count is exhausted."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import getmembers, iscoroutinefunction
from typing import Literal, TypedDict, TypeVar, Unpack

import trio

from ...runtime.events import RuntimeEvent
from ...runtime.interface import Runtime, RuntimeCallError

T = TypeVar("T")

OPERATIONS = frozenset(name for name, _ in getmembers(Runtime, iscoroutinefunction)) - {"list_processes"} | {
    "events"
}
"""The calls that a fault can name: the methods of `Runtime`."""

_Kind = Literal["delay", "fail", "delay-reply", "lose-reply", "land-late", "drop-event"]


class Scope(TypedDict, total=False):
    """Selects the calls that a fault affects. With no field set, it affects all subsequent calls."""

    session: str | Collection[str]
    """Only calls about this session id, or about one of these."""
    when: Callable[[], object]
    """Only while this is true."""
    after: int
    """Let this many matching calls through first."""
    times: int
    """Affect this many calls, and no more."""


@dataclass(eq=False)
class Fault:
    kind: _Kind
    subjects: Collection[str]
    scope: Scope
    seconds: float = 0
    error: RuntimeCallError | None = None
    hits: int = 0
    """How many calls it has affected."""
    _matches: int = 0
    _hit: trio.Event = field(default_factory=trio.Event)
    _healed: trio.Event = field(default_factory=trio.Event)

    def heal(self) -> None:
        """End the fault. The calls that it blocks continue immediately."""
        self._healed.set()

    async def reached(self) -> None:
        """Wait until it has affected a call."""
        await self._hit.wait()

    @property
    def is_over(self) -> bool:
        return self._healed.is_set()

    def affects(self, subject: str, session_id: str | None) -> bool:
        sessions = self.scope.get("session", session_id)
        if (
            self.is_over
            or subject not in self.subjects
            or self.hits >= self.scope.get("times", math.inf)
            or session_id not in ([sessions] if sessions is None or isinstance(sessions, str) else sessions)
            or ("when" in self.scope and not self.scope["when"]())
        ):
            return False
        self._matches += 1
        if self._matches <= self.scope.get("after", 0):
            return False
        self.hits += 1
        self._hit.set()
        return True

    async def hold(self) -> None:
        with trio.move_on_after(self.seconds):
            await self._healed.wait()


class Faults:
    """`operations` are names of `Runtime` methods. Naming none means every call."""

    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self.event_delay_s = 0.0
        """How long an event takes to reach a subscriber."""

    def hang(self, *operations: str, **scope: Unpack[Scope]) -> Fault:
        """The call has no effect and no answer."""
        return self._add_call_fault("delay", operations, scope, math.inf)

    def delay(self, *operations: str, seconds: float, **scope: Unpack[Scope]) -> Fault:
        """The call waits before it takes effect. Cancelled meanwhile, it has none."""
        return self._add_call_fault("delay", operations, scope, seconds)

    def delay_reply(self, *operations: str, seconds: float = math.inf, **scope: Unpack[Scope]) -> Fault:
        """The call takes effect immediately and its reply is delayed, so that a read is stale."""
        return self._add_call_fault("delay-reply", operations, scope, seconds)

    def land_late(self, *operations: str, seconds: float, **scope: Unpack[Scope]) -> Fault:
        """The call waits before it takes effect, and takes effect even if its caller was cancelled."""
        return self._add_call_fault("land-late", operations, scope, seconds)

    def fail(self, *operations: str, error: RuntimeCallError | None = None, **scope: Unpack[Scope]) -> Fault:
        """The call raises `error`, by default a `RuntimeCallError`, and has no effect."""
        return self._add_call_fault("fail", operations, scope, error=error)

    def lose_reply(self, *operations: str, **scope: Unpack[Scope]) -> Fault:
        """The call takes effect, and still raises `RuntimeCallError`."""
        return self._add_call_fault("lose-reply", operations, scope)

    def drop_events(self, *kinds: type[RuntimeEvent], **scope: Unpack[Scope]) -> Fault:
        """Drop events of these classes, or all events, while the stream stays connected."""
        return self._add(Fault("drop-event", {kind.__name__ for kind in kinds} or {"*"}, scope))

    def heal(self) -> None:
        """End every fault."""
        for fault in self._faults:
            fault.heal()
        self._faults = []
        self.event_delay_s = 0

    def drops(self, event: RuntimeEvent) -> bool:
        session_id = getattr(event, "session_id", None)
        return any(
            fault.affects(type(event).__name__, session_id) or fault.affects("*", session_id)
            for fault in self._faults
        )

    async def apply(self, operation: str, session_id: str | None, effect: Callable[[], T]) -> T:
        """Run `effect` as the faults on this call allow."""
        matching_faults = [fault for fault in self._faults if fault.affects(operation, session_id)]
        for fault in matching_faults:
            if fault.kind == "fail":
                raise fault.error or RuntimeCallError(f"The simulated runtime failed to {operation}.")
            if fault.kind == "delay":
                await fault.hold()
        late = next((fault for fault in matching_faults if fault.kind == "land-late"), None)
        result = await _land_late(late, effect) if late else effect()
        for fault in matching_faults:
            if fault.kind == "delay-reply":
                await fault.hold()
            if fault.kind == "lose-reply":
                raise RuntimeCallError(f"The simulated runtime's reply to {operation} was lost.")
        return result

    def _add_call_fault(
        self,
        kind: _Kind,
        operations: Collection[str],
        scope: Scope,
        seconds: float = 0,
        error: RuntimeCallError | None = None,
    ) -> Fault:
        if unknown := sorted(set(operations) - OPERATIONS):
            raise ValueError(
                f"Unknown operation {unknown[0]!r}. Use one of: {', '.join(sorted(OPERATIONS))}."
            )
        return self._add(Fault(kind, operations or OPERATIONS, scope, seconds, error))

    def _add(self, fault: Fault) -> Fault:
        if unknown := sorted(fault.scope.keys() - Scope.__optional_keys__):
            raise TypeError(f"Unknown option {unknown[0]!r}. Use session, when, after or times.")
        self._faults = [*(other for other in self._faults if not other.is_over), fault]
        return fault


async def _land_late[T](fault: Fault, effect: Callable[[], T]) -> T:
    async def apply_detached(due: float) -> None:
        with trio.move_on_at(due):
            await fault.hold()
        with suppress(RuntimeCallError):
            effect()

    due = trio.current_time() + fault.seconds
    try:
        await fault.hold()
    except trio.Cancelled:
        trio.lowlevel.spawn_system_task(apply_detached, due)
        raise
    return effect()
