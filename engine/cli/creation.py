"""The creation request of `run`: worktree progress, cancellation, and the question about a shared checkout."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import click
from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.api.missions import CreateMission
from missiond_protocol.api.workspaces import GetCatalog
from missiond_protocol.api.worktrees import GetWorktree, RemoveWorktree
from missiond_protocol.errors import Conflict, MissionError
from missiond_protocol.mission import MissionMap

from .connection import Connection, perform_once
from .exits import CliError, ExitCode
from .output import AWAITING_OPENCODE, print_note, show_spinner
from .sanitizing import sanitize


def confirm_if_checkout_busy[Result](send: Callable[[bool], Result], share_checkout: bool) -> Result:
    """Call `send(share_checkout)`. After `checkout-busy`, ask the user, and call `send(True)` if they agree."""
    try:
        return send(share_checkout)
    except Conflict as error:
        if error.code != "checkout-busy":
            raise
        if not sys.stdin.isatty():
            message = f"{error}\nTo share the directory anyway, pass --no-worktree."
            raise CliError(message, code=error.code, status=ExitCode.USAGE) from None
        click.confirm(sanitize(f"{error}\nShare the directory anyway?"), abort=True, err=True)
    return send(True)


def create_mission(connection: Connection, request: CreateMission) -> MissionMap:
    """Send `request`, and say so if the mission got a worktree that was not requested."""
    mission = confirm_if_checkout_busy(
        lambda share_checkout: _send_request(connection, replace(request, share_checkout=share_checkout)),
        request.share_checkout,
    )
    if mission.worktree and not (request.worktree or request.land or request.parent_mission_id):
        print_note(
            f"Another active mission uses this checkout, so this one has its own worktree, on {mission.branch}. "
            "It starts from the last commit. --no-worktree shares the checkout instead."
        )
    return mission


def print_usage_notes(scope: Connection, mission: MissionMap) -> None:
    """For a budget on cost or tokens, say which figures of the chosen runtimes are estimates."""
    if mission.profiles and (mission.budget.cost or mission.budget.tokens):
        executions = filter(None, (mission.profiles.coordinator, *mission.profiles.roles.values()))
        for runtime in sorted({execution.runtime for execution in executions if execution.runtime}):
            with suppress(MissionError):
                if note := scope.perform(
                    GetCatalog(workspace_id=mission.project_id, runtime=runtime)
                ).usage_note:
                    print_note(note)


def _send_request(connection: Connection, request: CreateMission) -> MissionMap:
    project_id = request.workspace_id
    query = GetWorktree(
        workspace_id=project_id, mission_id=ids.derive_mission_id(project_id, request.request_id)
    )
    try:
        with show_spinner(AWAITING_OPENCODE, partial(_get_progress, connection, query)):
            return connection.perform(request).mission
    except KeyboardInterrupt:
        # The daemon finishes a request whose client has disconnected, so the cancellation must be explicit.
        if _get_progress(connection, query):
            connection.perform(RemoveWorktree(workspace_id=project_id, mission_id=query.mission_id))
            print_note("The worktree's creation was cancelled. No mission was created.")
        raise


def _get_progress(connection: Connection, query: GetWorktree) -> str | None:
    with suppress(MissionError):
        if daemon := connection.find_daemon():
            return perform_once(daemon, query).progress
    return None
