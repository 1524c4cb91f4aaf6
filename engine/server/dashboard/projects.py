"""The home page, and the sidebar that lists a project's missions and schedules."""

from dataclasses import dataclass

from missiond_protocol.api.missions import GetMission, ListMissions, Snapshot
from missiond_protocol.api.people import GetInbox
from missiond_protocol.api.schedules import ListSchedules, Schedule
from missiond_protocol.api.workspaces import ListWorkspaces, WorkspaceOverview
from missiond_protocol.errors import MissionError, NotFound
from missiond_protocol.mission import MissionMap

from ...display.display_text import Phrase, describe_mission, describe_schedule
from ...display.inbox import describe_entry
from .page_context import PageContext


@dataclass(frozen=True)
class Entry:
    id: str
    path: str
    title: str
    state: Phrase
    at: int
    cost: float | None = None
    schedule: Schedule | None = None


@dataclass(frozen=True)
class Listing:
    project: WorkspaceOverview
    entries: list[Entry]
    snapshot: Snapshot | None = None
    schedules: tuple[Schedule, ...] = ()
    error_message: str | None = None


@dataclass(frozen=True)
class Sidebar:
    projects: list[WorkspaceOverview]
    listing: Listing | None = None


async def render_home(context: PageContext) -> str:
    projects = (await context.read(ListWorkspaces())).workspaces
    listings = [await _read_listing(context, project) for project in projects]
    inbox = [
        (project, entry)
        for project in projects
        if project.needs_you
        for entry in (await context.read(GetInbox(workspace_id=project.id))).entries
    ]
    return await context.render(
        "home.html", sidebar=Sidebar(projects), listings=listings, inbox=inbox, describe_entry=describe_entry
    )


async def render_project(context: PageContext) -> str:
    sidebar = await read_sidebar(context)
    removed = await context.try_read(ListSchedules(workspace_id=context.project_id, removed=True))
    return await context.render("project.html", sidebar=sidebar, removed=removed)


async def find_schedule(context: PageContext, sidebar: Sidebar) -> Schedule:
    """Return the selected schedule, also if it has been deleted."""
    assert sidebar.listing
    schedules = list(sidebar.listing.schedules)
    if not any(schedule.id == context.selected for schedule in schedules):
        schedules = (
            await context.read(ListSchedules(workspace_id=context.project_id, removed=True))
        ).schedules
    for schedule in schedules:
        if schedule.id == context.selected:
            return schedule
    raise NotFound(None, sidebar.listing.error_message or "This schedule does not exist.")


async def render_sidebar(context: PageContext) -> str:
    """Render only the sidebar, for changes that do not affect the main view."""
    return await context.render("parts/sidebar.html", sidebar=await read_sidebar(context))


async def render_error(context: PageContext, error: MissionError) -> str:
    try:
        sidebar = await read_sidebar(context)
    except MissionError:
        sidebar = Sidebar([])
    return await context.render("error.html", sidebar=sidebar, error=error)


async def read_sidebar(context: PageContext) -> Sidebar:
    projects = (await context.read(ListWorkspaces())).workspaces
    if not context.project_id:
        return Sidebar(projects)
    for project in projects:
        if project.id == context.project_id:
            return Sidebar(projects, await _read_listing(context, project, context.get_int("offset")))
    raise NotFound(None, "This project is not open.")


async def _read_listing(context: PageContext, project: WorkspaceOverview, offset: int = 0) -> Listing:
    try:
        snapshot = await context.read(ListMissions(workspace_id=project.id, offset=offset, outline=True))
        snapshots = [snapshot]
        if offset or snapshot.next_offset:  # list active missions on every page
            snapshots.append(
                await context.read(
                    ListMissions(workspace_id=project.id, active=True, limit=200, outline=True)
                )
            )
        schedules = (await context.read(ListSchedules(workspace_id=project.id))).schedules
    except MissionError as error:
        return Listing(project, [], error_message=error.message)

    missions = {each.id: build_mission_entry(each, page) for page in snapshots for each in page.missions}
    entries = [
        *missions.values(),
        *[await _build_schedule_entry(context, project, each) for each in schedules],
    ]
    entries.sort(key=lambda entry: entry.at, reverse=True)
    return Listing(project, entries, snapshot, tuple(schedules), snapshot.reason or project.reason)


def build_mission_entry(mission: MissionMap, snapshot: Snapshot) -> Entry:
    path = f"/projects/{mission.project_id}/missions/{mission.id}"
    state = describe_mission(mission, snapshot.activity.get(mission.id))
    # Sort active missions by creation time, so that they do not reorder under the pointer.
    at = mission.created_at if mission.status == "active" else mission.updated_at
    return Entry(mission.id, path, mission.label, state, at, mission.usage.cost)


async def _build_schedule_entry(
    context: PageContext, project: WorkspaceOverview, schedule: Schedule
) -> Entry:
    state = describe_schedule(schedule)
    latest = schedule.latest_result
    if schedule.pending:
        run = await context.try_read(
            GetMission(workspace_id=project.id, mission_id=schedule.pending.mission_id)
        )
        if not isinstance(run, MissionError):
            run_state = describe_mission(run.mission, run.activity)
            state = run_state if run_state.tone in ("attention", "bad") else state
    elif latest and latest.outcome == "failed" and schedule.state != "stopped":
        state = Phrase(f"{state.text}, last run failed", "bad")
    path = f"/projects/{project.id}/schedules/{schedule.id}"
    at = latest.settled_at if latest else schedule.created_at
    return Entry(schedule.id, path, schedule.title, state, at, schedule=schedule)
