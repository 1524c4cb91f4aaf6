"""Builds the observed activity of a mission, as users and models see it."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import trio

from missiond_protocol.activity import Activity, ActorActivity, Conversation, SessionActivity, TaskActivity
from missiond_protocol.mission import Usage

from ..actors.mission import MissionActor
from ..actors.root import RootActor
from ..common.supervision import ChildSpec
from ..runtime.index.session_tree import Family, Member
from ..services.missions import publish_activity
from ..services.observation import Observation
from ..services.supervision.usage_tracker import SessionUsage
from ..supervisors.project import Project

_VIEW_TTL_S = 120
"""How long an archived mission's families stay followed after a read, since another usually follows."""
_SYNC_TIMEOUT_S = 0.5
_NO_USAGE = SessionUsage()

_VIEW = ChildSpec("view of an archived mission")


async def observe(
    project: Project, mission: MissionActor, *, timeout_s: float = _SYNC_TIMEOUT_S
) -> Observation:
    """Follow the mission's families, and wait at most `timeout_s` for them to be synced."""

    def on_event(family: Family, event: object) -> None:
        publish_activity(project.context.feed, mission)

    with ExitStack() as stack:
        families = {
            root_id: stack.enter_context(
                mission.get_link(root_id).index.follow_temporarily(
                    root_id, actor.location, on_event, read=True
                )
            )
            for root_id, actor in mission.state.actors.items()
        }
        if not mission.is_open and not mission.supervisor.find(_VIEW):
            mission.supervisor.start(_VIEW, partial(trio.sleep, _VIEW_TTL_S), on_exit=stack.pop_all().close)
        with trio.move_on_after(timeout_s):
            for root_id, family in families.items():
                if not mission.get_link(root_id).index.unavailable_reason:
                    await family.wait_until_synced()
        return Observation(mission, families)


def build_activity(project: Project, observation: Observation) -> Activity:
    mission = observation.mission
    waiting = project.pending_input.list_waiting(mission)
    asking_ids = {item.session_id for item in waiting}
    retry_reasons, task_keys = project.stalls.get_retry_reasons(mission), observation.get_task_keys()
    sessions = [
        _describe_session(
            member,
            task_keys.get(member.id),
            member.id in observation.active_ids,
            member.id in asking_ids,
            retry_reasons,
            project.usage.records[mission.id].get(member.id) or _NO_USAGE,
        )
        for member in observation.iter_members()
        if member.parent or not member.family.missing
    ]
    sessions_by_task: dict[str | None, list[SessionActivity]] = {}
    for session in sessions:
        sessions_by_task.setdefault(session.task_key, []).append(session)
    checking_keys = {check.task_key for check in project.check_runner.list_running(mission)}
    return Activity(
        mission_id=mission.id,
        actors=[
            ActorActivity(
                session_id=root_id, state=observation.get_actor_state(root_id, awaits_user=bool(waiting))
            )
            for root_id in observation.families
        ],
        sessions=sessions,
        tasks={
            key: _describe_task(observation, members, sessions_by_task.get(key, []), key in checking_keys)
            for key, members in observation.get_conversations().items()
        },
        stalls=project.stalls.list_stalls(mission),
        needs_you=len(waiting),
        checks=project.check_runner.list_running(mission),
        update=project.update_requests.get_latest(mission),
        exceeded_limit=project.usage.get_exceeded_limit(mission)
        if mission.state.run_state == "paused"
        else None,
        unavailable_reason=observation.unavailable_reason,
        failing=_describe_failure(project, mission),
    )


def describe_conversations(observation: Observation, members: list[Member]) -> list[Conversation]:
    return [
        Conversation(session_id=member.id, active=member.id in observation.active_ids) for member in members
    ]


def _describe_failure(project: Project, mission: MissionActor) -> str | None:
    root_names = (
        f"{RootActor.spec.name} {root_id}"
        for root_id in mission.state.actors
        if project.supervisor.get_failure(RootActor.spec, root_id)
    )
    name = next(iter(mission.supervisor.failing), None) or next(root_names, None)
    return name and f"The {name} keeps crashing."


def _describe_session(
    member: Member,
    task_key: str | None,
    is_active: bool,
    is_waiting: bool,
    retry_reasons: Mapping[str, str],
    stored: SessionUsage,
) -> SessionActivity:
    has_failed = member.outcome == "failed" and not is_active
    return SessionActivity(
        session_id=member.id,
        parent_id=member.parent.id if member.parent else None,
        title=member.session.title,
        execution=member.session.execution,
        active=is_active,
        waiting=is_waiting,
        suspended=member.id in member.family.suspended_ids,
        task_key=task_key,
        # The index has no figures until the runtime has been read.
        cost=max(member.cost, stored.cost),
        tokens=max(member.tokens + member.cached_tokens, stored.tokens + stored.cached_tokens),
        cached_tokens=max(member.cached_tokens, stored.cached_tokens),
        failure=(member.reason or "Its last turn failed.") if has_failed else retry_reasons.get(member.id),
        created_at=member.session.created_at,
    )


def _describe_task(
    observation: Observation, members: list[Member], sessions: list[SessionActivity], is_checking: bool
) -> TaskActivity:
    is_active = any(session.active for session in sessions)
    return TaskActivity(
        sessions=describe_conversations(observation, members),
        complete=all(member.family.is_synced for member in members),
        active=is_active,
        paused=observation.state.run_state == "paused" and not is_active,
        waiting=any(session.waiting for session in sessions),
        checking=is_checking,
        answered=max(members, key=lambda member: member.launched_at).outcome == "succeeded" and not is_active,
        usage=Usage(
            cost=sum(session.cost for session in sessions),
            tokens=sum(session.tokens for session in sessions),
            cached_tokens=sum(session.cached_tokens for session in sessions),
            sessions=len(sessions),
        ),
        failure=next((session.failure for session in reversed(sessions) if session.failure), None),
    )
