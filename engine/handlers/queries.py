"""Reads missions and their conversations. Maps can be read while the runtime is unavailable."""

from functools import partial

from msgspec.structs import replace

from missiond_protocol.activity import Activity
from missiond_protocol.api.missions import GetMission, ListMissions, MissionView, Snapshot
from missiond_protocol.api.people import ReadConversation
from missiond_protocol.conversation import Message, Transcript
from missiond_protocol.errors import NotFound
from missiond_protocol.mission import Cleanup
from missiond_protocol.parsing import make_input_error

from ..journal.mission_tables import CLEANUPS
from ..runtime.interface import RuntimeNotFoundError, RuntimeRequestError
from ..runtime.timeout import call_with_timeout
from ..services.observation import Observation
from ..supervisors.project import Project
from .activity import build_activity, observe
from .leftovers import list_leftovers
from .workspaces import get_unavailable_reason

_MAX_LISTED_CLEANUPS = 100


async def get_mission(project: Project, request: GetMission) -> MissionView:
    mission = await project.missions.get_existing(request.mission_id)
    activity = Activity(mission_id=mission.id)
    if request.observe:
        observation = await observe(project, mission)
        activity = replace(
            build_activity(project, observation), leftovers=await list_leftovers(project, observation)
        )
    return MissionView(mission=mission.get_snapshot(), activity=activity)


async def list_missions(project: Project, request: ListMissions) -> Snapshot:
    page, next_offset = await project.missions.list_page(request)
    cleanups = await _list_cleanups(project)
    reason = get_unavailable_reason(project)
    return Snapshot(
        available=reason is None,
        reason=reason,
        project_id=project.id,
        generated_at=project.context.clock(),
        missions=page,
        next_offset=next_offset,
        cleanups=cleanups,
        activity={
            listed.id: build_activity(project, Observation(mission))
            for listed in page
            if (mission := project.missions.open.get(listed.id))
        },
    )


async def _list_cleanups(project: Project) -> list[Cleanup]:
    running = {
        mission.id: cleanup
        for mission in project.missions.open.values()
        if (cleanup := mission.state.build_cleanup())
    }
    stored = await project.journal.scan(CLEANUPS, limit=_MAX_LISTED_CLEANUPS)
    return [*running.values(), *(cleanup for mission_id, cleanup in stored if mission_id not in running)]


async def read_conversation(project: Project, request: ReadConversation) -> Transcript:
    mission, session_id = await project.missions.get_existing(request.mission_id), request.session_id
    link = mission.get_link(session_id)
    actors = mission.state.actors | mission.state.released_actors
    if session_id not in actors:
        for link in dict.fromkeys(map(mission.get_link, actors)):
            if (root := await link.discovery.find_root(session_id)) and root.id in actors:
                break
        else:
            raise NotFound("session-not-found", f"{session_id} is not a conversation of this mission.")
    try:
        # The inbox is read first, so a message that is delivered meanwhile is in both lists, and not in neither.
        inbox = (
            [] if request.cursor else await call_with_timeout(partial(link.runtime.list_inbox, session_id))
        )
        page = await call_with_timeout(
            partial(link.runtime.read_transcript, session_id, limit=request.limit, cursor=request.cursor)
        )
    except RuntimeRequestError as error:
        if request.cursor is None or isinstance(error, RuntimeNotFoundError):
            raise
        raise make_input_error("cursor is not one that a page of this conversation gave.") from None
    delivered_ids = {message.id for message in page.messages}
    queued = [
        Message(id=item.id, role="user", created_at=item.created_at, text=item.text, origin="person")
        for item in inbox
        if item.origin == "person" and item.id not in delivered_ids
    ]
    return replace(page, queued=queued)
