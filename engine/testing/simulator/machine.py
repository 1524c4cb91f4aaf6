"""The state machine of a simulated session: what starts and ends a turn, and which events follow."""

from typing import TYPE_CHECKING, Self

import trio

from missiond_protocol.conversation import Delivery, Origin
from missiond_protocol.selection import Execution

from ...runtime.events import Progressed, SessionCreated, TurnEnded, TurnStarted
from ...runtime.values import InboxItem, Marker, Outcome, Session
from .conversation import Conversation, Input
from .waits import SimulatedShell, SubagentCall, ToolUse
from .world import World

if TYPE_CHECKING:
    from .turn import Script

_REPORTED_STATES = {"succeeded": "completed", "failed": "error", "interrupted": "cancelled"}


class SessionMachine:
    """Every change is synchronous, so nothing else runs in the middle of one."""

    def __init__(
        self,
        world: World,
        session_id: str,
        *,
        directory: str,
        title: str,
        execution: Execution,
        marker: Marker | None,
        parent: Self | None = None,
    ) -> None:
        self.world = world
        self.id = session_id
        self.directory = directory
        self.title = title
        self.execution = execution
        self.marker = marker
        self.parent = parent
        self.children: list[Self] = []
        self.created_at = world.clock()
        self.outcome: Outcome | None = None
        self.failure: str | None = None
        self.cost = 0.0
        self.tokens = 0
        self.cached_tokens = 0
        self.turns = 0
        """How many turns the model has begun."""
        self.context: dict[str, str] = {}
        self.environment: dict[str, str] | None = None
        self.hidden_tools: tuple[str, ...] = ()
        self.ignores_interrupts = False
        """When set, an interrupt is acknowledged and the turn goes on."""
        self.script: Script | None = None
        """What this session does in a turn, in place of the runtime's script."""
        self.shells: dict[str, SimulatedShell] = {}
        self.conversation = Conversation(world, session_id)
        self.waits: dict[ToolUse, None] = {}
        self.caller: SubagentCall | None = None
        self._script_scope: trio.CancelScope | None = None
        if parent:
            parent.children.append(self)
        world.emit(SessionCreated(session_id=session_id, session=self.value))

    @property
    def active(self) -> bool:
        """Whether it is in a turn."""
        return self.id in self.world.active

    @property
    def is_gated(self) -> bool:
        """Whether it has no open model request, and needs the gate's admission for the next."""
        return bool(self.world.gate and self.world.gate.is_holding(self))

    @property
    def value(self) -> Session:
        return Session(
            id=self.id,
            directory=self.directory,
            parent_id=self.parent.id if self.parent else None,
            title=self.title,
            execution=self.execution,
            marker=self.marker,
            created_at=self.created_at,
            outcome=self.outcome,
            cost=self.cost,
            tokens=self.tokens,
            cached_tokens=self.cached_tokens,
        )

    def receive(
        self, text: str, origin: Origin, *, delivery: Delivery = "steer", source_id: str | None = None
    ) -> InboxItem:
        """Admit an input that does not come through `Runtime.send`, and wake."""
        world = self.world
        if origin == "person" and world.gate:
            world.gate.before_user_input(self)
        item = InboxItem(
            id=world.new_id("msg"), origin=origin, text=text, created_at=world.clock(), source_id=source_id
        )
        self.conversation.admit(
            Input(item, "user" if origin in ("person", "subagent-call") else "synthetic", delivery)
        )
        self.wake()
        return item

    def wake(self) -> None:
        """Start a turn. With no input it is an empty turn, which calls no model and succeeds."""
        if not self.active:
            self.world.active[self.id] = self.world.sessions[self.id]
            self.world.emit(TurnStarted(session_id=self.id))
            self._start_next_turn("")

    def step(self) -> None:
        """The model takes another step in its turn, and reads what was steered to it."""
        self._require_turn()
        self.conversation.deliver_steered()
        self._request_model()
        self.world.emit(Progressed(session_id=self.id, step="model"))

    def end_turn(self, text: str = "Done.") -> None:
        """The model gives its answer. If an input waits, the next turn begins at once."""
        self._require_turn()
        self._drop_work()
        self.conversation.write(self.execution, text=text)
        self.world.emit(Progressed(session_id=self.id, step="model"))
        self._start_next_turn(text)

    def finish(self, text: str = "Done.") -> None:
        """End turn after turn, until the session is idle."""
        while self.active:
            self.end_turn(text)

    def fail_turn(self, reason: str = "The provider refused the request.") -> None:
        self._require_turn()
        self.conversation.write(self.execution, error=reason)
        self._complete_turn("failed", reason, reason)

    def interrupt(self, reason: str = "user") -> bool:
        """End the turn, and those of its foreground children. Inputs stay parked."""
        was_active = self.active
        if was_active and not self.ignores_interrupts:
            self._complete_turn("interrupted", "Subagent cancelled", reason)
        return was_active

    def cut_off(self) -> None:
        """End the turn as a killed process does, with no outcome and no report."""
        self.world.active.pop(self.id, None)
        self._abandon_waits()

    def _run_script(self, inputs: list[InboxItem]) -> trio.CancelScope | None:
        raise NotImplementedError

    def _request_model(self) -> None:
        if not (self.world.gate and self.world.gate.start_call(self, "model")):
            self.world.model_requests += 1

    def _require_turn(self) -> None:
        if not self.active:
            raise RuntimeError(f"The session {self.id} is not in a turn.")

    def _start_next_turn(self, last_answer: str) -> None:
        if inputs := self.conversation.deliver_next():
            self.turns += 1
            self._request_model()
            self._script_scope = self._run_script(inputs)
        else:
            self._complete_turn("succeeded", last_answer)

    def _complete_turn(self, outcome: Outcome, text: str, reason: str | None = None) -> None:
        self._drop_work()
        self._mark_ended(outcome, reason)
        if self.caller:
            self.caller.report(_REPORTED_STATES[outcome], text)

    def _mark_ended(self, outcome: Outcome, reason: str | None) -> None:
        del self.world.active[self.id]
        self.outcome, self.failure = outcome, reason if outcome == "failed" else None
        self.world.emit(TurnEnded(session_id=self.id, outcome=outcome, reason=reason))

    def _drop_work(self) -> None:
        """End the calls that the turn waits for.

        This is iterative, because a chain of foreground calls can be very deep.
        """
        cascade = self._abandon_waits()
        for child in cascade:
            cascade += child._abandon_waits()
        for child in reversed(cascade):
            child._mark_ended("interrupted", "user")

    def _abandon_waits(self) -> list[SessionMachine]:
        """Abandon the turn's pending calls, and return the foreground children that end with it."""
        if self._script_scope:
            self._script_scope.cancel()
            self._script_scope = None
        waits, self.waits = self.waits, {}
        children: list[SessionMachine] = []
        for wait in waits:
            wait.abandon()
            if isinstance(wait, SubagentCall):
                wait.child.caller = None
                children.append(wait.child)
        return [child for child in children if child.active and not child.ignores_interrupts]
