"""The `approve` and `retry` commands."""

from typing import BinaryIO

import click
from rich.text import Text

from missiond_protocol.api.plans import ApprovePlan, RetryTask
from missiond_protocol.errors import InvalidInput
from missiond_protocol.mission import MissionMap
from missiond_protocol.plan_file import PlanFile, export_plan, format_tasks, parse_plan_file

from ..connection import new_request_id
from ..exits import CliError, ExitCode
from ..options import mission_argument, scoped
from ..output import print_note, print_result, shorten_id, to_hint
from ..plan_files import read_plan_file
from ..scope import Scope
from ..views.plan import render_waves
from .reading import find_task


@click.command()
@mission_argument()
@click.option("--plan", "file", type=click.File("rb"), help="Approve this plan instead of the held one.")
@click.option("--edit", is_flag=True, help="Open the plan in your editor first.")
@scoped
def approve(scope: Scope, name: str | None, file: BinaryIO | None, edit: bool) -> None:
    """Approve the plan that --approve-plan holds.

    \b
      missiond approve
      missiond approve "Port the" --edit
      missiond export --plan -o plan.toml
      missiond approve --plan plan.toml
    """
    if file and edit:
        raise click.UsageError("Give --plan or --edit, not both.")
    scope.require_user("approve a plan")
    mission = scope.find_mission(name, prefer_active=True)
    mission = scope.get_view(mission.project_id, mission.id).mission
    edited = (
        read_plan_file(file) if file else _edit_plan(mission) if edit and mission.awaits_approval else None
    )
    for option in PlanFile.__struct_fields__ if edited else ():
        if option != "tasks" and getattr(edited, option) not in (None, getattr(export_plan(mission), option)):
            message = (
                f"An approval changes only tasks, and this plan has another {option}. See `missiond edit`."
            )
            raise CliError(message, status=ExitCode.USAGE)
    reply = scope.perform(
        ApprovePlan(
            workspace_id=mission.project_id,
            mission_id=mission.id,
            request_id=new_request_id(),
            expected_revision=mission.revision,
            plan=edited.plan if edited else None,
        )
    )
    print_result(
        reply, "Approved.", *render_waves(export_plan(reply.mission).tasks), _get_hint(reply.mission)
    )


@click.command()
@mission_argument(required=True)
@click.argument("task")
@scoped
def retry(scope: Scope, name: str, task: str) -> None:
    """Try a failed or blocked task of a plan again.

    Its worker continues in its own conversation and files, with a new set of attempts.

    \b
      missiond retry "Port the" lexer
    """
    scope.require_user("retry a task")
    mission = scope.find_mission(name, prefer_active=True)
    key = find_task(mission, task).key
    reply = scope.perform(
        RetryTask(
            workspace_id=mission.project_id, mission_id=mission.id, request_id=new_request_id(), task_key=key
        )
    )
    print_result(reply, f"Task {key} will run again.", _get_hint(reply.mission))


def _edit_plan(mission: MissionMap) -> PlanFile:
    """Reopen the editor after an error, so that no edit is lost."""
    text = format_tasks(export_plan(mission).tasks)
    while (edited := click.edit(text, extension=".toml")) is not None:
        try:
            return parse_plan_file(text := edited)
        except InvalidInput as error:
            print_note(error.message)
            click.confirm("Edit it again?", default=True, abort=True, err=True)
    raise CliError("The plan was not saved, so nothing is approved.")


def _get_hint(mission: MissionMap) -> Text:
    name = shorten_id(mission.id)
    if mission.run_state == "running":
        return to_hint("Follow it", f"watch {name}")
    return to_hint("Run it", f"play {name} --watch")
