"""The conditions of one mission that become stalls if they last."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import trio

from missiond_protocol.activity import StallCause

from ...actors.mission import MissionActor
from ...common.settings import StallThresholds
from ...rules.loops import LoopDetector
from ...rules.readiness import list_running_tasks
from ...runtime import events as ev
from ..control import last_turn
from ..observation import Observation

_FAILED_TURN_GRACE_S = 1
"""Nothing follows a failed turn automatically. This only lets a turn that was already requested begin."""


class StallCandidate(NamedTuple):
    cause: StallCause
    session_id: str
    since: float
    grace_s: float
    detail: str


@dataclass(slots=True)
class TurnProgress:
    """The progress of one active session. Times are on Trio's clock."""

    last_progress_at: float
    last_tool: str = ""
    last_signature: str = ""
    loop_detector: LoopDetector = field(default_factory=LoopDetector)
    looping_since: float | None = None
    failing_since: float | None = None
    failure: str | None = None
    is_waiting: bool = False
    """Whether it waits for a user or a child. That time does not count as silence."""

    def apply(self, event: ev.SessionEvent, limits: StallThresholds) -> bool:
        """Record `event`, and return whether it can make a stall due earlier. Most events only postpone one."""
        now = trio.current_time()
        match event:
            case ev.ToolCalled():
                self.last_progress_at, self.last_signature, self.last_tool = now, event.signature, event.tool
                self.failing_since = self.failure = None
                return False
            case ev.Progressed(step="tool"):
                self.last_progress_at = now
                self.loop_detector.record_call(
                    event.tool or self.last_tool, event.signature or self.last_signature
                )
                if self.loop_detector.run_length < limits.repeated_calls:
                    self.looping_since = None
                elif self.looping_since is None:
                    self.looping_since = now
                return self.looping_since == now
            case ev.Progressed():
                self.last_progress_at, self.failing_since, self.failure = now, None, None
                return False
            case ev.ProviderRetrying():
                self.last_progress_at, self.failure = now, event.reason
                self.failing_since = now if self.failing_since is None else self.failing_since
            case ev.UsageChanged() | ev.ModelSelected():
                return False
        return True


@dataclass(slots=True)
class CandidateFinder:
    turns: dict[str, TurnProgress] = field(default_factory=dict)
    first_seen_at: dict[tuple[StallCause, str], float] = field(default_factory=dict)
    """The start time of each candidate that no event dates, by cause and session id."""

    def find(
        self, mission: MissionActor, asking_ids: set[str], limits: StallThresholds
    ) -> list[StallCandidate]:
        """`asking_ids` are the sessions that wait for a user."""
        observation = Observation(mission)
        in_turns = self._find_in_turns(observation, asking_ids, limits)
        if not mission.state.active:
            last_turn_ids = last_turn.get_active_ids(mission)
            return [candidate for candidate in in_turns if candidate.session_id in last_turn_ids]
        undated = [
            *self._find_idle_actors(observation, asking_ids, limits),
            *self._find_unreachable(observation, limits),
        ]
        self.first_seen_at = {
            (candidate.cause, candidate.session_id): candidate.since for candidate in undated
        }
        return [*undated, *in_turns]

    def _make_candidate(
        self, cause: StallCause, session_id: str, grace_s: float, detail: str
    ) -> StallCandidate:
        since = self.first_seen_at.get((cause, session_id), trio.current_time())
        return StallCandidate(cause, session_id, since, grace_s, detail)

    def _find_unreachable(
        self, observation: Observation, limits: StallThresholds
    ) -> Iterator[StallCandidate]:
        state, reason = observation.state, observation.unavailable_reason
        if reason or not observation.is_synced:
            detail = reason or "The runtime does not let this mission's sessions be read."
            yield self._make_candidate("runtime", state.coordinator_id, limits.provider_s, detail)
        elif state.pending:
            detail = "Play has not reached every session, and no work is accepted. Repeat it, or pause."
            yield self._make_candidate("undelivered", state.pending[0], limits.idle_s, detail)
        elif unsent := [task for task in list_running_tasks(state) if task.status == "dispatching"]:
            detail = (
                f"The runtime does not accept the assignment of task {unsent[0].key}. missiond keeps trying."
            )
            yield self._make_candidate("undelivered", unsent[0].actor_session_id or "", limits.idle_s, detail)
        elif state.unnotified_reports:
            problem = (
                "no longer exists"
                if observation.families[state.coordinator_id].missing
                else "cannot be reached"
            )
            detail = f"A report waits for the coordinator, which {problem}."
            yield self._make_candidate("undelivered", state.coordinator_id, limits.idle_s, detail)

    def _find_idle_actors(
        self, observation: Observation, asking_ids: set[str], limits: StallThresholds
    ) -> Iterator[StallCandidate]:
        """Find actors that owe a report while no member of their family is active or waits for a user."""
        busy_ids = observation.active_ids | asking_ids
        for root_id, family in observation.families.items() if observation.state.accepts_work else ():
            if not family.is_synced or not busy_ids.isdisjoint(observation.members[root_id]):
                continue
            if not observation.owes_report(root_id, awaits_user=bool(asking_ids)):
                continue
            actor, state = observation.state.actors[root_id], observation.get_actor_state(root_id)
            # Inputs that are parked in an idle family wake nothing, so a lasting `queued` state is idle too.
            if state in ("idle-without-report", "queued", "missing"):
                detail = f"{actor.title} {'no longer exists' if family.missing else 'is idle'} and has not reported."
                grace_s = limits.idle_s
                if family.root.outcome == "failed" and family.root.reason:
                    detail += f" Its last turn failed: {family.root.reason}"
                    # A schedule run reports such a failure as its result.
                    if state == "idle-without-report" and not observation.state.is_schedule_run:
                        grace_s = min(grace_s, _FAILED_TURN_GRACE_S)
                yield self._make_candidate("idle", root_id, grace_s, detail)
            elif state in ("background", "unknown"):
                has_moved = family.root.session.directory != actor.location
                reason = "It has moved to another directory." if has_moved else "Only a shell still runs."
                detail = f"{actor.title} takes no turn and has not reported. {reason}"
                yield self._make_candidate("silent", root_id, limits.silent_s, detail)

    def _find_in_turns(
        self, observation: Observation, asking_ids: set[str], limits: StallThresholds
    ) -> Iterator[StallCandidate]:
        now, working_ids = trio.current_time(), observation.get_working_ids(asking_ids)
        active = [member for member in observation.iter_members() if member.id in observation.active_ids]
        self.turns = {member.id: self.turns.get(member.id) or TurnProgress(now) for member in active}
        for member in active:
            turn, name = self.turns[member.id], member.session.title or member.id
            if member.id not in working_ids:
                turn.is_waiting = True
                continue
            if turn.is_waiting:
                turn.is_waiting, turn.last_progress_at = False, now
            if turn.looping_since is not None:
                detail = f"{name} keeps repeating {turn.loop_detector.describe_cycle()}."
                yield StallCandidate("loop", member.id, turn.looping_since, 0, detail)
            if turn.failing_since is not None:
                detail = f"The provider keeps failing for {name}: {turn.failure}"
                yield StallCandidate("provider", member.id, turn.failing_since, limits.provider_s, detail)
            detail = f"{name} is in a turn and shows no progress."
            yield StallCandidate("silent", member.id, turn.last_progress_at, limits.silent_s, detail)
