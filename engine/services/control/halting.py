"""Applies a stored Pause, Stop or final report to every target, and holds the families afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import trio
from msgspec.structs import replace

from missiond_protocol.control import Control, Descendants, Receipt
from missiond_protocol.errors import Conflict
from missiond_protocol.events import ControlRequested, Event, MissionFinished

from ...actors.mission import MissionActor
from ...common.concurrency import Future
from ...common.metrics import Latency
from ...common.supervision import Backoff, ChildSpec
from ...rules.controls import RecordReceipt
from ...runtime.halt.procedure import HaltResult
from ...runtime.halt.scope import HaltScope
from ..base import Service
from ..sessions.roots import RootRegistry
from .hold import HOLD_RETRY_INTERVAL_S, start_hold

_ATTEMPT = ChildSpec("halt attempt", restart="temporary", shutdown="wait")
_HALT = ChildSpec("halt", backoff=Backoff(initial_delay_s=1), shutdown="wait")
_DELAYED_HOLD = ChildSpec("delayed hold", shutdown="wait")


def make_scope(
    mission: MissionActor,
    action: Literal["pause", "stop", "finish"],
    root_id: str,
    control_id: str | None = None,
) -> HaltScope:
    return HaltScope(
        mission_id=mission.id,
        joined_at=mission.get_join_time(root_id),
        cancels_inputs=action != "pause",
        ends_shells=action == "stop",
        excludes_root=action == "finish" and root_id == mission.state.coordinator_id,
        pause_id=control_id if action == "pause" else None,
        resumes_processes=action == "stop" and mission.state.last_pause is not None,
    )


def make_hold_scope(mission: MissionActor, root_id: str) -> HaltScope | None:
    """Return the sessions that must not run now, or None if the mission is not halted."""
    halt, halted_at = mission.unrecorded_halt or mission.state.control, mission.halted_at
    if halt is None or halt.action == "start" or halted_at is None:
        return None
    family = mission.get_link(root_id).index.families.get(root_id)
    scope = make_scope(mission, halt.action, root_id)
    return replace(
        scope,
        held_since=max(halted_at, family.halted_at if family else 0),
        # After finalization the coordinator's last turn is over, and nothing would supervise another.
        excludes_root=scope.excludes_root and not mission.is_finalized,
    )


class CheckJobs(Protocol):
    """The commands that missiond itself runs for a mission."""

    def cancel_jobs(self, mission: MissionActor) -> None: ...
    async def wait_for_cancelled_jobs(self, mission: MissionActor) -> list[int]: ...


@dataclass
class Halting(Service):
    roots: RootRegistry
    latency: Latency
    checks: CheckJobs

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        control = mission.state.control
        if control is None or control.action == "start" or not mission.is_open:
            return
        if any(isinstance(event, ControlRequested | MissionFinished) for event in events):
            self.mark_halted(mission)
        for root_id in control.pending:
            run = partial(self._join_attempt, mission, control, root_id)
            connected = mission.get_link(root_id).index.connected
            mission.supervisor.start(_HALT, run, f"{control.id} {root_id}", wakeup=connected)
        for root_id, family in mission.families.items():
            # A session that woke during the halt may have been missed by the halt's last read.
            active_ids = mission.get_link(root_id).index.active & family.members.keys()
            if root_id in control.pending or active_ids <= family.suspended_ids:
                continue
            if _has_incomplete_receipt(control, root_id):
                mission.supervisor.start(
                    _DELAYED_HOLD, partial(self._hold_after_delay, mission, root_id), root_id
                )
            else:
                self.hold(mission, root_id)

    def mark_halted(self, mission: MissionActor) -> None:
        """Record the time of the halt. Only a user's message after this time releases a session from the hold."""
        self.checks.cancel_jobs(mission)
        for root_id, family in mission.families.items():
            if mission.owns_session(root_id):
                family.halted_at = mission.get_link(root_id).index.next_timestamp()

    def start_attempt(self, mission: MissionActor, control: Control, root_id: str) -> Future[None]:
        """Start one attempt to halt a target, or join the attempt in progress."""
        run = partial(self._run_attempt, mission, control, root_id)
        return mission.supervisor.start(_ATTEMPT, run, f"{control.id} {root_id}")

    def hold(self, mission: MissionActor, root_id: str) -> None:
        """Interrupt a session that woke in this actor's family, if the mission is halted."""
        if mission.halted_at is not None and root_id not in mission.state.pending:
            start_hold(mission.supervisor, root_id, partial(self._interrupt_held, mission, root_id))

    async def _join_attempt(self, mission: MissionActor, control: Control, root_id: str) -> None:
        await self.start_attempt(mission, control, root_id).result()

    async def _run_attempt(self, mission: MissionActor, control: Control, root_id: str) -> None:
        state = mission.state
        if control.action == "start" or not state.control or state.control.id != control.id:
            return
        if root_id not in state.pending:
            return
        if mission.owns_session(root_id):
            started_at = trio.current_time()
            scope = make_scope(mission, control.action, root_id, control.id)
            result = await self.roots.get(root_id).halt(mission, scope)
            self.latency.observe(trio.current_time() - started_at)
            receipt = Receipt(
                session_id=root_id,
                disposition="target-missing" if result.missing else "interrupt-observed",
                descendants=result.descendants,
            )
        else:
            receipt = Receipt(session_id=root_id, disposition="target-reused")
        if root_id == state.coordinator_id and (pids := await self.checks.wait_for_cancelled_jobs(mission)):
            found = receipt.descendants or Descendants()
            pids += found.unconfirmed_pids
            found = replace(found, unconfirmed_pids=pids, processes_unverified=False, complete=False)
            receipt = replace(receipt, descendants=found)
        await mission.ask(RecordReceipt(control.id, receipt))

    async def _hold_after_delay(self, mission: MissionActor, root_id: str) -> None:
        await trio.sleep(HOLD_RETRY_INTERVAL_S)
        self.hold(mission, root_id)

    async def _interrupt_held(self, mission: MissionActor, root_id: str) -> HaltResult:
        if root_id in mission.state.pending or (scope := make_hold_scope(mission, root_id)) is None:
            raise Conflict("control-conflict", "A newer control has replaced the hold.")
        return await self.roots.get(root_id).halt(mission, scope, urgent=False)


def _has_incomplete_receipt(control: Control, root_id: str) -> bool:
    return any(
        receipt.session_id == root_id and receipt.descendants and not receipt.descendants.complete
        for receipt in control.receipts
    )
