"""Detects that a schedule's run has become idle, and determines its result."""

from dataclasses import dataclass

from ...actors.mission import MissionActor
from ...common.concurrency import for_each
from ...rules.lifecycle import awaits_report
from ...rules.readiness import has_pending_dispatch, list_running_tasks, select_tasks_to_start
from ...rules.schedules import RunOutcome
from ..observation import Observation
from ..supervision.auto_recovery import AutoRecovery
from ..supervision.pending_input import PendingInput

_MAX_DETAIL_LENGTH = 1_000


@dataclass
class RunCompletion:
    pending_input: PendingInput
    auto_recovery: AutoRecovery

    def is_idle_in_index(self, mission: MissionActor) -> bool:
        """While this is False, a commit or a runtime event will follow when it changes."""
        if not mission.is_open:
            return True
        observation = Observation(mission)
        if (
            mission.state.pending
            or not observation.is_synced
            or observation.active_ids
            or _has_shells(observation)
        ):
            return False
        if any(map(observation.list_questions, observation.families)):
            return False
        # The families of an ended mission are held, so their queued inputs wake nothing.
        return not mission.state.active or not self._may_continue(observation)

    async def verify_idle(self, mission: MissionActor) -> bool:
        """Confirm `is_idle_in_index` with direct reads, because the event stream can lag."""
        queued = []

        async def read_inbox(root_id: str) -> None:
            queued.extend(
                await mission.get_link(root_id).discovery.read_inbox(mission.families[root_id].root)
            )

        # In this order, an input that is delivered between the two reads is seen as an active turn.
        if mission.state.active:
            await for_each(mission.families, read_inbox)
        active_ids: set[str] = set()
        for link in dict.fromkeys(map(mission.get_link, mission.state.actors)):
            active_ids |= await link.read_active_sessions()
        member_ids = (member.id for member in Observation(mission).iter_members())
        return not queued and active_ids.isdisjoint(member_ids) and self.is_idle_in_index(mission)

    def _may_continue(self, observation: Observation) -> bool:
        mission, state = observation.mission, observation.state
        return bool(
            not mission.may_work
            or _awaits_dispatch(observation)
            or (state.unnotified_reports and not observation.families[state.coordinator_id].missing)
            or any(member.inbox for member in observation.iter_members())
            or self.pending_input.has_forms(mission)
            or any(
                self.auto_recovery.may_nudge(mission, root_id)
                and observation.get_actor_state(root_id) == "idle-without-report"
                for root_id in observation.families
            )
        )


def _awaits_dispatch(observation: Observation) -> bool:
    """Return whether missiond has a step to take in `auto` mode, such as reading an answer or merging."""
    state = observation.state

    def may_have_answered(root_id: str | None) -> bool:
        return observation.families[root_id or ""].root.outcome not in ("failed", "interrupted")

    if state.final_request:
        return may_have_answered(state.coordinator_id)
    if (running := list_running_tasks(state)) and not select_tasks_to_start(state):
        return any(not awaits_report(task) or may_have_answered(task.actor_session_id) for task in running)
    return has_pending_dispatch(state)


def has_leftover_work(mission: MissionActor, finished_at: int) -> bool:
    """Return whether a shell or the last turn still runs. A turn that a user has taken over does not count."""
    family = mission.families[mission.state.coordinator_id]
    is_active = family.is_synced and not mission.get_link(family.root.id).index.active.isdisjoint(
        family.members
    )
    return _has_shells(Observation(mission)) or (
        is_active and not family.root.get_first_user_input_time(finished_at)
    )


def get_verdict_without_report(mission: MissionActor) -> RunOutcome:
    """Return the result of an active mission that has become idle."""
    family = mission.families[mission.state.coordinator_id]
    coordinator = family.root
    if family.missing:
        return RunOutcome(
            outcome="ended-without-report", detail="Its coordinator's session no longer exists."
        )
    if coordinator.outcome == "failed":
        return RunOutcome(
            outcome="failed", detail=coordinator.reason and coordinator.reason[:_MAX_DETAIL_LENGTH]
        )
    return RunOutcome(
        outcome="ended-without-report", reason=None if coordinator.outcome == "succeeded" else "interrupted"
    )


def _has_shells(observation: Observation) -> bool:
    return any(
        shell.session_id for root_id in observation.families for shell in observation.list_shells(root_id)
    )
