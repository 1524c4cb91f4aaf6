"""The pages of a mission and of a schedule. A schedule shows one of its runs, which is a mission."""

from zoneinfo import ZoneInfo

from missiond_protocol.api.missions import GetMission
from missiond_protocol.api.people import ListAttention, ReadConversation
from missiond_protocol.api.schedules import GetWebhookEndpoint
from missiond_protocol.api.worktrees import GetWorktree
from missiond_protocol.errors import MissionError

from .page_context import PageContext
from .projects import find_schedule, read_sidebar
from .view import MissionPage

_MESSAGES_PER_PAGE = 40


async def render_mission(context: PageContext) -> str:
    page = await _read_mission(context, context.selected)
    if run := page.mission.passage:
        context.selected = run.schedule_id
        return await render_schedule(context, page.mission.id)
    return await context.render("mission.html", sidebar=await read_sidebar(context), page=page)


async def render_schedule(context: PageContext, run_id: str | None = None) -> str:
    sidebar = await read_sidebar(context)
    shown = await find_schedule(context, sidebar)
    context.shown_zone = ZoneInfo(shown.clock.zone)
    newest = shown.pending or shown.latest_result
    run_id = context.query.get("run") or run_id or (newest.mission_id if newest else None)
    page = unreadable = None
    try:
        page = await _read_mission(context, run_id) if run_id else None
    except MissionError as error:
        unreadable = error.message
    endpoint = None
    if shown.spec.triggers and shown.spec.triggers.http and shown.state != "stopped":
        endpoint = await context.read(
            GetWebhookEndpoint(workspace_id=context.project_id, schedule_id=shown.id)
        )
    return await context.render(
        "schedule.html",
        endpoint=endpoint,
        sidebar=sidebar,
        schedule=shown,
        run_id=run_id,
        page=page,
        unreadable=unreadable,
    )


async def _read_mission(context: PageContext, mission_id: str) -> MissionPage:
    project_id = context.project_id
    view = await context.read(GetMission(workspace_id=project_id, mission_id=mission_id))
    page = MissionPage(view.mission, view.activity)
    page.attention = await context.try_read(ListAttention(workspace_id=project_id, mission_id=mission_id))
    if session_id := context.query.get("session"):
        page.transcript = await context.try_read(
            ReadConversation(
                workspace_id=project_id,
                mission_id=mission_id,
                session_id=session_id,
                limit=_MESSAGES_PER_PAGE,
                cursor=context.query.get("cursor"),
            )
        )
    if view.mission.branch and view.mission.status != "active":
        page.worktree = await context.try_read(GetWorktree(workspace_id=project_id, mission_id=mission_id))
    return page
