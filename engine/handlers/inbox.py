"""Collects everything in a project that waits for a user."""

from collections.abc import Iterator

from missiond_protocol.api.people import GetInbox, Inbox, InboxEntry, InboxKind

from ..actors.mission import MissionActor
from ..supervisors.project import Project


async def get_inbox(project: Project, request: GetInbox) -> Inbox:
    await project.reviews.remove_merged()
    return Inbox(entries=list_entries(project))


def list_entries(project: Project) -> list[InboxEntry]:
    entries: list[InboxEntry] = []
    for mission in project.missions.open.values():
        entries += (
            InboxEntry(kind="question", mission_id=mission.id, label=mission.state.label, item=item)
            for item in project.pending_input.list_waiting(mission)
        )
        entries += (
            InboxEntry(kind=kind, mission_id=mission.id, label=mission.state.label, detail=detail)
            for kind, detail in _find_problems(project, mission)
        )
    return entries + [
        InboxEntry(
            kind="review", mission_id=review.mission_id, label=review.label, detail=review.landing_error
        )
        for review in project.reviews.list_pending()
    ]


def _find_problems(project: Project, mission: MissionActor) -> Iterator[tuple[InboxKind, str | None]]:
    state = mission.state
    if not state.active:
        return
    if state.run_state == "paused" and state.pause_reason:
        is_raised = state.pause_reason == "budget" and not project.usage.get_exceeded_limit(mission)
        yield state.pause_reason, "It has been raised, so Play works." if is_raised else state.pause_detail
    elif state.damaged or mission.supervisor.failing:
        yield "failing", None
    elif state.running and state.awaits_approval:
        yield "approval", None
    elif state.running and (stalls := project.stalls.list_stalls(mission)):
        yield "stall", stalls[0].detail
