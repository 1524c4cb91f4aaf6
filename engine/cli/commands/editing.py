"""The `edit` and `rm` commands."""

from typing import Any, BinaryIO

import click
from rich.console import RenderableType

from missiond_protocol.api.missions import DeleteMission, EditMission, ListMissions
from missiond_protocol.errors import Conflict, Unavailable
from missiond_protocol.mission import MissionMap

from ...display.checks import describe_remaining_work
from ...display.display_text import format_budget, format_count
from ..connection import new_request_id
from ..exits import CliError
from ..options import confirm, file_option, mission_argument, resolve_text, scoped, yes_option
from ..output import print_result, shorten_id, to_hint
from ..scope import Scope
from ..spec import budget_options, check_option, notes_options, pop_budget, resolve_checks, resolve_notes
from ..views.mission import render_title

_EDIT_ATTEMPTS = 5


@click.command()
@mission_argument()
@click.option("--objective", help="The new objective.")
@file_option("new objective")
@notes_options
@budget_options
@check_option
@scoped
def edit(
    scope: Scope,
    name: str | None,
    objective: str | None,
    file: BinaryIO | None,
    notes: str | None,
    notes_file: BinaryIO | None,
    checks: tuple[str, ...],
    **limits: Any,
) -> None:
    """Change a mission's objective, notes, budget or checks.

    No message is sent: the agents see the change on their next turn. Omitted limits are unchanged.

    \b
      missiond edit "Port the" --max-cost 20
      missiond edit --notes "The old parser is in legacy/"
    """
    budget = pop_budget(limits)
    objective = resolve_text(objective, file, "objective") if file or objective is not None else None
    notes = resolve_notes(notes, notes_file)
    if objective is None and notes is None and budget is None and not checks:
        raise click.UsageError("Say what to change: --objective, --notes, --check or a --max-… limit.")
    if checks:
        scope.require_user("change the checks")
    if budget:
        scope.require_user("change a budget")
    original = mission = scope.find_mission(name, prefer_active=True)
    for attempts_left in reversed(range(_EDIT_ATTEMPTS)):
        request = EditMission(
            workspace_id=mission.project_id,
            mission_id=mission.id,
            request_id=new_request_id(),
            expected_revision=mission.revision,
            objective=objective,
            notes=notes,
            checks=resolve_checks(checks),
            budget=budget and budget.with_defaults(mission.budget),
        )
        try:
            reply = scope.perform(request)
            break
        except Conflict as error:
            # Every report increments the revision. Retry unless an editable field has changed.
            mission = scope.get_view(mission.project_id, mission.id).mission
            if (
                error.code != "revision-conflict"
                or _get_editable_fields(mission) != _get_editable_fields(original)
                or not attempts_left
            ):
                raise
    parts: list[RenderableType] = [
        render_title(reply.mission),
        f"Saved. Budget: {format_budget(reply.mission.budget)}" if budget else "Saved.",
    ]
    if reply.mission.run_state == "paused":
        parts.append(to_hint("Resume", f"play {shorten_id(mission.id)} --watch"))
    print_result(reply, *parts)


def _get_editable_fields(mission: MissionMap) -> object:
    return mission.objective, mission.notes, mission.budget


@click.command()
@mission_argument(required=True)
@click.option(
    "--conversations", is_flag=True, help="Also remove the specialists' conversations that it made."
)
@yes_option
@scoped
def rm(scope: Scope, name: str, conversations: bool, yes: bool) -> None:
    """Delete a mission. Whatever still runs is stopped first.

    \b
      missiond rm "Port the" --yes
    """
    request = _find_pending_deletion(scope, name)
    if request is None:
        mission = scope.find_mission(name)
        confirm(
            f"{'Stop and delete' if mission.status == 'active' else 'Delete'} “{mission.label}”?", yes=yes
        )
        request = DeleteMission(
            workspace_id=mission.project_id,
            mission_id=mission.id,
            request_id=new_request_id(),
            delete_managed_sessions=conversations,
        )
    try:
        reply = scope.perform(request)
    except Unavailable as error:
        raise CliError(
            f"{error}\nTo finish, run `missiond rm {shorten_id(request.mission_id)}`.", code=error.code
        ) from None
    parts = ["Deleted."]
    if tree := reply.worktree:
        parts.append(describe_remaining_work(tree))
    if cleanup := reply.cleanup:
        retained = f", {cleanup.retained} kept ({', '.join(cleanup.reasons)})" if cleanup.retained else ""
        parts.append(f"{format_count(cleanup.removed, 'conversation')} removed{retained}.")
    print_result(reply, *parts)


def _find_pending_deletion(scope: Scope, name: str) -> DeleteMission | None:
    """Rebuild the request of a pending deletion. Only its request id resumes the cleanup."""
    for project in scope.get_nearby_projects() if name.startswith("msn_") else ():
        for cleanup in scope.perform(ListMissions(workspace_id=project.id, limit=1)).cleanups:
            if cleanup.pending and cleanup.mission_id.startswith(name):
                return DeleteMission(
                    workspace_id=project.id,
                    mission_id=cleanup.mission_id,
                    request_id=cleanup.request_id,
                    expected_revision=cleanup.expected_revision,
                    delete_managed_sessions=True,
                )
    return None
