"""Creating an actor's session, and verifying that it is the one that the mission recorded."""

from functools import partial

from missiond_protocol import ids
from missiond_protocol.errors import Conflict, Forbidden, NotFound
from missiond_protocol.selection import Execution

from ...actors.mission import MissionActor
from ...rules import selection
from ...rules.delegation import EndExecution
from ...runtime.link import RuntimeLink
from ...runtime.locations import Locations
from ...runtime.timeout import call_with_timeout
from ...runtime.values import Marker, Session


def derive_owner(journal_id: str, session_id: str) -> str:
    """Return the value of `Marker.owner`, which identifies the sessions that one journal created."""
    return ids.compute_fingerprint([journal_id, session_id])


def make_marker(mission: MissionActor, root_id: str) -> Marker:
    return Marker(
        mission_id=mission.id,
        kind="coordinator" if root_id == mission.state.coordinator_id else "actor",
        project_id=mission.project_id,
        owner=derive_owner(mission.journal_id, root_id),
    )


def is_created_for(mission: MissionActor, session: Session) -> bool:
    """`owner` is not compared, because sessions created by version 0.1.0 have none."""
    actual, expected = session.marker, make_marker(mission, session.id)
    if actual is None or session.parent_id:
        return False
    return (actual.mission_id, actual.kind) == (expected.mission_id, expected.kind)


async def ensure_session(
    locations: Locations, mission: MissionActor, root_id: str, expected: Execution | None, *, create: bool
) -> None:
    """Check the session's location and selection. Its id is derived, so `create` is idempotent."""
    link, actor, marker = (
        mission.get_link(root_id),
        mission.state.get_actor(root_id),
        make_marker(mission, root_id),
    )
    locations.require_usable(actor.location)
    if create:
        session = await call_with_timeout(
            partial(
                link.runtime.create_session,
                root_id,
                directory=actor.location,
                title=actor.title,
                execution=expected or Execution(),
                marker=marker,
            )
        )
        if not is_created_for(mission, session):
            raise Conflict("invalid-target", f"Another session has taken the id {root_id}.")
    elif found := await link.discovery.find_session(root_id):
        session = found
    else:
        raise NotFound("target-missing", f"The session {root_id} no longer exists. Replace its task.")
    if session.directory != actor.location:
        raise Conflict("invalid-target", f"The session {root_id} has moved away from {actor.location}.")
    if not selection.is_matching_execution(session.execution, expected):
        raise make_execution_conflict(root_id)


async def ensure_coordinator(locations: Locations, mission: MissionActor) -> None:
    state = mission.state
    if not state.started and not state.is_preexisting(state.coordinator_id):
        await ensure_session(
            locations, mission, state.coordinator_id, state.spec.coordinator_profile, create=True
        )


async def read_joining_root(link: RuntimeLink, locations: Locations, session_id: str) -> Session:
    """Read a session that is about to join a mission, and check that it is a root of this project."""
    session = await link.discovery.find_session(session_id)
    if session is None:
        raise make_no_session_error(session_id)
    if session.parent_id:
        raise Forbidden(
            "child-session", f"The session {session_id} is a subagent. Only a root can be an actor."
        )
    if not locations.owns_directory(session.directory):
        raise make_foreign_session_error(session_id)
    return session


async def release_missing_specialists(mission: MissionActor) -> None:
    """End the outstanding execution of each task whose specialist session has been deleted."""
    for task in list(mission.state.tasks.values()):
        root_id = task.outstanding_execution and task.actor_session_id
        if root_id and await mission.get_link(root_id).discovery.find_session(root_id) is None:
            await mission.ask(EndExecution(task.key))


def make_no_session_error(session_id: str) -> NotFound:
    return NotFound("session-not-found", f"The runtime has no session {session_id}.")


def make_foreign_session_error(session_id: str) -> Forbidden:
    return Forbidden("foreign-session", f"The session {session_id} is not in this project's directory.")


def make_execution_conflict(session_id: str) -> Conflict:
    message = (
        f"The session {session_id} has another agent or model than the requested one, and is never altered."
    )
    return Conflict("execution-conflict", message)
