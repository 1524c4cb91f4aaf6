"""Executes a Play, Pause or Stop request, also when the journal cannot record it."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio

from missiond_protocol.control import Action, PauseReason
from missiond_protocol.errors import Conflict, NotFound, Unavailable

from ...actors.mission import MissionActor, UnrecordedHalt
from ...common.concurrency import for_each, retry
from ...common.errors import EXPECTED_ERRORS
from ...common.supervision import Backoff, ChildSpec
from ...rules.controls import RequestControl, derive_control_id, make_pending_error
from ...runtime.halt.procedure import HaltResult
from ..notifications.notifier import Notifier
from ..sessions.roots import RootRegistry
from . import last_turn
from .halting import Halting, make_scope
from .playing import Playing

_RECORD_TIMEOUT_S = 2
"""How long a Pause or Stop waits for the journal before it interrupts without a record."""
_SLOW_RECORD_TIMEOUT_S = 8
"""How much longer it then waits for a journal that is slow but has not failed."""

_AUTOMATIC_PAUSE = ChildSpec("automatic pause", backoff=Backoff((Unavailable,), initial_delay_s=1))
_LAST_TURN_INTERRUPT = ChildSpec("interrupt of the last turn", shutdown="wait")
_HALT_RECORD = ChildSpec("recording of a halt", shutdown="wait")


@dataclass
class Controls:
    halting: Halting
    playing: Playing
    roots: RootRegistry
    notifier: Notifier
    clock: Callable[[], int]

    async def execute(self, mission: MissionActor, request: RequestControl) -> None:
        """Store `request`, and return once every target has a receipt or a newer control has replaced it."""
        if request.action == "start":
            if mission.unrecorded_halt:
                raise Unavailable("control-pending", "A halt is still waiting to be recorded.")
            await mission.ask(request)
        # `decide` rejects an invalid request even when the journal is unavailable.
        elif (cause := await try_to_record(partial(mission.ask, request))) and request.decide(
            mission.state, 0
        ):
            halt = UnrecordedHalt(request.action, request.request_id, request.pause_reason, self.clock())
            await self._halt_unrecorded(mission, halt, cause)
        if mission.state.control and mission.state.control.id == derive_control_id(
            mission.id, request.request_id
        ):
            await self.wait_for_receipts(mission)

    async def wait_for_receipts(self, mission: MissionActor) -> None:
        """Wait for one attempt at each pending target of the newest control, joining those in progress."""
        control = mission.state.control
        if control is None or not control.pending:
            return
        attempts = (
            [self.playing.start_attempt(mission, control)]
            if control.action == "start"
            else [self.halting.start_attempt(mission, control, root_id) for root_id in control.pending]
        )
        cause = ""
        for attempt in attempts:
            try:
                await attempt.result()
            except EXPECTED_ERRORS as error:
                cause = str(error)
        if mission.state.pending and mission.state.control and mission.state.control.id == control.id:
            raise make_pending_error(mission.state, cause)

    def pause_for_fault(self, mission: MissionActor, cause: str) -> None:
        """Pause for a fault in dispatching that only the user can fix. Play repeats the step that failed."""
        if mission.may_work:
            self.halt_automatically(mission, "dispatch", cause)

    def halt_automatically(self, mission: MissionActor, reason: PauseReason, cause: str) -> None:
        """Pause an active mission for `reason`. If it has ended, interrupt its last turn and announce `cause`."""
        state = mission.state
        if state.active:
            request = RequestControl(
                "pause",
                f"{reason}:{state.control.id if state.control else 'creation'}",
                None,
                reason,
                cause if reason == "dispatch" else None,
            )
            mission.supervisor.start(
                _AUTOMATIC_PAUSE, partial(self.execute, mission, request), request.request_id
            )
        else:
            root = self.roots.get(state.coordinator_id)
            mission.supervisor.start(
                _LAST_TURN_INTERRUPT, partial(last_turn.interrupt, mission, root, self.notifier, cause)
            )

    async def _halt_unrecorded(self, mission: MissionActor, halt: UnrecordedHalt, cause: str) -> None:
        # Only one halt waits for the journal: a Stop replaces it, and a Pause does not.
        if not mission.unrecorded_halt or halt.action == "stop":
            mission.unrecorded_halt = halt
        self.halting.mark_halted(mission)
        mission.supervisor.start(_HALT_RECORD, partial(_record_after_delay, mission), rerun=True)
        result = await interrupt_all(
            filter(mission.owns_session, mission.state.actors),
            lambda root_id: self.roots.get(root_id).halt(mission, make_scope(mission, halt.action, root_id)),
        )
        with trio.move_on_after(_SLOW_RECORD_TIMEOUT_S), suppress(*EXPECTED_ERRORS):
            await _record(mission)
        if mission.unrecorded_halt:
            text = describe_unrecorded(halt.action, cause, result)
            self.notifier.announce(mission, "halt-incomplete", halt.request_id, text)
            raise Unavailable("control-unrecorded", f"missiond {text}")
        # If another halt was recorded instead, this one gets the answer that it would have got after that one.
        await mission.ask(RequestControl(halt.action, halt.request_id, None, halt.reason))


async def try_to_record(record: Callable[[], Awaitable[object]]) -> str | None:
    """Call `record` with a short timeout. Return why the journal did not store it, or None if it did."""
    with trio.move_on_after(_RECORD_TIMEOUT_S):
        try:
            await record()
        except Unavailable as error:
            return error.message
        return None
    return f"The journal did not answer within {_RECORD_TIMEOUT_S} s."


async def interrupt_all(root_ids: Iterable[str], halt: Callable[[str], Awaitable[HaltResult]]) -> str:
    """Halt families without storing receipts, and return a sentence that states the result."""
    unconfirmed = set(root_ids)

    async def halt_one(root_id: str) -> None:
        with suppress(*EXPECTED_ERRORS):
            if (await halt(root_id)).descendants.complete:
                unconfirmed.discard(root_id)

    await for_each(sorted(unconfirmed), halt_one, max_concurrency=len(unconfirmed))
    return (
        f"Unconfirmed: {', '.join(sorted(unconfirmed))}." if unconfirmed else "The agents were interrupted."
    )


def describe_unrecorded(action: Action, cause: str, result: str) -> str:
    return f"could not record the {action}. {cause} {result} Nothing more is sent, and missiond keeps trying."


async def _record_after_delay(mission: MissionActor) -> None:
    await trio.sleep(_RECORD_TIMEOUT_S)
    await retry(partial(_record, mission), (Unavailable,), initial_delay_s=1)


async def _record(mission: MissionActor) -> None:
    while halt := mission.unrecorded_halt:
        # These errors mean that the mission has been halted or deleted in the meantime.
        with suppress(Conflict, NotFound):
            await mission.ask(RequestControl(halt.action, halt.request_id, None, halt.reason))
        if mission.unrecorded_halt is halt:
            mission.unrecorded_halt = None
