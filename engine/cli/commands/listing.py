"""The `ls` command."""

from collections.abc import Iterator
from datetime import datetime

import click
from rich.console import RenderableType

from missiond_protocol.api.missions import ListMissions, MissionView, Snapshot
from missiond_protocol.api.workspaces import WorkspaceOverview

from ...display.display_text import Phrase, describe_mission, format_age, format_cost
from ..exits import is_json_mode
from ..options import all_projects_option, scoped
from ..output import build_table, get_time_ms, mark_status, print_result, shorten_id, to_hint, to_line
from ..periods import PastTime, to_epoch_ms
from ..scope import Scope


@click.command()
@all_projects_option
@click.option("--active", is_flag=True, help="Omit missions that have ended.")
@click.option(
    "-n", "--limit", type=click.IntRange(1, 200), default=20, metavar="N", help="For each project (20)."
)
@click.option("--skip", type=click.IntRange(0), default=0, metavar="N", help="Skip the newest N.")
@click.option("--since", type=PastTime(), help="Only those changed since: today, 7d or 2027-01-31.")
@click.option("--grep", metavar="TEXT", help="Only those whose title, objective or reports contain TEXT.")
@scoped
def ls(
    scope: Scope, every: bool, active: bool, limit: int, skip: int, since: datetime | None, grep: str | None
) -> None:
    """List missions, most recently changed first.

    Outside any project it lists those of all.

    \b
      missiond ls
      missiond ls --all --active --json
      missiond ls --since 7d --grep parser
    """
    projects = scope.projects if every else scope.get_nearby_projects()
    pages = [
        scope.perform(
            ListMissions(
                workspace_id=project.id,
                limit=limit,
                offset=skip,
                active=active,
                outline=not is_json_mode(),
                since=to_epoch_ms(since) if since else 0,
                grep=grep,
            )
        )
        for project in projects
    ]
    runs = {project.id: scope.list_open_runs(project.id) for project in projects if not (skip or grep)}
    parts: list[RenderableType] = []
    for project, page in zip(projects, pages, strict=True):
        project_runs = runs.get(project.id, [])
        if (
            page.missions
            or project_runs
            or not page.available
            or any(cleanup.pending for cleanup in page.cleanups)
        ):
            if parts:
                parts.append("")
            parts += _render_project(project, page, project_runs)
    is_empty = not (any(page.missions for page in pages) or any(runs.values()))
    if is_empty and (since or grep):
        parts.append("No mission matches.")
    elif is_empty:
        parts += [
            "No active missions." if active else "No missions.",
            to_hint("Start one", 'run "OBJECTIVE"'),
        ]
    if other_count := sum(project.active for project in scope.projects if project not in projects):
        parts += ["", to_hint(f"{other_count} active in other projects", "ls --all")]
    listing = {
        "missions": [mission for page in pages for mission in page.missions],
        "activity": {key: activity for page in pages for key, activity in page.activity.items()},
        "runs": [run for project_runs in runs.values() for run in project_runs],
        "cleanups": [cleanup for page in pages for cleanup in page.cleanups],
        "workspaces": projects,
        "more": any(page.next_offset is not None for page in pages),
    }
    print_result(listing, *parts)


def _render_project(
    project: WorkspaceOverview, page: Snapshot, runs: list[MissionView]
) -> Iterator[RenderableType]:
    yield to_line(project.directory, "bold")
    if reason := page.reason or project.reason:
        yield mark_status(Phrase(reason, "attention"))
    listed = [
        *((run.mission, run.activity) for run in runs),
        *((mission, page.activity.get(mission.id)) for mission in page.missions),
    ]
    rows = [
        (
            to_line(shorten_id(mission.id), "dim"),
            mark_status(describe_mission(mission, activity)),
            f"{mission.label} (a schedule's run)" if mission.passage else mission.label,
            format_cost(mission.usage.cost),
            to_line(format_age(mission.updated_at, get_time_ms()), "dim"),
        )
        for mission, activity in listed
    ]
    if rows:
        yield build_table(["ID", "STATE", "TITLE", "COST", "CHANGED"], rows, wrap="TITLE")
    if page.next_offset is not None:
        yield to_line(f"For older ones, add --skip {page.next_offset}", "dim")
    for cleanup in page.cleanups:
        if cleanup.pending:
            yield to_hint(
                "A deletion has conversations left to remove", f"rm {shorten_id(cleanup.mission_id)}"
            )
