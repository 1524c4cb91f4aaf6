"""Pauses and Stops made without a lease. Interrupting needs none, and the project's next owner records them."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from msgspec.structs import replace

from missiond_protocol.api.missions import ControlMission
from missiond_protocol.control import PauseReason
from missiond_protocol.errors import MissionError, Unavailable

from ...actors.mission import MissionActor, UnrecordedHalt
from ...actors.root import halt_family
from ...common.concurrency import retry
from ...common.settings import Settings
from ...common.supervision import ChildSpec, Supervisor
from ...journal.store import StoreFailure
from ...runtime.events import RuntimeEvent, TurnStarted
from ...runtime.halt.procedure import HaltResult
from ...runtime.index.session_tree import Family
from ...services.control.controls import interrupt_all
from ...services.control.halting import make_scope
from ...services.control.hold import HOLD, start_hold
from ..project import Project
from .forwarding import CANNOT_FORWARD

_log = logging.getLogger(__name__)

_MAX_RETRY_DELAY_S = 0.5
_PENDING_HALT = ChildSpec("unrecorded halt")

type HaltAction = Literal["pause", "stop"]


@dataclass
class _PendingHalt:
    project: Project
    mission: MissionActor
    halt: UnrecordedHalt
    held_since: dict[str, float]
    """The time of the halt on each actor's session index."""
    blocked: list[MissionActor] = field(default_factory=list)
    """The actors of the same mission under later leases, which must not send."""


@dataclass
class PendingHalts:
    supervisor: Supervisor
    record: Callable[[ControlMission, PauseReason | None], Awaitable[None]]
    clock: Callable[[], int]
    get_settings: Callable[[], Settings]

    def __post_init__(self) -> None:
        self._pending: dict[tuple[str, HaltAction], _PendingHalt] = {}

    def block_missions(self, project: Project) -> None:
        """Call this before the project's tasks first run, so that none wakes a mission with a pending halt."""
        for pending in self._pending.values():
            if mission := project.missions.open.get(pending.mission.id):
                mission.unrecorded_halt = pending.halt
                pending.blocked.append(mission)

    def adopt(self, project: Project, mission: MissionActor) -> None:
        """Take over a mission's unrecorded halt, whose retries were cancelled when the lease expired."""
        if halt := mission.unrecorded_halt:
            mission.unrecorded_halt = None
            self._start_recording(self._add(project, mission, halt))

    async def halt(self, project: Project, mission: MissionActor, action: HaltAction, request_id: str) -> str:
        """Halt the mission's families, and return a sentence that states the result."""
        pending = self._add(project, mission, UnrecordedHalt(action, request_id, None, self.clock()))
        try:
            return await interrupt_all(
                list_targets(project, mission, action), partial(self._interrupt, pending)
            )
        finally:
            self._start_recording(pending)

    def _add(self, project: Project, mission: MissionActor, halt: UnrecordedHalt) -> _PendingHalt:
        held_since = {
            root_id: mission.get_link(root_id).index.next_timestamp() for root_id in mission.state.actors
        }
        return self._pending.setdefault(
            (mission.id, halt.action), _PendingHalt(project, mission, halt, held_since)
        )

    def _start_recording(self, pending: _PendingHalt) -> None:
        key = f"{pending.halt.action} {pending.mission.id}"
        self.supervisor.start(_PENDING_HALT, partial(self._hold_until_recorded, pending), key)

    async def _interrupt(
        self, pending: _PendingHalt, root_id: str, held_since: float | None = None
    ) -> HaltResult:
        scope = replace(make_scope(pending.mission, pending.halt.action, root_id), held_since=held_since)
        return await halt_family(pending.mission, root_id, scope, self.get_settings().halt)

    async def _hold_until_recorded(self, pending: _PendingHalt) -> None:
        mission, halt = pending.mission, pending.halt
        supervisor = self.supervisor.create_child(mission.id)

        def hold_family(family: Family, event: RuntimeEvent | None) -> None:
            if event is None or isinstance(event, TurnStarted):
                root_id = family.root.id
                start_hold(
                    supervisor,
                    root_id,
                    partial(self._interrupt, pending, root_id, pending.held_since[root_id]),
                )

        request = ControlMission(
            workspace_id=mission.project_id,
            mission_id=mission.id,
            action=halt.action,
            request_id=halt.request_id,
        )
        with ExitStack() as stack:
            for root_id in list_targets(pending.project, mission, halt.action):
                stack.callback(supervisor.cancel, HOLD, root_id)
                index, location = mission.get_link(root_id).index, mission.state.actors[root_id].location
                hold_family(
                    stack.enter_context(index.follow_temporarily(root_id, location, hold_family, read=True)),
                    None,
                )
            record = partial(self._try_to_record, request, halt.reason)
            await retry(record, (Unavailable, StoreFailure), max_delay_s=_MAX_RETRY_DELAY_S)
        self._pending.pop((mission.id, halt.action), None)
        for blocked in pending.blocked:
            if blocked.unrecorded_halt is halt:
                blocked.unrecorded_halt = None

    async def _try_to_record(self, request: ControlMission, reason: PauseReason | None) -> None:
        try:
            await self.record(request, reason)
        except MissionError as error:
            # `control-pending` means that the halt is recorded, and the owner completes it.
            if error.code == "control-pending":
                return
            if isinstance(error, Unavailable) and error.code != CANNOT_FORWARD:
                raise
            _log.warning("Did not record the %s of %s: %s", request.action, request.mission_id, error)


def list_targets(project: Project, mission: MissionActor, action: HaltAction) -> list[str]:
    """An ended mission has released each session that has a receipt, but a Stop also ends its last turn."""
    state = mission.state
    targets = set(state.actors if state.active else state.pending)
    if action == "stop" and state.final and state.run_state != "stopped" and not mission.is_finalized:
        # Session ownership was released with the lease, so `owns_session` cannot be used.
        others = (other.state for other in project.missions.open.values())
        if not any(other.active and state.coordinator_id in other.actors for other in others):
            targets.add(state.coordinator_id)
    return sorted(targets)
