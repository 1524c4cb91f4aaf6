"""The `answer`, `say`, `update` and `recover` commands."""

import shlex
import sys
import time
from typing import BinaryIO

import click
from rich.text import Text
lazy import trio

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.people import Answer, GetInbox, ListAttention, Recover, RequestUpdate, Say
from missiond_protocol.api.workspaces import WorkspaceOverview
from missiond_protocol.conversation import AnswerValue, Decision

from ...display.display_text import describe_mission
from ..answers import describe_delivery, parse_answer
from ..connection import new_request_id
from ..exits import CliError, ExitCode, is_json_mode
from ..options import all_projects_option, file_option, mission_argument, read_text, resolve_text, scoped
from ..output import get_console, mark_status, print_note, print_parts, print_result, shorten_id, to_hint
from ..scope import Scope, filter_by_prefix, select_by_name
from ..views import mission as views
from ..views.inbox import render_entry, render_source
from ..views.questions import describe_field, render_question
from .reading import find_task, task_option
lazy from ..follow.keyboard import open_keyboard

_ITEM_PREFIXES = ("frm_", "per_")
_POLL_INTERVAL_S = 0.5

type _Pending = list[tuple[str, AttentionItem]]


@click.command()
@click.argument("name", metavar="[MISSION|ITEM]", required=False)
@click.argument("values", metavar="[ANSWER]...", nargs=-1)
@click.option("--allow", "decision", flag_value="once", help="Grant a permission request, once.")
@click.option(
    "--always", "decision", flag_value="always", help="Grant it, and similar requests, in the whole project."
)
@click.option("--reject", "decision", flag_value="reject", help="Reject it, or dismiss a dropped question.")
@click.option("--message", help="Tell the agent why it was rejected.")
@click.option("-l", "--list", "only_list", is_flag=True, help="Only list the pending items.")
@all_projects_option
@scoped
def answer(
    scope: Scope,
    name: str | None,
    values: tuple[str, ...],
    decision: Decision | None,
    message: str | None,
    only_list: bool,
    every: bool,
) -> None:
    """Answer questions and permission requests, from any depth.

    With no answer given it asks you about each in turn, or lists them if there is no terminal. Give one
    ANSWER for each question of a form: an option's label or number, or free text.

    \b
      missiond answer --all
      missiond answer "Port the" PostgreSQL
      missiond answer "Port the" --reject --message "Not on the live database"
    """
    if values and decision:
        raise click.UsageError("Give an answer or a decision, not both.")
    projects = scope.projects if every else scope.get_all_projects() if name else scope.get_nearby_projects()
    pending = _find_pending_items(scope, projects, name)
    if not (values or decision):
        _show_inbox(scope, projects, pending, is_named=bool(name), may_prompt=not only_list)
        return
    scope.require_user("answer")
    kind, noun = ("permission", "permission request") if decision else ("form", "question")

    def is_dismissed(item: AttentionItem) -> bool:
        return decision == "reject" and item.state == "kept" and item.id == name

    matches = [(project_id, item) for project_id, item in pending if item.kind == kind or is_dismissed(item)]
    if not matches:
        raise CliError(
            f"No {noun} waits there. `missiond answer --list` shows what does.", code="item-not-found"
        )
    if len(matches) > 1:
        listed = "".join(f"\n  {render_question(item)}" for _, item in matches)
        raise CliError(
            f"More than one {noun} waits. Name it by its id:{listed}",
            code="ambiguous-name",
            status=ExitCode.USAGE,
        )
    ((project_id, item),) = matches
    form_answer = None if decision else _parse_form_answer(item, values)
    reply = scope.perform(
        Answer(
            workspace_id=project_id, item_id=item.id, answer=form_answer, decision=decision, message=message
        )
    )
    print_result(reply, render_question(item), mark_status(describe_delivery(reply)))


def _show_inbox(
    scope: Scope, projects: list[WorkspaceOverview], pending: _Pending, *, is_named: bool, may_prompt: bool
) -> None:
    """Prompt for `pending`, or list it. Without `is_named`, also list the other entries of `projects`."""
    entries = [
        (project, entry)
        for project in projects
        if project.needs_you and not is_named
        for entry in scope.perform(GetInbox(workspace_id=project.id)).entries
    ]
    sources = {entry.item.id: render_source(project, entry) for project, entry in entries if entry.item}
    was_prompted = (
        may_prompt and not is_json_mode() and pending and _prompt_for_items(scope, pending, sources)
    )
    parts = [part for each in entries if not (was_prompted and each[1].item) for part in render_entry(*each)]
    parts += (render_question(item) for _, item in pending if not was_prompted and item.id not in sources)
    other_count = sum(project.needs_you for project in scope.projects if project not in projects)
    if not (parts or was_prompted):
        parts.append("Nothing needs you in this project." if other_count else "Nothing needs you.")
    if other_count:
        parts.append(to_hint(f"{other_count} waiting in other projects", "answer --all"))
    listing = [{"project": project.directory, "entry": entry} for project, entry in entries]
    print_result({"items": [item for _, item in pending], "inbox": listing}, *parts)


