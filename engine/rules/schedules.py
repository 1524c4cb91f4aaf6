"""The stored form of a schedule, and the commands that change it. Each returns the new document."""

from typing import Literal, get_args

from msgspec.structs import asdict, replace

from missiond_protocol import ids
from missiond_protocol.api.schedules import (
    Passage,
    PassageOutcome,
    PassageResult,
    ScheduleAction,
    ScheduleError,
    ScheduleSpec,
    ScheduleState,
    Trigger,
)
from missiond_protocol.base import Record
from missiond_protocol.errors import Conflict
from missiond_protocol.mission import derive_label

from ..common.message import Message
from . import schedule_clock
from .schedule_watch import Cursor

MAX_SCHEDULES = 64
MAX_HISTORY_LENGTH = 30

RunAction = Literal["start", "resume", "pause", "stop"]


class RunControl(Record):
    """A control that has yet to be applied to a run's mission. A newer one replaces it."""

    action: RunAction
    revision: int

    @property
    def request_id(self) -> str:
        return f"schedule:{self.revision}"


class RunOutcome(Record):
    outcome: PassageOutcome
    reason: str | None = None
    detail: str | None = None


class TriggerEvent(Record):
    source: str
    text: str
    received_at: int
    number: int
    """Its position among the events since the last run, including those that were dropped."""


class PendingRun(Record):
    passage: Passage
    order: RunControl | None
    cursors: dict[str, Cursor] = {}
    """The position in each watched conversation up to which the start message has read."""
    verdict: RunOutcome | None = None
    """Set if the run is being stopped because it became idle without a final report."""
    events: list[TriggerEvent] = []


class StoredSchedule(Record):
    id: str
    project_id: str
    fingerprint: str
    spec: ScheduleSpec
    """With every default resolved."""
    created_at: int
    revision: int = 0
    state: Literal["paused", "running", "stopped"] = "paused"
    last_due: int | None = None
    last_error: ScheduleError | None = None
    pending: PendingRun | None = None
    history: list[PassageResult] = []
    """Newest first."""
    cursors: dict[str, Cursor] = {}
    events: list[TriggerEvent] = []
    """Queued for the next run."""
    ref_commits: dict[str, str] = {}
    self_triggered_count: int = 0
    """The number of consecutive runs that were started by a ref that moved during the previous run."""
    webhook_secret: str | None = None

    @property
    def title(self) -> str:
        return self.spec.title or derive_label(self.spec.instructions)

    @property
    def has_work(self) -> bool:
        return self.state == "running" or self.pending is not None

    @property
    def is_over(self) -> bool:
        return self.state == "stopped" and self.pending is None


class ScheduleCommand(Message[None]):
    """A change to a schedule. `decide` returns the new document, or `schedule` for no change."""

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        raise NotImplementedError


def list_allowed_actions(state: ScheduleState, *, pending: bool) -> list[ScheduleAction]:
    allowed: dict[ScheduleAction, bool] = {
        "play": state == "paused" and not pending,
        "resume": state == "interrupted" or (state == "paused" and pending),
        "pause": state != "stopped",
        "stop": state != "stopped",
        "run-now": state != "stopped" and not pending,
        "check": state in ("paused", "stopped") and pending,
    }
    return [action for action in get_args(ScheduleAction) if allowed[action]]


def apply_control(
    schedule: StoredSchedule,
    now: int,
    action: ScheduleAction,
    request_id: str,
    shown_as: ScheduleState,
    *,
    skip_missed: bool = False,
) -> StoredSchedule:
    allowed = list_allowed_actions(shown_as, pending=schedule.pending is not None)
    if action not in allowed:
        situation = f"{shown_as}, with {'a' if schedule.pending else 'no'} run pending"
        message = f"The schedule is {situation}, so it takes no {action}. It takes: {', '.join(allowed) or 'nothing'}."
        raise Conflict("control-conflict", message)
    match action:
        case "play":
            last_due = max(now, schedule.last_due or 0) if skip_missed else schedule.last_due
            return replace(schedule, state="running", last_due=last_due, last_error=None)
        case "resume":
            return _queue_run_control(replace(schedule, state="running"), "resume")
        case "pause":
            return _queue_run_control(replace(schedule, state="paused", events=[], ref_commits={}), "pause")
        case "stop":
            return _queue_run_control(replace(schedule, state="stopped", events=[]), "stop")
        case "run-now":
            return open_run(schedule, "manual", now, request_id)
    return schedule


class OpenDueRun(ScheduleCommand):
    """Open a run for the latest due time only, so that several missed times result in one run."""

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        due_at = find_missed_due_time(schedule, now) if schedule.state == "running" else None
        return schedule if due_at is None else open_run(schedule, "due", due_at, str(due_at))


