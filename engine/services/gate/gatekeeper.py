"""Registers each mission's families with their runtime's gate, and closes and opens the gate with the mission."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from missiond_protocol import events
from missiond_protocol.errors import Conflict

from ...actors.mission import MissionActor
from ...common.settings import Settings
from ...common.supervision import Backoff, ChildSpec
from ...journal.store import Write
from ...rules.reservations import Amount
from ...runtime import events as ev
from ...runtime.gate import Gate
from ...runtime.halt.suspension import close_gate, resume_processes
from ...runtime.index.session_tree import Family
from ...runtime.timeout import call_with_timeout
from ..base import Service
from ..control.halting import Halting, make_scope
from ..notifications.notifier import Notifier
from ..sessions.environment import SessionEnvironments
from ..sessions.roots import RootRegistry
from ..supervision.usage_tracker import UsageTracker
from .capacity import SharedCapacity
from .queue import MissionQueue, QueueContext

_RESUME = ChildSpec("resumption of a family", backoff=Backoff())
_WITHDRAWAL = ChildSpec("withdrawal of a released worker from the gate", backoff=Backoff())
_ORPHAN_RESUME = ChildSpec("resumption of a deleted session's processes", backoff=Backoff())
_HALT_EVENTS = (events.ControlRequested, events.MissionFinished)


@dataclass
class Gatekeeper(Service):
    usage: UsageTracker
    environments: SessionEnvironments
    halting: Halting
    roots: RootRegistry
    notifier: Notifier
    capacity: SharedCapacity
    get_settings: Callable[[], Settings]

    def __post_init__(self) -> None:
        self._queues: dict[str, MissionQueue] = {}
        self._context = QueueContext(
            self.usage, self.environments, self.capacity, self.get_settings, self._on_connection_changed
        )
        self.usage.listeners.append(self._on_usage_reported)

    def close(self) -> None:
        """The families wait at the gate until another owner of the project registers them."""
        for mission_id in list(self._queues):
            self._remove_queue(mission_id)

    def get_extra_writes(self, mission: MissionActor, committed: Sequence[events.Event]) -> Sequence[Write]:
        """A specialist's root is created by the engine, so the gate never sees its launch."""
        queue = self._queues.get(mission.id)
        for event in committed:
            is_new_root = (
                isinstance(event, events.TaskDispatching)
                and event.actor.session_id not in mission.state.actors
            )
            if is_new_root and queue and not queue.has_session_capacity():
                self.usage.mark_exhausted(mission, "sessions")
                raise Conflict(
                    "budget-exhausted", "The mission has reached its sessions budget and is being paused."
                )
        return ()

    def on_commit(self, mission: MissionActor, committed: Sequence[events.Event]) -> None:
        if not mission.is_open:
            self._remove_queue(mission.id)
            return
        self._register_roots(mission)
        queue, control = self._queues.get(mission.id), mission.state.control
        if queue is None:
            return
        self._withdraw_released(mission, queue, committed)
        if not committed:
            self._resume_if_running(mission)
        elif control and any(isinstance(event, _HALT_EVENTS) for event in committed):
            queue.reset_environments()
            for root_id, gate in queue.gates.items():
                if control.action != "start" and mission.owns_session(root_id):
                    close_gate(
                        gate,
                        mission.families[root_id],
                        make_scope(mission, control.action, root_id, control.id),
                    )
        if not committed or not isinstance(committed[0], events.ControlApplied):
            queue.review_held()

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        if (queue := self._queues.get(mission.id)) is None:
            return
        match event:
            case None:
                for session_id in family.members if family.is_synced else ():
                    queue.reservations.release_completed(session_id)
                queue.review_held()
            case ev.SessionCreated() | ev.InputQueued():
                queue.review_held(event.session_id)
            case ev.TurnStarted() if (gate := queue.gates.get(family.root.id)) and (
                notice := gate.take_notice()
            ):
                self.notifier.announce(
                    mission, "notice", "gate installation", f"runs behind the gate: {notice}"
                )
            case ev.TurnEnded():
                family.suspended_ids.discard(event.session_id)
                queue.reservations.release_completed(event.session_id, was_free=event.outcome == "succeeded")
                queue.on_usage_changed()
            case ev.ShellStarted():
                # A user can grant a permission in the runtime's own interface during a Pause.
                self.halting.hold(mission, family.root.id)
            case ev.SessionDeleted() if family.stopped_owner_ids:
                resume = partial(_resume_deleted_sessions, mission, family)
                mission.supervisor.start(_ORPHAN_RESUME, resume, family.root.id, rerun=True)

    async def finalize(self, mission: MissionActor) -> None:
        queue = self._queues.get(mission.id)
        for root_id, gate in list(queue.gates.items()) if queue else ():
            assert queue
            if mission.owns_session(root_id) and mission.families[root_id].stopped_owner_ids:
                link = mission.get_link(root_id)
                await resume_processes(link.runtime, link.index, mission.families[root_id])
            await call_with_timeout(partial(gate.withdraw, root_id, queue))

    def _register_roots(self, mission: MissionActor) -> None:
        state, queue = mission.state, self._queues.get(mission.id)
        for root_id, actor in state.actors.items():
            if (
                (queue and root_id in queue.gates)
                or mission.is_finalized
                or not mission.owns_session(root_id)
            ):
                continue
            if gate := mission.get_link(root_id).runtime.gate:
                if queue is None:
                    queue = self._queues[mission.id] = MissionQueue(mission, self._context)
                    self.capacity.queues[queue] = None
                queue.gates[root_id] = gate
                may_inspect = state.is_schedule_run and root_id == state.coordinator_id
                gate.register(root_id, actor.location, queue, ["inspect"] if may_inspect else [])

    def _withdraw_released(
        self, mission: MissionActor, queue: MissionQueue, committed: Sequence[events.Event]
    ) -> None:
        """A crash may have come between a release and its withdrawal, so a restart repeats them all."""

        async def withdraw_root(gate: Gate, root_id: str) -> None:
            if root_id not in mission.state.actors:
                gate.register(root_id, mission.state.directory, queue, [])  # Only a listener can withdraw.
                await call_with_timeout(partial(gate.withdraw, root_id, queue))

        released_ids = [each.session_id for each in committed if isinstance(each, events.WorkerReleased)]
        for root_id in released_ids if committed else mission.state.released_actors:
            if gate := mission.get_link(root_id).runtime.gate:
                queue.gates.pop(root_id, None)
                mission.supervisor.start(_WITHDRAWAL, partial(withdraw_root, gate, root_id), root_id)

    def _remove_queue(self, mission_id: str) -> None:
        if queue := self._queues.pop(mission_id, None):
            for root_id, gate in queue.gates.items():
                gate.detach(root_id, queue)
                queue.drop_requests(gate)
            del self.capacity.queues[queue]
            self.capacity.blocked_queues.pop(queue, None)

    def _on_usage_reported(self, mission: MissionActor, session_id: str, amount: Amount) -> None:
        if queue := self._queues.get(mission.id):
            queue.reservations.settle(session_id, amount)
            queue.on_usage_changed()

    def _on_connection_changed(self, mission: MissionActor, gate: Gate) -> None:
        if gate.unavailable_reason is None:
            self._resume_if_running(mission)
        for root_id, family in mission.families.items():
            # The suspension was verified through the previous connection.
            if not mission.get_link(root_id).index.active.isdisjoint(family.members):
                self.halting.hold(mission, root_id)

    def _resume_if_running(self, mission: MissionActor) -> None:
        """A crash or a lost connection may have followed the commit of a Play."""
        if mission.state.last_pause and mission.halted_at is None:
            for root_id in self._queues[mission.id].gates:
                resume = partial(self.roots.get(root_id).resume, mission, urgent=False)
                connected = mission.get_link(root_id).index.connected
                mission.supervisor.start(_RESUME, resume, root_id, rerun=True, wakeup=connected)


async def _resume_deleted_sessions(mission: MissionActor, family: Family) -> None:
    """No later scan could attribute their processes to the mission."""
    link = mission.get_link(family.root.id)
    deleted_ids = family.stopped_owner_ids - (family.members.keys() if family.exists else set())
    await resume_processes(link.runtime, link.index, family, deleted_ids)
