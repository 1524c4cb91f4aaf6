"""The pages that span all projects: usage and search."""

from datetime import date, datetime, timedelta

from missiond_protocol.api.missions import ListMissions
from missiond_protocol.api.usage import GetUsage
from missiond_protocol.errors import MissionError

from ...display.usage import ITEMIZED_MISSION_COUNT, group_usage
from .page_context import PageContext
from .projects import Listing, build_mission_entry, read_sidebar

_PERIODS = {1: "Today", 7: "7 days", 30: "30 days", 365: "A year"}
_DEFAULT_DAY_COUNT = 30
_RESULTS_PER_PROJECT = 30


def _list_days(count: int) -> list[date]:
    return [date.today() - timedelta(days=age) for age in reversed(range(count))]


async def render_usage(context: PageContext) -> str:
    sidebar = await read_sidebar(context)
    days = _list_days(count if (count := context.get_int("days")) in _PERIODS else _DEFAULT_DAY_COUNT)
    rows, errors = [], {}
    project_ids: dict[str | None, str] = {}
    for project in sidebar.projects:
        try:
            request = GetUsage(workspace_id=project.id, since=days[0], missions=ITEMIZED_MISSION_COUNT)
            report = await context.read(request)
        except MissionError as error:
            errors[project.directory] = error.message
            continue
        rows += [(project.directory, row) for row in report.rows]
        project_ids |= {row.mission_id: project.id for row in report.rows}
    costs = {group.day: group.cost for group in group_usage(rows, ["day"])}
    return await context.render(
        "usage.html",
        sidebar=sidebar,
        periods=_PERIODS,
        daily_costs={day: costs.get(day.isoformat(), 0) for day in days},
        groups={name: group_usage(rows, [name]) for name in ("project", "model", "mission")},
        project_ids=project_ids,
        errors=errors,
    )


async def render_search(context: PageContext) -> str:
    sidebar = await read_sidebar(context)
    text, count = context.query.get("text", "").strip(), context.get_int("days")
    since = (
        int(datetime.combine(_list_days(count)[0], datetime.min.time()).timestamp() * 1_000)
        if count in _PERIODS
        else 0
    )
    listings = []
    for project in sidebar.projects if text or since else ():
        request = ListMissions(
            workspace_id=project.id, grep=text or None, since=since, limit=_RESULTS_PER_PROJECT, outline=True
        )
        try:
            page = await context.read(request)
            listings.append(
                Listing(project, [build_mission_entry(each, page) for each in page.missions], page)
            )
        except MissionError as error:
            listings.append(Listing(project, [], error_message=error.message))
    return await context.render("search.html", sidebar=sidebar, periods=_PERIODS, listings=listings)
