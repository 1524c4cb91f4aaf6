"""The `usage` command."""

from datetime import datetime

import click

from missiond_protocol.api.usage import GetUsage

from ...display.display_text import format_cost, format_tokens
from ...display.usage import DIMENSIONS, ITEMIZED_MISSION_COUNT, Dimension, UsageGroup, group_usage
from ..options import scoped
from ..output import build_table, print_result, shorten_id, to_line
from ..periods import PastTime
from ..scope import Scope


def _parse_dimensions(context: click.Context, option: click.Parameter, text: str) -> list[Dimension]:
    choice = click.Choice(DIMENSIONS)
    return list(dict.fromkeys(choice.convert(name.strip(), option, context) for name in text.split(",")))


@click.command()
@click.option("--since", type=PastTime(), help="The first day: today, 7d or 2027-01-31. By default, all.")
@click.option(
    "--by",
    "dimensions",
    default="project",
    metavar="LIST",
    callback=_parse_dimensions,
    help="Any of project, model, mission and day, with commas between.",
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10_000),
    default=ITEMIZED_MISSION_COUNT,
    metavar="N",
    help=f"The missions to itemize in each project ({ITEMIZED_MISSION_COUNT}).",
)
@scoped
def usage(scope: Scope, since: datetime | None, dimensions: list[Dimension], limit: int) -> None:
    """Show the cost and tokens of all projects.

    Totals include schedule runs and deleted missions.

    \b
      missiond usage --since today --by project,model
      missiond usage --since 30d --by day --json
    """
    first_day, mission_count = since.date() if since else None, limit if "mission" in dimensions else 0
    rows = [
        (project.directory, row)
        for project in scope.get_all_projects()
        for row in scope.perform(
            GetUsage(workspace_id=project.id, since=first_day, missions=mission_count)
        ).rows
    ]
    groups = group_usage(rows, dimensions)
    (total,) = group_usage(rows, ()) or [UsageGroup(cost=0, tokens=0)]
    cells = [
        [
            *(_format_value(group, name) for name in dimensions),
            format_cost(group.cost),
            format_tokens(group.tokens),
        ]
        for group in groups
    ]
    print_result(
        {"since": first_day, "groups": groups, "total": total},
        *(
            [
                build_table(
                    [*map(str.upper, dimensions), "COST", "TOKENS"],
                    cells,
                    wrap="MISSION" if mission_count else "",
                )
            ]
            if cells
            else []
        ),
        to_line(f"Total: {format_cost(total.cost)}, {format_tokens(total.tokens)} tokens", "bold"),
    )


def _format_value(group: UsageGroup, dimension: Dimension) -> str:
    if dimension == "mission" and group.mission:
        return (
            f"{group.label}" if group.mission == "others" else f"{shorten_id(group.mission)}  {group.label}"
        )
    return str(getattr(group, dimension))