def _find_pending_items(scope: Scope, projects: list[WorkspaceOverview], name: str | None) -> _Pending:
    """Return the pending items that `name` selects, as (project id, item) pairs."""
    projects = [project for project in projects if project.active or project.needs_you]
    pending = [
        (p.id, item) for p in projects for item in scope.perform(ListAttention(workspace_id=p.id)).items
    ]
    if name is None:
        return pending
    if name.startswith(_ITEM_PREFIXES) or any(item.id == name for _, item in pending):
        return [select_by_name("item", name, pending, lambda found: (found[1].id, ""))]
    try:
        mission = scope.find_mission(name, prefer_active=True)
    except CliError as error:
        if error.code != "mission-not-found" or not pending:
            raise
        item = pending[0][1]
        named = shorten_id(item.mission_id) if len(pending) == 1 else "MISSION"
        rest = "--allow" if len(pending) == 1 and item.kind == "permission" else shlex.quote(name)
        hint = f"To answer, name the mission first: missiond answer {named} {rest}"
        raise CliError(f"{error.message}\n{hint}", code=error.code) from None
    items = scope.perform(ListAttention(workspace_id=mission.project_id, mission_id=mission.id)).items
    return [(mission.project_id, item) for item in items]


def _parse_form_answer(item: AttentionItem, values: tuple[str, ...]) -> dict[str, AnswerValue]:
    try:
        answer = parse_answer(item.fields, values)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if answer is None:
        questions = "".join(
            f"\n  {number}. {describe_field(field)}" for number, field in enumerate(item.fields, 1)
        )
        raise click.UsageError(f"Give one answer for each question, in quotes if it has spaces:{questions}")
    return answer


def _prompt_for_items(scope: Scope, pending: _Pending, sources: dict[str, Text]) -> bool:
    """Prompt for each item. Return False if there is no interactive terminal."""
    with open_keyboard(get_console()) as keyboard:
        if keyboard is None:
            return False
        scope.require_user("answer")
        for project_id, item in pending:
            if item.id in sources:
                print_parts("", sources[item.id])
            try:
                print_parts(
                    mark_status(describe_delivery(scope.perform(trio.run(keyboard.ask, project_id, item))))
                )
            except EOFError:
                print_note("Left open.")
    return True


@click.command()
@mission_argument()
@click.argument("words", metavar="[TEXT]", required=False)
@file_option("message")
@scoped
def say(scope: Scope, name: str | None, words: str | None, file: BinaryIO | None) -> None:
    """Write to a mission's coordinator.

    \b
      missiond say "Port the" "Leave the tokenizer as it is"
      missiond say "Keep the old names"
    """
    if name is not None and words is None and file is None:
        name, words = _split_say_argument(scope, name)
    message = resolve_text(words, file, "message")
    scope.require_user("write to a coordinator")
    mission = scope.find_mission(name, prefer_active=True)
    reply = scope.perform(
        Say(workspace_id=mission.project_id, mission_id=mission.id, request_id=new_request_id(), text=message)
    )
    print_result(
        reply,
        "The message is in the coordinator's inbox.",
        to_hint("Read its reply", f"read {shorten_id(mission.id)}"),
    )


def _split_say_argument(scope: Scope, argument: str) -> tuple[str | None, str]:
    """Return (mission name, message). `argument` is the message unless stdin provides one."""
    if argument == "-":
        return None, argument
    if not sys.stdin.isatty() and (piped := read_text(sys.stdin.buffer, "message").strip()):
        return argument, piped
    if named := filter_by_prefix(
        argument, scope.list_active(scope.get_nearby_projects()), lambda m: (m.id, m.label)
    ):
        form = f"missiond say {shorten_id(named[0].id)} TEXT"
        raise click.UsageError(f"“{argument}” names a mission. Give the message too: {form}")
    return None, argument


@click.command()
@mission_argument()
@click.option("--language", default="en", metavar="TAG", help="Of the briefing, such as de or pt-BR.")
@click.option("--again", is_flag=True, help="Ask although an earlier request is unanswered.")
@click.option("-w", "--wait", is_flag=True, help="Wait for the briefing, and print it.")
@scoped
def update(scope: Scope, name: str | None, language: str, again: bool, wait: bool) -> None:
    """Ask the coordinator for a briefing.

    \b
      missiond update --wait
    """
    mission = scope.find_mission(name, prefer_active=True)
    request = RequestUpdate(
        workspace_id=mission.project_id,
        mission_id=mission.id,
        request_id=new_request_id(),
        language=language,
        confirm=again,
    )
    reply = scope.perform(request)
    if not wait:
        sent = (
            "The request was sent."
            if reply.update.state != "doubtful"
            else "The request may not have arrived."
        )
        return print_result(
            reply, sent, to_hint("Read the briefing when it comes", f"show {shorten_id(mission.id)}")
        )
    while True:
        view = scope.get_view(mission.project_id, mission.id)
        answered = any(each.request_id == reply.update.request_id for each in view.mission.briefing_responses)
        if answered or view.mission.summary is not None:
            return print_result(view, views.render_title(mission), *views.render_summary(view.mission))
        if view.mission.run_state != "running" or view.activity.stalls or view.activity.needs_you:
            state = describe_mission(view.mission, view.activity).text
            raise CliError(
                f"No briefing has come, and the mission's state is: {state}.", status=ExitCode.UNFINISHED
            )
        time.sleep(_POLL_INTERVAL_S)


@click.command()
@mission_argument()
@task_option
@scoped
def recover(scope: Scope, name: str | None, task: str | None) -> None:
    """Nudge an idle coordinator, or an agent that has not reported.

    \b
      missiond recover
      missiond recover "Port the" --task lexer
    """
    mission = scope.find_mission(name, prefer_active=True)
    key = find_task(mission, task).key if task else None
    reply = scope.perform(
        Recover(
            workspace_id=mission.project_id,
            mission_id=mission.id,
            target="report" if key else "coordinator",
            task_key=key,
        )
    )
    print_result(
        reply, "The runtime accepted the nudge.", to_hint("Follow it", f"watch {shorten_id(mission.id)}")
    )
