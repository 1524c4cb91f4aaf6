"""Deletes a mission: stops it, writes its tombstone, and removes its managed sessions if requested."""

from contextlib import suppress
from functools import partial

from missiond_protocol.api.missions import Deleted, DeleteMission
from missiond_protocol.errors import Conflict, Unavailable
from missiond_protocol.mission import RetainReason

from ..actors.mission import MissionActor
from ..common.concurrency import for_each
from ..common.errors import EXPECTED_ERRORS
from ..common.supervision import ChildSpec
from ..journal.mission_tables import list_memberships
from ..rules import mission_crud
from ..rules.controls import RequestControl, derive_control_id
from ..rules.lifecycle import require_revision
from ..runtime.interface import RuntimeNotFoundError, RuntimeRequestError
from ..runtime.timeout import call_with_timeout
from ..services.control.controls import Controls
from ..services.sessions.lookup import is_created_for
from ..supervisors.project import Project

_CLEANUP = ChildSpec("session cleanup", restart="temporary", shutdown="wait")


async def delete_mission(project: Project, request: DeleteMission) -> Deleted:
    mission = await project.missions.get(request.mission_id)
    if not mission_crud.is_deleted(mission.state, request):
        await _stop_mission(project.controls, mission, request)
        await mission.ask(mission_crud.DeleteCommand(request))
    cleanup = mission.state.build_cleanup()
    if cleanup and cleanup.pending:
        await mission.supervisor.start(_CLEANUP, partial(_remove_sessions, project, mission)).result()
    worktree = await project.worktrees.get_worktree(mission.id) if mission.state.origin.branch else None
    return Deleted(cleanup=mission.state.build_cleanup(), worktree=worktree)


async def _stop_mission(controls: Controls, mission: MissionActor, request: DeleteMission) -> None:
    state, stop_id = mission.state, f"delete:{request.request_id}"
    # This deletion's own Stop increments the revision, which must not make a retry stale.
    if derive_control_id(mission.id, stop_id) not in state.fingerprints:
        require_revision(state, request.expected_revision)
    if state.run_state != "stopped":
        await controls.execute(mission, RequestControl("stop", stop_id, request.expected_revision))
    elif not (state.control and state.control.complete):
        # If the journal is too full for another Stop, the first one and the hold still apply.
        with suppress(Conflict):
            await controls.execute(mission, RequestControl("stop", stop_id))
    await controls.wait_for_receipts(mission)


async def _remove_sessions(project: Project, mission: MissionActor) -> None:
    deletion = mission.state.deletion
    assert deletion
    errors: list[Exception] = []

    async def remove_one(session_id: str) -> None:
        try:
            with project.admission.lock_session(session_id, mission) as is_free:
                retain_reason = await _try_to_remove(project, mission, session_id) if is_free else "shared"
            await mission.ask(mission_crud.RecordCleanup(session_id, retain_reason))
        except EXPECTED_ERRORS as error:
            errors.append(error)

    await for_each(
        (each for each in deletion.sessions_to_remove or () if each not in mission.state.cleaned), remove_one
    )
    if errors:
        message = (
            f"The mission is deleted, but not all its sessions are. {errors[0]} Repeat the same request."
        )
        raise Unavailable("cleanup-pending", message)


async def _try_to_remove(project: Project, mission: MissionActor, session_id: str) -> RetainReason | None:
    """Remove the session, or return the reason to retain it."""
    link = mission.get_link(session_id)
    runtime, session = link.runtime, await link.discovery.find_session(session_id)
    if session is None:
        return None
    if not is_created_for(mission, session):
        return "identity"
    if session.directory != mission.state.get_actor(session_id).location:
        return "moved"
    if len(await list_memberships(project.context.journal, session_id)) > 1:
        return "shared"
    if await call_with_timeout(partial(runtime.list_children, session_id, limit=1)):
        return "children"
    # After a Stop, only a user can have started a turn or queued an input.
    queued = await call_with_timeout(partial(runtime.list_inbox, session_id))
    if queued or session_id in await call_with_timeout(runtime.list_active_sessions):
        return "guarded"
    try:
        await call_with_timeout(partial(runtime.delete_session, session_id))
    except RuntimeNotFoundError:
        pass
    except RuntimeRequestError:
        return "guarded"
    return None