def find_missed_due_time(schedule: StoredSchedule, now: int) -> int | None:
    """Return the latest due time that has had no run, unless a run is pending."""
    due_at = None if schedule.pending else schedule_clock.find_latest_due_time(schedule.spec.clock, now)
    return (
        due_at if due_at is not None and schedule.created_at <= due_at > (schedule.last_due or -1) else None
    )


class ReplaceSpec(ScheduleCommand):
    spec: ScheduleSpec
    initial_cursors: dict[str, Cursor]
    new_secret: str | None
    """Used if the HTTP trigger is enabled and has no secret yet."""

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        if schedule.state == "stopped":
            raise Conflict("control-conflict", "A stopped schedule cannot be edited. Create a new one.")
        previous, cursors = schedule.spec, {}
        for session_id in self.spec.watched_conversation_ids:
            source = (
                schedule.cursors if session_id in previous.watched_conversation_ids else self.initial_cursors
            )
            if session_id in source:
                cursors[session_id] = source[session_id]
        return replace(
            schedule,
            spec=self.spec,
            cursors=cursors,
            # The past due times of a new clock were not missed.
            last_due=schedule.last_due
            if self.spec.clock == previous.clock
            else max(now, schedule.last_due or 0),
            events=schedule.events if self.spec.triggers else [],
            webhook_secret=self.new_secret and (schedule.webhook_secret or self.new_secret),
        )


def get_next_due_time(schedule: StoredSchedule, now: int) -> int | None:
    """Return the next due time. A time that has already run is not due again after the clock is set back."""
    if schedule.state != "running":
        return None
    pending = schedule.pending and schedule.pending.passage
    pending_due_at = pending.due_at if pending and pending.trigger == "due" else 0
    after = max(now, schedule.created_at - 1, schedule.last_due or 0, pending_due_at)
    return schedule_clock.find_next_due_time(schedule.spec.clock, after)


def get_held_due_time(schedule: StoredSchedule) -> int | None:
    """Return the first due time that the pending run delays. It may be in the future."""
    return get_next_due_time(schedule, schedule.pending.passage.due_at) if schedule.pending else None


class RecordCursors(ScheduleCommand):
    cursors: dict[str, Cursor]

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        assert schedule.pending
        return replace(schedule, pending=replace(schedule.pending, cursors=self.cursors))


class RecordControlApplied(ScheduleCommand):
    order: RunControl

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        if not schedule.pending or schedule.pending.order != self.order:
            return schedule
        return replace(schedule, pending=replace(schedule.pending, order=None))


class RecordError(ScheduleCommand):
    error: ScheduleError | None

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        return replace(schedule, last_error=self.error)


class CloseRun(ScheduleCommand):
    """Queue a Stop for the run's mission, unless a user's control is already queued."""

    verdict: RunOutcome | None

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        if not schedule.pending or schedule.pending.order:
            return schedule
        return _queue_run_control(
            replace(schedule, pending=replace(schedule.pending, verdict=self.verdict)), "stop"
        )


class ArchiveRun(ScheduleCommand):
    verdict: RunOutcome

    def decide(self, schedule: StoredSchedule, now: int) -> StoredSchedule:
        assert schedule.pending
        passage = schedule.pending.passage
        result = PassageResult(**asdict(passage), **asdict(self.verdict), settled_at=now)
        return replace(
            schedule,
            pending=None,
            history=[result, *schedule.history][:MAX_HISTORY_LENGTH],
            last_due=max(passage.due_at, schedule.last_due or 0)
            if passage.trigger == "due"
            else schedule.last_due,
            cursors=schedule.cursors
            | (schedule.pending.cursors if self.verdict.outcome == "completed" else {}),
        )


def open_run(schedule: StoredSchedule, trigger: Trigger, due_at: int, cause: str) -> StoredSchedule:
    passage_id = ids.derive_run_id(schedule.id, trigger, cause)
    mission_id = ids.derive_mission_id(schedule.project_id, "passage", passage_id)
    passage = Passage(
        id=passage_id,
        mission_id=mission_id,
        coordinator_session_id=ids.derive_coordinator_id(mission_id),
        trigger=trigger,
        due_at=due_at,
    )
    run = PendingRun(passage=passage, order=None, events=schedule.events)
    return _queue_run_control(replace(schedule, pending=run, events=[]), "start")


def _queue_run_control(schedule: StoredSchedule, action: RunAction) -> StoredSchedule:
    pending = schedule.pending
    if pending is None or (pending.order and pending.order.action == "stop"):
        return schedule
    return replace(
        schedule, pending=replace(pending, order=RunControl(action=action, revision=schedule.revision + 1))
    )
