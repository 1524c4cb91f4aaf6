"""The `run` and `watch` commands."""

import sys
from typing import Any, NoReturn

import click
from msgspec.structs import asdict, replace
lazy import trio

from missiond_protocol.api.missions import ControlMission, CreateMission
from missiond_protocol.errors import Unavailable
from missiond_protocol.mission import MissionMap

from ..connection import is_uncertain, new_request_id
from ..controls import build_control, needs_play, send_control
from ..creation import create_mission, print_usage_notes
from ..environment import get_command_environment
from ..exits import JSON_MODE_KEY, CliError, ExitCode
from ..options import all_projects_option, mission_argument, scoped
from ..output import print_result, to_line
from ..plan_files import read_plan_file
from ..scope import Scope
from ..spec import (
    brief_options,
    pop_server_name,
    request_id_option,
    resolve_brief_options,
    warn_if_judge_competes,
)
from ..views import mission as views
from ..views.plan import render_waves
lazy from ..ci import stop_started_processes
lazy from ..follow.follow_session import follow_mission
lazy from ..follow.follower import FollowOptions
lazy from ..follow.inbox import InboxFollower

wait_option = click.option(
    "--wait", is_flag=True, help="With no terminal, keep waiting when it stalls or needs a person."
)


@click.command()
@brief_options
@click.option("--coordinator", metavar="SESSION", help="Use an existing conversation as the coordinator.")
@click.option("-d", "--detach", is_flag=True, help="Start it and return.")
@click.option("--prepare", is_flag=True, help="Only create it. `missiond play` starts it.")
@click.option("--dry-run", is_flag=True, help="With --plan: check the file and draw it. Nothing is created.")
@wait_option
@click.option("--ci", is_flag=True, help="Never wait for a person, leave nothing running, and print JSON.")
@request_id_option
@scoped
def run(
    scope: Scope,
    coordinator: str | None,
    detach: bool,
    prepare: bool,
    dry_run: bool,
    wait: bool,
    ci: bool,
    request_id: str | None,
    **options: Any,
) -> None:
    """Run a mission here, and follow it to its final report.

    Questions and permission requests are asked in the terminal. Ctrl-C or SIGTERM pauses the mission.

    \b
      missiond run "Fix the parser" --check "pytest -q" --land
      missiond run "Find out why test_login is flaky, and fix it" -p debug
      missiond run --file plan.md --worktree --max-cost 5
      missiond run --plan plan.toml --worktree
      missiond run "Port the parser" --detach --json

    Exit status: 0 completed; 1 failed, not landed, or an error; 2 usage; 3 stopped, paused, or (with no terminal)
    stalled or in need of a person.
    """
    if ci:
        context = click.get_current_context()
        context.meta[JSON_MODE_KEY] = True
        if detach or prepare or wait:
            raise click.UsageError("--ci cannot be combined with --detach, --prepare or --wait.")
        context.with_resource(stop_started_processes(scope))
    server_name = pop_server_name(options)
    if dry_run:
        if not options["plan_file"]:
            raise click.UsageError("--dry-run checks a plan file. Give one with --plan.")
        file = read_plan_file(options["plan_file"])
        at_end = [to_line(f"At the end: $ {command}") for command in options["checks"] or file.checks or ()]
        print_result(
            file,
            to_line(options["objective"] or file.objective or "", "bold"),
            *render_waves(file.tasks),
            *at_end,
        )
        return
    spec = resolve_brief_options(scope, options)
    if ci and spec.approve_plan:
        raise click.UsageError("--ci cannot be combined with --approve-plan, which waits for a person.")
    if coordinator and options["worktree"] is None:
        spec = replace(spec, worktree=False)  # A preexisting session keeps its directory.
    if not prepare:
        scope.require_user("start a mission")
    request_id = request_id or new_request_id()
    try:
        with scope.open_for_creation(server_name) as project_id:
            request = CreateMission(
                **asdict(spec),
                directory=None if coordinator else scope.worktree_directory,
                workspace_id=project_id,
                request_id=request_id,
                coordinator_session_id=coordinator,
                environment=get_command_environment(),
            )
            mission = create_mission(scope, request)
    except Unavailable as error:
        if not is_uncertain(error):
            raise
        hint = f"To finish it without creating a duplicate, repeat the command with --request-id {request_id}"
        raise CliError(f"{error}\n{hint}", code=error.code) from None

    warn_if_judge_competes(scope, mission.project_id, mission.template, mission.profiles)
    print_usage_notes(scope, mission)
    # A repeated request id returns the mission in its current state.
    start = not prepare and mission.status == "active" and needs_play(mission)
    if not (detach or prepare):
        follow_and_exit(scope, mission, build_control(mission, "start") if start else None, wait=wait, ci=ci)
    view = send_control(scope, mission, "start") if start else scope.get_view(mission.project_id, mission.id)
    location = (
        [to_line(f"On the branch {mission.branch}, in {mission.directory}")] if mission.worktree else []
    )
    print_result(
        view,
        views.render_title(mission),
        *location,
        *views.render_receipts(view.mission),
        *views.render_next_steps(view),
    )
    if view.mission.control and view.mission.control.pending:
        sys.exit(ExitCode.FAILED)


@click.command()
@mission_argument()
@all_projects_option
@wait_option
@scoped
def watch(scope: Scope, name: str | None, every: bool, wait: bool) -> None:
    """Follow a mission live, and answer its questions.

    Ctrl-C leaves it running. The exit status is as for `run`. --all shows what needs you and what ends, in
    every project.

    \b
      missiond watch
      missiond watch "Port the"
      missiond watch --all
    """
    if every:
        if name:
            raise click.UsageError("Give a mission or --all, not both.")
        scope.require_user("answer")
        scope.ensure_daemon()
        trio.run(InboxFollower(scope).run)
        sys.exit(ExitCode.INTERRUPTED)
    follow_and_exit(scope, scope.find_mission(name, prefer_active=True), None, wait=wait)


def follow_and_exit(
    scope: Scope, mission: MissionMap, play: ControlMission | None, *, wait: bool, ci: bool = False
) -> NoReturn:
    sys.exit(trio.run(follow_mission, scope, mission, FollowOptions(play=play, keep_waiting=wait, is_ci=ci)))
