"""The calls of one mission that wait at the gate, and the decision to admit each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import trio

from missiond_protocol.spec import Budget

from ...actors.mission import MissionActor
from ...common.settings import Settings
from ...common.supervision import Backoff, ChildSpec
from ...rules.reservations import Amount, Reservations, fits_limit
from ...runtime.gate import CallOutcome, Gate, GateRequest
from ...runtime.interface import RuntimeRequestError
from ...runtime.timeout import call_with_timeout
from ..control import last_turn
from ..control.halting import make_hold_scope
from ..sessions.environment import SessionEnvironments
from ..supervision.usage_tracker import LimitName, UsageTracker
from .capacity import SharedCapacity

_SETTLEMENT_GRACE_S = 0.25
"""How long a usage report may lag its response. It can free enough of a reservation to avoid a Pause."""
_LIMIT_CHECK = ChildSpec("budget check")
_ENVIRONMENT_SETUP = ChildSpec("shell environment setup", backoff=Backoff(max_delay_s=2))

type _Blocker = LimitName | Literal["capacity", "usage"]
"""`usage`: the figures that the decision needs are not known yet."""


@dataclass(frozen=True)
class QueueContext:
    usage: UsageTracker
    environments: SessionEnvironments
    capacity: SharedCapacity
    get_settings: Callable[[], Settings]
    on_connection_changed: Callable[[MissionActor, Gate], None]


class MissionQueue:
    """The `GateListener` of one mission. Requests of one kind are admitted in order of arrival."""

    def __init__(self, mission: MissionActor, context: QueueContext) -> None:
        self.mission = mission
        self.gates: dict[str, Gate] = {}
        """The gate of each registered root."""
        self.reservations = Reservations()
        self._context = context
        self._held: dict[GateRequest, None] = {}
        self._queued: dict[str, dict[GateRequest, None]] = {"model": {}, "launch": {}}
        self._running: dict[str, set[GateRequest]] = {"model": set(), "launch": set()}
        self._launched_ids: set[str] = set()
        """The launched sessions that `mission.usage` may not count yet."""
        self._preparing: set[GateRequest] = set()
        self._prepared_ids: set[str] = set()
        """The sessions whose shell environment is set."""

    def on_request(self, request: GateRequest) -> None:
        if request.is_admitted:
            self._record_start(request)
        else:
            self._route(request)
            self._admit_queued(request.kind)

    def on_result(self, request: GateRequest, outcome: CallOutcome, child_id: str | None) -> None:
        self._held.pop(request, None)
        self._preparing.discard(request)
        if request.kind not in self._queued:
            return
        self._queued[request.kind].pop(request, None)
        if request not in self._running[request.kind]:
            return
        self._running[request.kind].remove(request)
        if request.kind == "launch":
            self._launched_ids.update(filter(None, [child_id]))
            self._admit_queued("launch")
            return
        self._context.capacity.open_request_count -= 1
        if outcome == "completed":
            self.reservations.complete(request)
        elif outcome == "failed":
            self.reservations.cancel(request)
        else:
            amount = self.reservations.cut(request)
            self._context.usage.record_cut(self.mission, request.session_id, request.model, amount)
        self.on_usage_changed()

    def on_connection_changed(self, gate: Gate) -> None:
        self.drop_requests(gate)
        self._context.on_connection_changed(self.mission, gate)

    def on_usage_changed(self) -> None:
        self._context.capacity.wake_blocked()
        self.admit_waiting()

    def drop_requests(self, gate: Gate) -> None:
        groups = (self._held, self._preparing, *self._queued.values(), *self._running.values())
        requests = [each for group in groups for each in group if self.gates.get(each.root_id, gate) is gate]
        for request in requests:
            self.on_result(request, "failed", None)
        self.reset_environments()

    def reset_environments(self) -> None:
        self._prepared_ids.clear()

    def review_held(self, session_id: str | None = None) -> None:
        """Decide again on the held requests of one session, or on all waiting requests."""
        groups = [self._held] if session_id else [self._held, *self._queued.values()]
        for group in groups:
            for request in [each for each in group if session_id in (None, each.session_id)]:
                del group[request]
                self._route(request)
        self.admit_waiting()

    def admit_waiting(self) -> None:
        for kind in self._queued:
            self._admit_queued(kind)

    def has_session_capacity(self) -> bool:
        """Return whether one more session fits the budget, counting those that are being created."""
        if (limit := self._get_budget().sessions) is None:
            return True
        records = self._context.usage.records[self.mission.id]
        self._launched_ids = {each for each in self._launched_ids if each not in records}
        uncounted_ids = {
            each for each in self.mission.state.actors if each not in records
        } | self._launched_ids
        return self.mission.usage.sessions + len(uncounted_ids) + len(self._running["launch"]) < limit

    def _route(self, request: GateRequest) -> None:
        mission = self.mission
        if self._is_held(request):
            self._held[request] = None
        elif request.kind in self._queued and (
            mission.may_work or request.session_id in last_turn.get_active_ids(mission)
        ):
            self._queued[request.kind][request] = None
        elif request.kind == "shell" and request.session_id not in self._prepared_ids:
            self._preparing.add(request)
            mission.supervisor.start(
                _ENVIRONMENT_SETUP, partial(self._prepare_shell, request), str(request.id)
            )
        else:
            self._admit(request)

    def _is_held(self, request: GateRequest) -> bool:
        family = self.mission.families.get(request.root_id)
        scope = make_hold_scope(self.mission, request.root_id)
        if scope is None or family is None or request.is_user_turn:
            return False
        member = family.members.get(request.session_id)
        return member is None or scope.includes_member(member)

    def _admit_queued(self, kind: str) -> None:
        queued, capacity = self._queued.get(kind), self._context.capacity
        blocker: _Blocker | None = None
        while queued and self._may_spend():
            request = next(iter(queued))
            if blocker := self._find_blocker(request):
                break
            del queued[request]
            self._admit(request)
            if kind == "model":
                capacity.blocked_queues.pop(self, None)
        if kind == "model" and blocker in ("capacity", "daily_cost"):
            capacity.blocked_queues[self] = None
        elif kind == "model":
            capacity.blocked_queues.pop(self, None)
        if blocker not in (None, "capacity", "usage"):
            self.mission.supervisor.start(
                _LIMIT_CHECK, partial(self._pause_if_blocked, kind), kind, rerun=True
            )

    def _may_spend(self) -> bool:
        """An unrecorded halt takes effect without a commit, so queued requests may not have been routed again."""
        return not self.mission.unrecorded_halt

    def _find_blocker(self, request: GateRequest) -> _Blocker | None:
        mission, budget, settings = self.mission, self._get_budget(), self._context.get_settings()
        is_synced = all(family.is_synced for family in mission.families.values())
        if request.kind == "launch":
            # The stored count is a lower bound until the families have been read.
            if budget.sessions and not is_synced:
                return "usage"
            return None if self.has_session_capacity() else "usage" if self._running["launch"] else "sessions"
        capacity = self._context.capacity
        if (max_count := settings.limits.model_requests) and capacity.open_request_count >= max_count:
            return "capacity"
        if not (budget.cost or budget.tokens or settings.daily_cost):
            return None
        if not is_synced or self.reservations.awaits_first_sample(request.model):
            return "usage"
        estimate = self.reservations.estimate(request.model, request.size)
        committed = self.reservations.get_total().add(Amount(mission.usage.cost, mission.usage.tokens))
        blocker: LimitName | None = None
        if not fits_limit(budget.cost, committed.cost, estimate.cost):
            blocker = "cost"
        elif not fits_limit(budget.tokens, committed.tokens, estimate.tokens):
            blocker = "tokens"
        elif settings.daily_cost:
            daily_cost = self._context.usage.daily_cost.get_total() + capacity.get_reserved_cost()
            if not fits_limit(settings.daily_cost, daily_cost, estimate.cost):
                return "capacity" if capacity.open_request_count else "daily_cost"
        return "usage" if blocker and self._running["model"] else blocker

    async def _pause_if_blocked(self, kind: str) -> None:
        if kind == "model":
            await trio.sleep(_SETTLEMENT_GRACE_S)
        request = next(iter(self._queued[kind]), None)
        blocker = self._find_blocker(request) if request else None
        if blocker is None:
            self._admit_queued(kind)
        elif blocker != "capacity" and blocker != "usage":
            self._context.usage.mark_exhausted(self.mission, blocker)

    async def _prepare_shell(self, request: GateRequest) -> None:
        if request not in self._preparing:
            return
        apply = partial(self._context.environments.apply, self.mission, request.root_id, request.session_id)
        try:
            await call_with_timeout(apply)
        except RuntimeRequestError as error:
            self._context.environments.announce_failure(self.mission, error)
        if request in self._preparing:
            self._preparing.remove(request)
            self._prepared_ids.add(request.session_id)
            self._route(request)

    def _admit(self, request: GateRequest) -> None:
        self._record_start(request)
        # A released worker is no longer in `gates`, but its requests arrive until it is withdrawn.
        gate = self.mission.get_link(request.root_id).runtime.gate
        assert gate
        gate.admit(request)

    def _record_start(self, request: GateRequest) -> None:
        if request.kind in self._running:
            self._running[request.kind].add(request)
        if request.kind == "model":
            self._context.capacity.open_request_count += 1
            self.reservations.reserve(request, request.session_id, request.model, request.size)

    def _get_budget(self) -> Budget:
        return self.mission.state.spec.budget or Budget()
