"""The root actor: the only code that sends to a root session or halts its family.

An urgent request cancels the request in flight and every request that is queued before it.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import trio
from msgspec.structs import replace

from missiond_protocol.errors import Conflict, Unavailable

from ..common.errors import make_closed_error
from ..common.message import Message
from ..common.settings import HaltTimeouts, Settings
from ..common.supervision import ChildSpec, Supervisor
from ..rules.lifecycle import make_not_running_error
from ..runtime.halt.gated import halt_behind_gate, resume_family
from ..runtime.halt.procedure import HaltResult, run_halt
from ..runtime.halt.scope import HaltScope
from ..runtime.index.clock_offset import compare_clocks
from ..runtime.index.session_tree import ignore_event
from ..runtime.interface import RuntimeCallError
from ..runtime.locations import Locations
from ..runtime.timeout import call_with_timeout
from ..runtime.values import OutgoingMessage
from .base import Actor
from .mission import MissionActor

_CLOCK_COMPARISON_TIMEOUT_S = 5


class Precondition(Message[None]):
    """A condition that is checked immediately before a message is sent."""

    async def check(self, mission: MissionActor, root_id: str) -> None:
        """Raise a `MissionError` if the message must not be sent."""


class SessionPreparer(Protocol):
    async def refresh(self, mission: MissionActor, root_id: str) -> None: ...
    async def prepare_for_send(self, mission: MissionActor, root_id: str) -> None: ...


@dataclass(frozen=True, slots=True)
class RootContext:
    """The dependencies that all root actors of one project share."""

    preparer: SessionPreparer
    locations: Locations
    get_settings: Callable[[], Settings]
    owns_project: Callable[[], bool]
    """False once this daemon's lease on the project has expired."""


class _Request[Reply](Message[Reply]):
    epoch: int
    """The number of urgent requests so far. A request from an earlier epoch is superseded."""
    mission: MissionActor


class Send(_Request[None]):
    message: OutgoingMessage
    precondition: Precondition | None


class Refresh(_Request[None]):
    pass


class Halt(_Request[HaltResult]):
    scope: HaltScope
    deadline: float


class Resume(_Request[str | None]):
    pass


class RootActor(Actor[Send | Refresh | Halt | Resume]):
    spec = ChildSpec("root actor")

    def __init__(self, session_id: str, supervisor: Supervisor, context: RootContext) -> None:
        super().__init__(supervisor, session_id)
        self.session_id = session_id
        self._context = context
        self._epoch = 0
        self._in_flight = trio.CancelScope()

    async def send(
        self,
        mission: MissionActor,
        message: OutgoingMessage,
        *,
        precondition: Precondition | None = None,
        urgent: bool = False,
    ) -> None:
        await self.ask(Send(self._advance_epoch(urgent), mission, message, precondition))

    async def refresh(self, mission: MissionActor) -> None:
        await self.ask(Refresh(self._epoch, mission))

    async def halt(self, mission: MissionActor, scope: HaltScope, *, urgent: bool = True) -> HaltResult:
        deadline = trio.current_time() + self._context.get_settings().halt.bridge_s if urgent else math.inf
        return await self.ask(Halt(self._advance_epoch(urgent), mission, scope, deadline))

    async def resume(self, mission: MissionActor, *, urgent: bool = True) -> str | None:
        """Undo a Pause's suspension. Return the id of the Pause since which the family has lost no turn."""
        return await self.ask(Resume(self._advance_epoch(urgent), mission))

    def _advance_epoch(self, urgent: bool) -> int:
        if urgent:
            self._epoch += 1
            self._in_flight.cancel()
        return self._epoch

    async def handle(self, message: Send | Refresh | Halt | Resume) -> HaltResult | str | None:
        context, mission = self._context, message.mission
        if message.epoch == self._epoch:
            with trio.CancelScope() as self._in_flight:
                match message:
                    case Halt():
                        return await self._halt(message)
                    case Resume():
                        return await self._resume(mission)
                    case Refresh():
                        await call_with_timeout(partial(context.preparer.refresh, mission, self.session_id))
                    case Send():
                        await call_with_timeout(
                            partial(self._send, message), context.get_settings().halt.bridge_s
                        )
                return None
        if isinstance(message, Send) and not mission.may_work:
            raise make_not_running_error(mission.state)
        raise Unavailable("control-pending", "A newer control cancelled this request.")

    async def _send(self, request: Send) -> None:
        mission, message = request.mission, request.message
        self._require_may_work(mission)
        link, location = mission.get_link(self.session_id), mission.state.get_actor(self.session_id).location
        with self._context.locations.use_directory(location):
            await link.offer_tools(location, math.inf)
            await self._context.preparer.prepare_for_send(mission, self.session_id)
            if request.precondition:
                await request.precondition.check(mission, self.session_id)
            self._require_may_work(mission)
            admitted = await link.runtime.send(self.session_id, message)
        if admitted.marker != message.marker or (message.marker is None and admitted.text != message.text):
            raise Conflict("request-conflict", "The runtime already holds another message under this id.")

    def _require_may_work(self, mission: MissionActor) -> None:
        if not self._context.owns_project():
            raise make_closed_error()
        if not mission.may_work:
            raise make_not_running_error(mission.state)

    async def _resume(self, mission: MissionActor) -> str | None:
        link, family = mission.get_link(self.session_id), mission.families.get(self.session_id)
        gate = link.runtime.gate
        if not (gate and family and mission.halted_at is None and self._context.owns_project()):
            return None
        return await resume_family(link, gate, family)

    async def _halt(self, request: Halt) -> HaltResult:
        mission, is_hold = request.mission, request.scope.held_since is not None
        if not self._context.owns_project():
            raise make_closed_error()
        if is_hold and (mission.halted_at is None or not mission.owns_session(self.session_id)):
            raise Conflict("control-conflict", "The session is no longer held.")
        budgets = self._context.get_settings().halt
        return await halt_family(mission, self.session_id, request.scope, budgets, request.deadline)


async def halt_family(
    mission: MissionActor, root_id: str, scope: HaltScope, budgets: HaltTimeouts, deadline: float = math.inf
) -> HaltResult:
    """Halt a family without going through a mailbox. Call it directly only when the project has no actors."""
    link, location = mission.get_link(root_id), mission.state.get_actor(root_id).location
    deadline = min(deadline, trio.current_time() + budgets.bridge_s)
    if scope.needs_history and link.index.clock_offset is None:
        # The offset is unknown just after a restart. The root is interrupted even if the comparison fails.
        with trio.move_on_after(_CLOCK_COMPARISON_TIMEOUT_S), suppress(RuntimeCallError):
            await compare_clocks(link.runtime, link.index)
    scope = replace(scope, clock_offset=link.index.clock_offset or 0)
    with link.index.follow_temporarily(root_id, location, ignore_event, read=False) as family:
        if mission.halted_at is not None and (gate := link.runtime.gate):
            return await halt_behind_gate(link, gate, family, scope, budgets, deadline)
        return await run_halt(link.runtime, link.index, family.root, scope, budgets, deadline)
