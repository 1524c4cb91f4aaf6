"""The `serve`, `shutdown`, `backup` and `migrate` commands."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from missiond_protocol.api.missions import ListMissions
from missiond_protocol.api.workspaces import Backup
from missiond_protocol.errors import MissionError

from ...common.config import get_config_path
from ...display.display_text import format_count
from ..environment import read_environment_file
from ..exits import CliError
from ..launch import stop_daemon
from ..options import confirm, data_option, scoped, yes_option
from ..output import print_result
from ..scope import Scope
from ..views.mission import count_active_after_halt
lazy from ...journal.postgres import move_to_postgres
lazy from ...journal.store import StoreFailure
lazy from ...kernel import JOURNAL_FILE
lazy from ...server.daemon import run_daemon

_RECENT_MISSION_COUNT = 20
"""The number of recent missions per project that `shutdown` checks. Each costs a runtime request."""


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), metavar="N", help="0 picks a free one.")
@click.option("--host", metavar="H", help="The address to listen on. By default, 127.0.0.1.")
@data_option
@click.option("--opencode", metavar="URL", help="An OpenCode server. Set OPENCODE_SERVER_PASSWORD too.")
@click.option("--journal", metavar="URL", help="Keep the journal in PostgreSQL: postgresql://…")
@click.option(
    "--environment-file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="PATH",
    help="NAME=value lines for the daemon and OpenCode. The file may be absent.",
)
def serve(environment_file: Path | None, **flags: object) -> None:
    """Run the daemon in the foreground.

    Other commands start it by themselves, so this is for a service manager, or to choose its flags.

    \b
      missiond serve --port 0
      missiond serve --opencode http://127.0.0.1:4096
    """
    if environment_file:
        os.environ.update(read_environment_file(environment_file, os.environ))
    run_daemon(flags)


@click.command()
@yes_option
@scoped
def shutdown(scope: Scope, yes: bool) -> None:
    """Shut the daemon down. Missions resume when it next starts.

    The OpenCode service keeps running, and its agents keep working with no budget enforced,
    so run `missiond pause --all` first if that matters.
    """
    daemon = scope.find_daemon()
    if daemon is None:
        print_result({"wasRunning": False}, "No daemon is running.")
        return
    if not yes and (work := " ".join(_describe_active_work(scope))):
        confirm(f"{work} Shut down anyway?", yes=False)
    stop_daemon(scope.data_dir, daemon)
    print_result({"wasRunning": True}, "The daemon has shut down.")


def _describe_active_work(scope: Scope) -> Iterator[str]:
    if running := sum(project.running for project in scope.projects):
        missions = format_count(running, "mission")
        yield f"{missions} still running. Agents keep working, with no budget enforced."
    active_count = 0
    for project in scope.projects:
        with suppress(MissionError):  # a project error must not prevent the shutdown
            latest = scope.perform(
                ListMissions(workspace_id=project.id, limit=_RECENT_MISSION_COUNT, outline=True)
            ).missions
            halted = [m for m in scope.list_active([project]) if m.run_state == "paused"]
            halted += [m for m in latest if m.status == "stopped"]
            for mission in halted if project.available else ():
                active_count += count_active_after_halt(scope.get_view(project.id, mission.id))
    if active_count:
        yield f"{format_count(active_count, 'session')} active in paused or stopped missions."


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@scoped
def backup(scope: Scope, path: Path) -> None:
    """Copy the journal to a new file, while it is in use.

    \b
      missiond backup missions.db
    """
    reply = scope.perform(Backup(path=str(path.absolute())))
    print_result(reply, f"The journal is copied to {reply.path}")


@click.command()
@click.argument("url", metavar="postgresql://…")
@scoped
def migrate(scope: Scope, url: str) -> None:
    """Move the SQLite journal into an empty PostgreSQL database.

    Shut the daemon down first. A password can come from PGPASSWORD or ~/.pgpass.

    \b
      missiond migrate postgresql:///missions
    """
    if scope.find_daemon():
        raise CliError(
            "The daemon is using the journal. Run `missiond shutdown` first.", code="daemon-running"
        )
    try:
        moved = move_to_postgres(scope.data_dir / JOURNAL_FILE, url)
    except StoreFailure as error:
        raise CliError(str(error)) from None
    print_result(
        {
            "events": moved.events,
            "records": moved.records,
            "destination": moved.destination,
            "keptAt": str(moved.renamed_path),
        },
        f"Moved {format_count(moved.events, 'event')} and all side records to {moved.destination}",
        f"The SQLite file is kept as {moved.renamed_path}",
        f"Before any other command, set `journal` to that address in {get_config_path()}",
    )
