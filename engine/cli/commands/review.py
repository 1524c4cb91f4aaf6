"""The `diff`, `checks`, `land` and `continue` commands."""

import sys
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import click

from missiond_protocol.api.missions import CreateMission, GetMission
from missiond_protocol.api.review import GetCheckLog, GetDiff, LandMission
from missiond_protocol.errors import Conflict, MissionError
from missiond_protocol.mission import MissionMap

from ...display.checks import describe_landing, describe_subject, describe_verification, strip_styles
from ..connection import new_request_id, perform_once
from ..controls import build_control, needs_play, send_control
from ..creation import create_mission
from ..environment import get_command_environment
from ..exits import CliError, is_json_mode
from ..options import file_option, mission_argument, resolve_text, scoped
from ..output import mark_status, print_note, print_result, show_spinner, to_line
from ..sanitizing import sanitize
from ..scope import Scope
from ..spec import check_option, request_id_option, resolve_checks
from ..views import checks as views
from ..views.mission import render_next_steps, render_title
from .run import follow_and_exit, wait_option


@click.command()
@mission_argument()
@click.option("--stat", is_flag=True, help="Only list the files and their line counts.")
@click.option("--task", "task_key", metavar="KEY", help="The changes of one task that has files of its own.")
@scoped
def diff(scope: Scope, name: str | None, stat: bool, task_key: str | None) -> None:
    """Show all that a mission changed: committed, uncommitted and new files."""
    mission = scope.find_mission(name)
    reply = scope.perform(
        GetDiff(workspace_id=mission.project_id, mission_id=mission.id, stat=stat, task_key=task_key)
    )
    patches = [file.patch for file in reply.files if file.patch]
    if stat or is_json_mode():
        print_result(reply, *views.render_diffstat(reply))
    elif sys.stdout.isatty():
        print_result(reply, *map(views.render_patch, patches) if patches else ["No file has changed."])
    else:
        click.echo("".join(patches).encode(), nl=False)  # Unescaped, so that `git apply` accepts it.
    if reply.truncated:
        raise CliError(
            f"The diff is too large: {len(reply.files) - len(patches)} files are left out. See --stat."
        )


@click.command()
@mission_argument()
@click.option("--log", is_flag=True, help="Print the full output of the latest run, or of --run.")
@click.option("--run", "run_id", metavar="ID", help="The run whose full output to print.")
@scoped
def checks(scope: Scope, name: str | None, log: bool, run_id: str | None) -> None:
    """List the commands that missiond ran for a mission, or print a log."""
    found = scope.find_mission(name)
    view = scope.get_view(found.project_id, found.id)
    mission, running = view.mission, view.activity.checks
    if not (log or run_id):
        parts = [
            *map(views.render_run, mission.check_runs),
            *(to_line(f"{describe_subject(each)} is running") for each in running),
        ]
        value = {"checkRuns": mission.check_runs, "running": running, "verification": mission.verification}
        return print_result(value, *parts, mark_status(describe_verification(mission)))
    run_ids = [run.id for run in (*mission.check_runs, *running) if run.id.startswith(run_id or "")]
    if not run_ids:
        raise CliError(f"This mission has no check run {run_id or 'yet'}. `missiond checks` lists them.")
    offset, size = 0, None
    while size is None or offset < size:
        page = scope.perform(
            GetCheckLog(
                workspace_id=mission.project_id, mission_id=mission.id, run_id=run_ids[-1], offset=offset
            )
        )
        offset, size = page.next_offset, page.size if size is None else size
        if is_json_mode():
            print_result(page)
        else:
            click.echo(
                (sanitize(strip_styles(page.text)) if sys.stdout.isatty() else page.text).encode(), nl=False
            )
    return None


@click.command()
@mission_argument()
@click.option("--squash", is_flag=True, help="Land the work as one commit.")
@click.option("--into", metavar="BRANCH", help="By default, the branch that the mission started from.")
@click.option("--pr", is_flag=True, help="Push the branch and open a pull request with `gh` instead.")
@scoped
def land(scope: Scope, name: str | None, squash: bool, into: str | None, pr: bool) -> None:
    """Bring a worktree mission's work onto its branch, and remove the worktree.

    If that branch has moved, the checks run on the merged result first. A conflict or a failed check changes
    nothing, and your uncommitted files are never touched.
    """
    scope.require_user("land a mission")
    mission = scope.find_mission(name)
    request = LandMission(
        workspace_id=mission.project_id,
        mission_id=mission.id,
        squash=squash,
        into=into,
        pr=pr,
        environment=get_command_environment(),
    )
    try:
        with show_spinner("Landing", partial(_get_progress, scope, mission)):
            reply = scope.perform(request)
    except Conflict as error:
        hints = views.render_landing_hints(mission.id, error.code) if mission.worktree else ()
        raise CliError(
            "\n".join([f"Not landed. {strip_styles(error.message)}", *map(str, hints)]), code=error.code
        ) from None
    print_result(reply, mark_status(describe_landing(reply.landing)))
    if reply.worktree.recovery_directory:
        print_note(
            f"Ignored files that existed only in the worktree are kept in {reply.worktree.recovery_directory}"
        )


@click.command("continue")
@mission_argument(required=True)
@click.argument("text", required=False)
@file_option("text")
@check_option
@click.option("--land", is_flag=True, help="Land the work after a verified finish.")
@click.option("-d", "--detach", is_flag=True, help="Start it and return.")
@wait_option
@request_id_option
@scoped
def continue_mission(
    scope: Scope,
    name: str,
    text: str | None,
    file: BinaryIO | None,
    checks: tuple[str, ...],
    land: bool,
    detach: bool,
    wait: bool,
    request_id: str | None,
) -> None:
    """Follow up on an ended mission, with its options, branch and conversation.

    After a landing, the follow-up gets a fresh branch.

    \b
      missiond continue "Port the" "Also handle empty input" --land
    """
    scope.require_user("start a mission")
    objective, parent = resolve_text(text, file, "text"), scope.find_mission(name)
    request = CreateMission(
        workspace_id=parent.project_id,
        request_id=request_id or new_request_id(),
        parent_mission_id=parent.id,
        objective=objective,
        checks=resolve_checks(checks),
        land=land,
        share_checkout=False,
        environment=get_command_environment(),
    )
    mission = create_mission(scope, request)
    start = mission.status == "active" and needs_play(mission)
    if not detach:
        follow_and_exit(scope, mission, build_control(mission, "start") if start else None, wait=wait)
    view = send_control(scope, mission, "start") if start else scope.get_view(mission.project_id, mission.id)
    print_result(view, render_title(mission), *render_next_steps(view))


def _get_progress(scope: Scope, mission: MissionMap) -> str | None:
    with suppress(MissionError):
        if daemon := scope.find_daemon():
            view = perform_once(daemon, GetMission(workspace_id=mission.project_id, mission_id=mission.id))
            for running in view.activity.checks:
                return ": ".join(
                    [describe_subject(running), *strip_styles(running.output).strip().splitlines()[-1:]]
                )
    return None
