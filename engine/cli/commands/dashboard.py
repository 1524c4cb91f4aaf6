"""The `open` command."""

lazy import webbrowser

import click

from missiond_protocol.api.server import CreateSignInLink
from missiond_protocol.mission import MissionMap

from ...display.display_text import format_count
from ..exits import CliError, is_json_mode
from ..options import mission_argument, scoped
from ..output import get_console, print_note, print_result
from ..scope import Scope


def get_mission_path(mission: MissionMap) -> str:
    return f"/projects/{mission.project_id}/missions/{mission.id}"


def _get_default_path(scope: Scope) -> str:
    if scope.current_project is None:
        return "/"
    try:
        return get_mission_path(scope.find_mission(None))
    except CliError:  # no mission, or several active ones
        return f"/projects/{scope.current_project.id}"


@click.command("open")
@mission_argument()
@click.option("--print", "only_print", is_flag=True, help="Only print the link.")
@scoped
def open_dashboard(scope: Scope, name: str | None, only_print: bool) -> None:
    """Open the dashboard in your browser, signed in.

    \b
      missiond open
      missiond open "Port the" --print
    """
    scope.require_user("sign in to the dashboard")
    path = get_mission_path(scope.find_mission(name)) if name else _get_default_path(scope)
    link = scope.perform(CreateSignInLink(path=path))
    if is_json_mode():
        print_result(link)
    else:
        click.echo(link.url)  # not wrapped, so that it can be copied
        print_note(f"The link works once, within {format_count(link.expires_in_s // 60, 'minute')}.")
    if not (only_print or is_json_mode()) and get_console().is_terminal:
        webbrowser.open(link.url)
