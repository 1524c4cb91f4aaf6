"""Tracks usage over whole families, and pauses a mission that exceeds its budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import trio
from msgspec.structs import replace

from missiond_protocol import events
from missiond_protocol.api.usage import UsageEntry
from missiond_protocol.base import Record
from missiond_protocol.control import PauseReason
from missiond_protocol.mission import Usage
from missiond_protocol.selection import ModelRef
from missiond_protocol.spec import Budget

from ...actors.mission import MissionActor
from ...common.settings import Settings
from ...journal.table import Table
from ...rules.reservations import Amount
from ...rules.usage import UNKNOWN_MODEL, complete_entries, get_day, merge_entries
from ...runtime import events as ev
from ...runtime.index.session_tree import Family, Member
from ...runtime.interface import RuntimeCallError
from ...runtime.values import Session
from ..base import Service
from ..control import last_turn
from ..control.controls import Controls
from ..mission_records import MissionRecords
from ..observation import Observation
from .daily_cost import DailyCost
from .pending_input import PendingInput
from .price_check import PriceCheck
from .running_time import SAVE_INTERVAL_S, RunningTime

_SYNC_TIMEOUT_S = 120
_BUDGET_EVENTS = (
    events.MissionCreated,
    events.MissionUpdated,
    events.ControlRequested,
    events.MissionFinished,
)
_TIME_EVENTS = (ev.QuestionAsked, ev.QuestionClosed, ev.TurnStarted, ev.TurnEnded)

type LimitName = Literal["cost", "tokens", "sessions", "daily_cost"]


class SessionUsage(Record):
    """The cumulative figures of one session. The `_before` fields are what it had used before it joined."""

    cost: float = 0.0
    tokens: int = 0
    cost_before: float = 0.0
    tokens_before: int = 0
    cached_tokens: int = 0
    cached_tokens_before: int | None = None
    """None in a record that was stored without it."""
    unpriced_models: list[str] = []
    unreported: list[str] = []
    cut_cost: float = 0.0
    cut_tokens: int = 0
    """Estimates for the requests that the gate has cut, for which the runtime reports nothing."""
    entries: list[UsageEntry] = []
    """The increases by day and model. They are in this record so that they are stored with the totals."""

    def to_usage(self) -> Usage:
        cached = self.cached_tokens - (self.cached_tokens_before or 0)
        return Usage(
            cost=self.cost - self.cost_before + self.cut_cost,
            tokens=self.tokens - self.tokens_before + cached + self.cut_tokens,
            sessions=1,
            cached_tokens=cached,
            unpriced_models=self.unpriced_models,
            unreported=self.unreported,
        )

    def update_from(self, source: Member | Session, *, is_baseline: bool = False) -> SessionUsage:
        """With `is_baseline`, the figures of `source` predate the mission."""
        cost, tokens, cached = source.cost, source.tokens, source.cached_tokens
        cached_before = self.cached_tokens_before
        if cached_before is None:
            cached_before = cached if is_baseline or self.tokens_before else 0
        return replace(
            self,
            cost=max(self.cost, cost),
            tokens=max(self.tokens, tokens),
            cost_before=cost if is_baseline else self.cost_before,
            tokens_before=tokens if is_baseline else self.tokens_before,
            cached_tokens=max(self.cached_tokens, cached),
            cached_tokens_before=cached_before,
            unreported=(source if isinstance(source, Session) else source.session).unreported
            or self.unreported,
        )


SESSION_USAGE = Table("usage", SessionUsage)


@dataclass
class UsageTracker(Service):
    """Figures are cumulative and stored for each session, so repeated events and deletions change no total."""

    records: MissionRecords[SessionUsage]
    running_time: RunningTime
    pending_input: PendingInput
    controls: Controls
    daily_cost: DailyCost
    get_settings: Callable[[], Settings]

    def __post_init__(self) -> None:
        self._price_check = PriceCheck(self._on_unpriced_model)
        self.listeners: list[Callable[[MissionActor, str, Amount], None]] = []
        """Called with the session id and the increase when the runtime reports a request's usage."""
        self._exhausted: dict[str, tuple[LimitName, object]] = {}
        """By mission id: the limit that the next request does not fit, and the value that it had then."""

    async def load(self) -> None:
        await self.records.load()
        await self.daily_cost.load()
        await self.running_time.seconds.load()

    def start(self) -> None:
        self.pending_input.listeners.append(self._update_budget)

    def get_exceeded_limit(self, mission: MissionActor) -> str | None:
        budget, usage = mission.state.spec.budget or Budget(), mission.usage
        exhausted = self._exhausted.get(mission.id)
        if exhausted and exhausted[1] == self._get_limit(mission, exhausted[0]):
            return exhausted[0]
        daily_limit = self.get_settings().daily_cost
        exceeded = {
            "cost": budget.cost and usage.cost > budget.cost,
            "tokens": budget.tokens and usage.tokens > budget.tokens,
            "sessions": budget.sessions and usage.sessions > budget.sessions,
            "minutes": budget.minutes and self.running_time.get_remaining_s(mission) <= 0,
            "daily_cost": daily_limit and self.daily_cost.get_total() > daily_limit,
        }
        return next((name for name, is_exceeded in exceeded.items() if is_exceeded), None)

    def mark_exhausted(self, mission: MissionActor, name: LimitName) -> None:
        """Pause the mission before it crosses a limit. Play is rejected until that limit changes."""
        self._exhausted[mission.id] = name, self._get_limit(mission, name)
        self._update_budget(mission)

    def record_cut(self, mission: MissionActor, session_id: str, model: str, amount: Amount) -> None:
        if record := self.records[mission.id].get(session_id):
            record = replace(
                record, cut_cost=record.cut_cost + amount.cost, cut_tokens=record.cut_tokens + amount.tokens
            )
            self._store(mission, session_id, record, model)

    def _get_limit(self, mission: MissionActor, name: LimitName) -> object:
        if name == "daily_cost":
            return self.get_settings().daily_cost, self.daily_cost.get_day()
        return getattr(mission.state.spec.budget, name)

    def record_baseline(self, mission: MissionActor, session: Session) -> None:
        """Record the figures of a preexisting session as it joins, before anything is sent to it."""
        if session.id not in self.records[mission.id]:
            self._store(mission, session.id, SessionUsage().update_from(session, is_baseline=True))

    def on_commit(self, mission: MissionActor, committed: Sequence[events.Event]) -> None:
        if committed and not isinstance(committed[0], _BUDGET_EVENTS):
            return
        self._price_check.clear_cache(mission)
        if not mission.is_open:
            self.records.clear(mission.id)
            self._exhausted.pop(mission.id, None)
            self.running_time.seconds.clear(mission.id)
            self.running_time.stop_counting(mission)
            return
        if not committed and not mission.is_finalized:
            self._recompute_total(mission)
        self._update_budget(mission)
        if mission.state.final and (family := mission.families.get(mission.state.coordinator_id)):
            family.changed.notify()  # A Stop ends the wait for the last turn.

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        if mission.is_finalized or not mission.owns_session(family.root.id):
            return
        if isinstance(event, ev.UsageChanged | ev.SessionCreated | ev.ModelSelected) or (
            isinstance(event, ev.InputQueued) and event.item.origin == "subagent-call"
        ):
            member, joined_at = family.members[event.session_id], mission.get_join_time(family.root.id)
            if joined_at and not family.is_synced:
                return
            if all(
                ancestor.launched_at >= joined_at
                for ancestor in member.iter_self_and_ancestors()
                if ancestor.parent
            ):
                before = mission.usage
                self._record_member(mission, member, joined_at)
                increase = Amount(mission.usage.cost - before.cost, mission.usage.tokens - before.tokens)
                for listener in self.listeners if any(increase) and family.is_synced else ():
                    listener(mission, member.id, increase)
                if not isinstance(event, ev.InputQueued):
                    self._price_check.check_member(mission, member)
        elif event is None and family.is_synced:
            self._record_family(mission, family)
        elif not isinstance(event, _TIME_EVENTS):
            return
        if isinstance(event, ev.UsageChanged):
            self.running_time.save(mission, min_unsaved_s=SAVE_INTERVAL_S)
            self._enforce_budget(mission)
        else:
            self._update_budget(mission)

    async def finalize(self, mission: MissionActor) -> None:
        if mission.is_finalized:
            return
        await _wait_for_families(mission)
        while last_turn.get_active_ids(mission):
            await last_turn.wait_for_end(mission)
            await _wait_for_families(mission)
        for root_id, family in mission.families.items():
            if mission.owns_session(root_id):
                self._record_family(mission, family)
        self._recompute_total(mission)
        mission.usage_entries = self.list_entries(mission)

    def list_entries(self, mission: MissionActor) -> list[UsageEntry]:
        """Return the usage of a mission that is not finalized, by day and model."""
        entries = [entry for record in self.records[mission.id].values() for entry in record.entries]
        return complete_entries(entries, mission.usage, mission.state.updated_at)

    def _record_family(self, mission: MissionActor, family: Family) -> None:
        joined_at = mission.get_join_time(family.root.id)
        for member in family.root.iter_subtree(joined_at) if family.exists else ():
            self._record_member(mission, member, joined_at)

    def _record_member(self, mission: MissionActor, member: Member, joined_at: int) -> None:
        previous = self.records[mission.id].get(member.id)
        created_at = mission.get_link(member.family.root.id).index.to_local_time(member.session.created_at)
        is_older = bool(joined_at) and (member.parent is None or created_at < joined_at)
        self._store(
            mission,
            member.id,
            (previous or SessionUsage()).update_from(member, is_baseline=is_older and not previous),
        )

    def _store(self, mission: MissionActor, session_id: str, record: SessionUsage, model: str = "") -> None:
        """Store `record`, and attribute its increase to `model`, by default the session's current one."""
        previous = self.records[mission.id].get(session_id)
        if record != previous:
            old = previous.to_usage() if previous else Usage()
            negated = Usage(
                cost=-old.cost, tokens=-old.tokens, sessions=-old.sessions, cached_tokens=-old.cached_tokens
            )
            increase = record.to_usage() + negated
            mission.usage += increase
            if increase.cost or increase.tokens:
                entry = UsageEntry(
                    day=get_day(self.daily_cost.clock()),
                    model=model or _get_model_name(mission, session_id),
                    cost=increase.cost,
                    tokens=increase.tokens,
                )
                record = replace(record, entries=merge_entries([*record.entries, entry]))
            self.records.set(mission.id, session_id, record)
            if increase.cost and self.get_settings().daily_cost:
                self.daily_cost.add(increase.cost)

    def _recompute_total(self, mission: MissionActor) -> None:
        if usages := [record.to_usage() for record in self.records[mission.id].values()]:
            mission.usage = replace(sum(usages, Usage()), cost=math.fsum(usage.cost for usage in usages))

    def _update_budget(self, mission: MissionActor) -> None:
        is_working = mission.may_work or last_turn.get_active_ids(mission)
        if is_working and not self.get_exceeded_limit(mission) and not self._only_waits_for_user(mission):
            self.running_time.start_counting(mission, self._update_budget)
        else:
            if mission.state.active or is_working:
                self.running_time.save(mission)
            self.running_time.stop_counting(mission)
        self._enforce_budget(mission)

    def _enforce_budget(self, mission: MissionActor) -> None:
        if self.get_exceeded_limit(mission):
            self._halt_spending(mission, "budget", "crossed the budget")

    def _on_unpriced_model(self, mission: MissionActor, session_id: str, model: ModelRef) -> None:
        """A model that has already been reported to the user may continue if a token budget bounds it."""
        name, budget = f"{model.provider_id}/{model.id}", mission.state.spec.budget
        if name in mission.usage.unpriced_models and budget and budget.tokens:
            return
        if record := self.records[mission.id].get(session_id):
            self._store(
                mission, session_id, replace(record, unpriced_models=sorted({*record.unpriced_models, name}))
            )
            self._halt_spending(mission, "unpriced", f"used {name}, which has no price")

    def _halt_spending(self, mission: MissionActor, reason: PauseReason, cause: str) -> None:
        # This does not use `may_work`: the agents of a damaged mission get no messages, but they still spend.
        is_running = (
            mission.state.active and mission.state.run_state == "running" and not mission.unrecorded_halt
        )
        if is_running or last_turn.get_active_ids(mission):
            self.controls.halt_automatically(mission, reason, cause)

    def _only_waits_for_user(self, mission: MissionActor) -> bool:
        asking_ids = {item.session_id for item in self.pending_input.list_waiting(mission)}
        return bool(asking_ids) and not Observation(mission).get_working_ids(asking_ids)


def _get_model_name(mission: MissionActor, session_id: str) -> str:
    for family in mission.families.values():
        if (member := family.members.get(session_id)) and (
            model := member.model or member.session.execution.model
        ):
            return f"{model.provider_id}/{model.id}"
    return UNKNOWN_MODEL


async def _wait_for_families(mission: MissionActor) -> None:
    for root_id, family in list(mission.families.items()):
        with trio.move_on_after(_SYNC_TIMEOUT_S):
            await family.wait_until_synced()
        if not family.is_synced and (reason := mission.get_link(root_id).index.unavailable_reason):
            raise RuntimeCallError(reason)
