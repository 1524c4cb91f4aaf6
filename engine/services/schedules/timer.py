"""A schedule's timer: wakes, performs every step that is due, and sleeps again.

Each wakeup starts from the stored state, so the first one after a restart needs no special handling.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio

from missiond_protocol.api.schedules import PassageResult, ScheduleError
from missiond_protocol.errors import Forbidden, InvalidInput, MissionError, NotFound

from ...actors.mission import MissionActor
from ...actors.schedule import SCHEDULES, ScheduleActor
from ...common.errors import EXPECTED_ERRORS
from ...common.feed import Feed
from ...common.settings import Settings
from ...common.supervision import ChildSpec
from ...journal.store import StoreFailure
from ...rules import schedules, triggers
from ...rules.schedules import ArchiveRun, CloseRun, OpenDueRun, PendingRun, RecordError, RunOutcome
from ..control.playing import was_started
from ..missions import MissionRegistry
from ..notifications.notifier import Notifier
from ..supervision.auto_recovery import is_recovering
from ..supervision.pending_input import PendingInput
from .commands import RunCommands
from .refs import read_ref_commits
from .run_completion import RunCompletion, get_verdict_without_report, has_leftover_work

_MAX_SLEEP_S = 3_600
"""Trio's clock stops while the machine is suspended, so the wall clock is read again at this interval."""
_INITIAL_BACKOFF_S = 30
_FAILURES_BEFORE_ANNOUNCEMENT = 3
_MIN_IDLE_S = 3
"""A background result can wake a session shortly after its family has become idle."""
_LEFTOVER_GRACE_S = 600
_LANDING_POLL_INTERVAL_S = 1
_OUTCOME_TEXT = {
    "failed": "failed",
    "stopped": "was stopped",
    "ended-without-report": "ended without a final report",
}

_TIMER = ChildSpec("schedule timer")
_ANSWER_WATCH = ChildSpec("watch for answers")


