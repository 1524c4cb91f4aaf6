"""The `play`, `pause` and `stop` commands."""

import sys
from concurrent.futures import ThreadPoolExecutor

import click
from rich.console import RenderableType

from missiond_protocol.api.missions import MissionView
from missiond_protocol.control import Action
from missiond_protocol.errors import MissionError
from missiond_protocol.mission import MissionMap

from ...display.display_text import Phrase, format_count
from ..controls import build_control, needs_play, send_control
from ..creation import confirm_if_checkout_busy
from ..exits import ExitCode
from ..leftovers import describe_stopped, stop_leftovers
from ..options import confirm, mission_argument, scoped, yes_option
from ..output import mark_status, print_result, to_line
from ..scope import Scope
from ..views import mission as views
lazy from .run import follow_and_exit

_MAX_CONCURRENCY = 64


@click.command()
@mission_argument()
@click.option("-w", "--watch", is_flag=True, help="Then follow it, as `run` does.")
@click.option(
    "--no-worktree",
    "share_checkout",
    is_flag=True,
    help="Start it although another mission works in its checkout.",
)
@scoped
def play(scope: Scope, name: str | None, watch: bool, share_checkout: bool) -> None:
    """Start a prepared mission, or resume a paused one.

    Its shells get this command's environment.

    \b
      missiond play "Port the" --watch
    """
    scope.require_user("play a mission")
    mission = scope.find_mission(name, prefer_active=True)

    def start_mission(share_checkout: bool) -> None:
        if watch:
            request = build_control(mission, "start", share_checkout=share_checkout)
            follow_and_exit(scope, mission, request if needs_play(mission) else None, wait=False)
        _control_mission(scope, mission, "start", share_checkout=share_checkout)

    confirm_if_checkout_busy(start_mission, share_checkout)


@click.command()
@mission_argument()
@click.option("--all", "every", is_flag=True, help="Every running mission of every project, or of --dir.")
@scoped
def pause(scope: Scope, name: str | None, every: bool) -> None:
    """Suspend every agent of a mission, until `play`.

    The exit status is 0 only if the receipt confirms that every agent has halted.

    \b
      missiond pause
      missiond pause --all
    """
    if every:
        _control_all_missions(scope, name, "pause", yes=True)
    else:
        _control_mission(scope, scope.find_mission(name, prefer_active=True), "pause")


@click.command()
@mission_argument()
@click.option("--all", "every", is_flag=True, help="Every active mission of every project, or of --dir.")
@yes_option
@scoped
def stop(scope: Scope, name: str | None, every: bool, yes: bool) -> None:
    """End a mission permanently: its agents, queued inputs, shells and processes.

    --all also ends what ended missions left running, and agents whose mission was lost in a restore.

    Conversations and results are kept. The exit status is 0 only if the receipt confirms that all is quiet.

    \b
      missiond stop "Port the"
      missiond stop --all
    """
    # Skip the confirmation without a terminal: a script's `stop` must not leave agents running.
    yes = yes or name is not None or not sys.stdin.isatty()
    if every:
        _control_all_missions(scope, name, "stop", yes=yes)
    else:
        mission = scope.find_mission(name, prefer_active=True)
        confirm(f"Stop “{mission.label}” permanently?", yes=yes)
        _control_mission(scope, mission, "stop")


def _control_mission(
    scope: Scope, mission: MissionMap, action: Action, *, share_checkout: bool = False
) -> None:
    view = send_control(scope, mission, action, share_checkout=share_checkout)
    parts, confirmed = _render_outcome(mission, view)
    print_result(view, *parts, *views.render_next_steps(view))
    sys.exit(ExitCode.COMPLETED if confirmed else ExitCode.FAILED)


def _render_outcome(before: MissionMap, view: MissionView) -> tuple[list[RenderableType], bool]:
    """Return the output, and whether the control is confirmed. An old receipt does not confirm it."""
    parts = [views.render_title(before), *views.render_receipts(view.mission)]
    control = view.mission.control
    if control and control == before.control and not control.pending:
        parts += [to_line("Nothing new was done."), *map(mark_status, views.describe_receipt_age(view))]
        if views.count_active_after_halt(view):
            return parts, False
    return parts, control is None or control.complete


def _control_all_missions(scope: Scope, name: str | None, action: Action, *, yes: bool) -> None:
    """Send `action` to all missions concurrently. An error in one does not affect the others."""
    if name is not None:
        raise click.UsageError("Name a mission or give --all, not both.")
    targets: list[MissionMap] = []
    errors: list[dict[str, str | None]] = []
    for project in scope.get_all_projects():
        try:
            for mission in scope.list_active([project]):
                if action == "stop" or mission.run_state != "prepared":
                    targets.append(mission)
        except MissionError as error:
            errors.append({"error": f"{project.directory}: {error}", "code": error.code})
    if targets:
        confirm(f"Stop {format_count(len(targets), 'mission')} permanently?", yes=yes)

    def try_control(mission: MissionMap) -> MissionView | None:
        try:
            return send_control(scope, mission, action)
        except MissionError as error:
            if error.code != "mission-finished":
                errors.append(
                    {"error": f"{mission.label}: {error}", "code": error.code, "missionID": mission.id}
                )
            return None

    with ThreadPoolExecutor(_MAX_CONCURRENCY) as pool:
        halted = list(zip(targets, pool.map(try_control, targets), strict=True))
    outcomes = [_render_outcome(before, view) for before, view in halted if view]
    parts = [part for rendered, _ in outcomes for part in rendered]
    leftovers = stop_leftovers(scope, targets, errors) if action == "stop" else []
    parts += [mark_status(describe_stopped(leftover)) for leftover in leftovers]
    parts += [mark_status(Phrase(str(error["error"]), "bad")) for error in errors]
    missions = [view.mission for _, view in halted if view]
    reply = {"missions": missions, "errors": errors} | ({"leftovers": leftovers} if leftovers else {})
    print_result(reply, *parts or [f"There is no mission to {action}."])
    is_confirmed = all(confirmed for _, confirmed in outcomes) and all(
        leftover.complete for leftover in leftovers
    )
    sys.exit(ExitCode.COMPLETED if is_confirmed and not errors else ExitCode.FAILED)