@dataclass(eq=False)
class Timer:
    missions: MissionRegistry
    commands: RunCommands
    completion: RunCompletion
    pending_input: PendingInput
    notifier: Notifier
    feed: Feed
    clock: Callable[[], int]
    get_settings: Callable[[], Settings]
    schedule: ScheduleActor

    def __post_init__(self) -> None:
        self.error = self.schedule.stored.last_error if self.schedule.stored else None
        """The last error, also if the journal could not store it."""
        self._wakeup = trio.Event()
        self._next_pass_done = trio.Event()
        self._last_activity_at = trio.current_time()
        self._mission_version = ("", 0, False)
        self._next_due: tuple[int, int | None] = (0, None)
        """The schedule's revision, and the due time that was computed for it."""
        self._next_poll_at = 0.0
        self._failure_count = 0
        self._crash_count = 0
        self._overdue_run_id = ""

    def wake(self) -> None:
        self._wakeup.set()
        if self._has_work:
            self.schedule.supervisor.start(_TIMER, self._run, self.schedule.id, rerun=True)

    def notify_activity(self, *, may_complete: bool) -> None:
        self._last_activity_at = trio.current_time()
        if may_complete:
            self.wake()

    def on_mission_changed(self, mission: MissionActor) -> None:
        """Ignore a reload that changed nothing: the timer's own failure may have caused it."""
        previous, self._mission_version = (
            self._mission_version,
            (mission.id, mission.state.revision, mission.state.active),
        )
        if previous != self._mission_version:
            self.notify_activity(may_complete=True)
        if previous[2] != mission.state.active:
            self.schedule.publish_change()

    async def run_pass(self) -> None:
        """Wake the timer, and wait for a pass that starts after this call."""
        if self._has_work:
            self.wake()
            await self._next_pass_done.wait()

    @property
    def _has_work(self) -> bool:
        stored = self.schedule.stored
        return stored is not None and stored.has_work and not self.schedule.is_interrupted

    async def _run(self) -> None:
        try:
            while self._has_work:
                self._wakeup, pass_done, self._next_pass_done = (
                    trio.Event(),
                    self._next_pass_done,
                    trio.Event(),
                )
                try:
                    sleep_s = await self._run_due_steps()
                finally:
                    pass_done.set()
                self._crash_count = 0
                with trio.move_on_after(min(sleep_s, _MAX_SLEEP_S) if self._has_work else 0):
                    await self._wakeup.wait()
        except Exception:
            self._record_crash()
            raise
        finally:
            self._next_pass_done.set()
            self._next_pass_done = trio.Event()

    async def _run_due_steps(self) -> float:
        """Return the seconds to sleep."""
        try:
            while (sleep_s := await self._run_step()) is None:
                pass
            if self.error:
                self.error = None
                await self.schedule.ask(RecordError(None))
        except EXPECTED_ERRORS as error:
            return await self._record_failure(error)
        self._failure_count = 0
        return sleep_s

    async def _run_step(self) -> float | None:
        """Return the seconds to sleep, or None if another step may be due immediately."""
        schedule = self.schedule
        await schedule.load()
        if schedule.stored is None:
            return math.inf
        if pending := schedule.stored.pending:
            self._next_poll_at = 0
            mission = await self.missions.get(pending.passage.mission_id)
            sleep_s = await self._advance_run(mission)
            return sleep_s and min(sleep_s, self._announce_if_overdue(mission, pending.passage.id))
        if self._waits_for_landing():
            return _LANDING_POLL_INTERVAL_S  # The next run must start from the landed commit.
        now, (revision, due_at) = self.clock(), self._next_due
        if revision != schedule.stored.revision or due_at is None or now >= due_at:
            if OpenDueRun().decide(schedule.stored, now).pending:
                await schedule.ask(OpenDueRun())
                return None
            due_at = schedules.get_next_due_time(schedule.stored, now)
            self._next_due = schedule.stored.revision, due_at
        sleep_s = await self._check_triggers()
        return sleep_s and min(sleep_s, math.inf if due_at is None else (due_at - now) / 1_000)

    def _waits_for_landing(self) -> bool:
        """Return whether the previous run, or a mission whose end is a queued event, has yet to land."""
        stored = self.schedule.current
        return any(
            mission.get_snapshot(outline=True).awaits_landing
            for mission in self.missions.open.values()
            if any(run.mission_id == mission.id for run in stored.history[:1])
            or any(event.source == "mission" and mission.id in event.text for event in stored.events)
        )

    async def _check_triggers(self) -> float | None:
        """Poll the watched refs, and open a run if the queued events are due. Return as `_run_step` does."""
        stored, poll_in_s = self.schedule.current, math.inf
        if stored.state == "running" and stored.spec.triggers and stored.spec.triggers.refs:
            if trio.current_time() >= self._next_poll_at or not stored.ref_commits:
                commits = await read_ref_commits(
                    stored.spec, inline=not self.schedule.journal.unscoped.store.blocking
                )
                await self.schedule.ask(triggers.RecordRefs(commits))
                self._next_poll_at = trio.current_time() + triggers.REF_POLL_INTERVAL_S
            poll_in_s = max(self._next_poll_at - trio.current_time(), 0.001)
        if (remaining_ms := triggers.get_run_time(self.schedule.current) - self.clock()) > 0:
            return min(poll_in_s, remaining_ms / 1_000)
        await self.schedule.ask(triggers.OpenTriggeredRun(await self._list_run_intervals()))
        if (stored := self.schedule.current).state == "paused" and stored.last_error:
            self._announce_failure(stored.last_error.message)
        return None

    async def _list_run_intervals(self) -> list[tuple[int, float]]:
        others = [stored for _, stored in await self.schedule.journal.scan(SCHEDULES)]
        intervals: list[tuple[int, float]] = []
        for run in triggers.list_possible_causes(self.schedule.current, others):
            mission = await self.missions.get(run.mission_id)
            if isinstance(run, PassageResult) and not mission.is_open:
                landed_at = mission.state.updated_at if mission.state.landing else 0
                intervals.append((run.due_at, max(run.settled_at, landed_at)))
            else:
                intervals.append((run.due_at, math.inf))
        return intervals

    def _announce_if_overdue(self, mission: MissionActor, run_id: str) -> float:
        """Announce once that a run delays the next one. Return the seconds until this must be checked again."""
        if run_id == self._overdue_run_id or not mission.state.revision:
            return math.inf
        if (due_at := schedules.get_held_due_time(self.schedule.current)) is None:
            return math.inf
        if (remaining_ms := due_at - self.clock()) > 0:
            return remaining_ms / 1_000
        self._overdue_run_id = run_id
        text = "is a scheduled run that has not ended, and the next run is now due."
        self.notifier.announce(mission, "stalled", f"held {run_id}", text)
        return math.inf

    async def _advance_run(self, mission: MissionActor) -> float | None:
        pending = self.schedule.current.pending
        assert pending
        order = pending.order
        if order is None:
            return await self._complete_run(mission, pending)
        if mission.state.revision:
            await self.commands.apply_order(self.schedule, mission, order)
        elif order.action == "pause":
            return math.inf
        elif order.action == "stop":
            await self._archive_run(mission, _make_not_started("The schedule was stopped first."))
        else:
            try:
                await self.commands.create_mission(self.schedule, mission)
            except (InvalidInput, Forbidden, NotFound) as error:
                await self._archive_run(mission, _make_not_started(error.message))
        return None

    async def _complete_run(self, mission: MissionActor, pending: PendingRun) -> float | None:
        if not self.completion.is_idle_in_index(mission):
            return await self._wait_for_idle(mission)
        if mission.state.active:
            if is_recovering(mission):
                return _MIN_IDLE_S
            if (remaining_s := self._last_activity_at + _MIN_IDLE_S - trio.current_time()) > 0:
                return remaining_s
        if mission.is_open and not await self.completion.verify_idle(mission):
            # The event stream lags or has lost an event. Its next event ends this sleep.
            return _INITIAL_BACKOFF_S
        if mission.state.active:
            # An archived run is terminal, so its mission is stopped first.
            await self.schedule.ask(CloseRun(get_verdict_without_report(mission)))
        elif final := mission.state.final:
            await self._archive_run(mission, RunOutcome(outcome=final.outcome))
        elif mission.state.started or await was_started(mission):
            await self._archive_run(mission, pending.verdict or RunOutcome(outcome="stopped"))
        else:
            await self._archive_run(mission, _make_not_started("It was stopped first."))
        return None

    async def _wait_for_idle(self, mission: MissionActor) -> float | None:
        state = mission.state
        if self.pending_input.has_forms(mission):
            mission.supervisor.start(_ANSWER_WATCH, partial(self._wait_for_answers, mission))
        if state.final and state.exists and state.run_state != "stopped":
            if (remaining_s := _LEFTOVER_GRACE_S - (self.clock() - state.final.at) / 1_000) > 0:
                return remaining_s
            if has_leftover_work(mission, state.final.at):
                await self.schedule.ask(CloseRun(None))
                return None
        return math.inf

    async def _wait_for_answers(self, mission: MissionActor) -> None:
        """Dismissing a stored question produces no runtime event, only a signal on the feed."""
        with self.feed.subscribe(mission.id) as signals:
            while self.pending_input.has_forms(mission):
                await anext(signals)
        self.notify_activity(may_complete=True)

    async def _archive_run(self, mission: MissionActor, verdict: RunOutcome) -> None:
        # A final report has its own announcement. This one comes first, so a crash can repeat it but not lose it.
        if not mission.state.final:
            result = "could not start" if verdict.reason == "not-started" else _OUTCOME_TEXT[verdict.outcome]
            result = f"{result}. {verdict.detail or ''}".strip()
            if mission.state.revision:
                self.notifier.announce(mission, "finished", mission.id, f"was a scheduled run, and {result}")
            else:
                text = f"had a scheduled run of “{self.schedule.current.title}” that {result}"
                self.notifier.announce(None, "finished", mission.id, text)
        await self.schedule.ask(ArchiveRun(verdict))

    async def _record_failure(self, error: Exception) -> float:
        """Return the backoff delay in seconds."""
        self._failure_count += 1
        self.error = ScheduleError(code=_get_error_code(error), at=self.clock(), message=str(error))
        if self._failure_count == _FAILURES_BEFORE_ANNOUNCEMENT:
            self._announce_failure(f"It keeps failing, and missiond keeps trying. {error}")
        with suppress(*EXPECTED_ERRORS):
            await self.schedule.ask(RecordError(self.error))
        return float(min(_INITIAL_BACKOFF_S << min(self._failure_count - 1, 10), _MAX_SLEEP_S))

    def _record_crash(self) -> None:
        self._crash_count += 1
        if self._crash_count >= self.get_settings().restart.restarts:
            self._crash_count, self.schedule.is_interrupted = 0, True
            self.schedule.publish_change()
            self._announce_failure("It keeps crashing, and is interrupted until you resume it. See the log.")

    def _announce_failure(self, problem: str) -> None:
        if stored := self.schedule.stored:
            text = f"has a failing schedule, “{stored.title}”. {problem}"
            self.notifier.announce(None, "failing", f"{stored.id} {stored.revision}", text)


def _make_not_started(detail: str) -> RunOutcome:
    return RunOutcome(outcome="failed", reason="not-started", detail=detail)


def _get_error_code(error: Exception) -> str:
    if isinstance(error, MissionError):
        return error.code or "internal"
    return "journal-unavailable" if isinstance(error, StoreFailure) else "runtime-unavailable"
