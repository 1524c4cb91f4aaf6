"""The `show`, `read` and `export` commands."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from rich.console import RenderableType
from rich.text import Text

from missiond_protocol.api.missions import MissionView
from missiond_protocol.api.people import ListAttention, ReadConversation
from missiond_protocol.conversation import Message
from missiond_protocol.mission import MissionMap
from missiond_protocol.plan import Task
from missiond_protocol.plan_file import export_plan, format_plan_file

from ...display.display_text import format_timestamp
from ..branch import render_branch_report
from ..exits import CliError, is_json_mode
from ..options import mission_argument, scoped
from ..output import get_time_ms, print_note, print_result, to_heading, to_line, to_text
from ..prose import Prose
from ..sanitizing import encode_safe_json, sanitize_line
from ..scope import Scope, select_by_name
from ..views import mission as views
from ..views.document import render_markdown
from ..views.task import render_task
from ..views.tree import Tree, build_session_rows

_PAGE_SIZE = 200
_MAX_PREVIEW_LENGTH = 120
_SPEAKERS = {
    "person": "You",
    "mission": "missiond",
    "subagent-call": "Its parent",
    "subagent-result": "A subagent's result",
    "shell-result": "A shell's result",
    "runtime": "The runtime",
    None: "Agent",
}

task_option = click.option("-t", "--task", metavar="TASK", help="A task, by the start of its key or title.")


@click.command()
@mission_argument()
@task_option
@click.option("--sessions", is_flag=True, help="The tree of all its sessions, with state and cost.")
@click.option("-v", "--details", is_flag=True, help="Add the notes, plan changes, profiles and ids.")
@scoped
def show(scope: Scope, name: str | None, task: str | None, sessions: bool, details: bool) -> None:
    """Show a mission's state, or its result.

    \b
      missiond show
      missiond show "Port the" --task lexer
      missiond show --sessions
    """
    mission = scope.find_mission(name)
    view = scope.get_view(mission.project_id, mission.id)
    if task:
        found = find_task(view.mission, task)
        return print_result(
            {"task": found, "activity": view.activity.tasks.get(found.key)}, *render_task(view, found)
        )
    if sessions:
        rows = build_session_rows(view, get_time_ms())
        return print_result(
            view, views.render_title(mission), Tree(rows) if rows else "No session is observed."
        )
    items = []
    if view.activity.needs_you:
        items = scope.perform(ListAttention(workspace_id=mission.project_id, mission_id=mission.id)).items
    parts = list(views.render_overview(view, items, get_time_ms()))
    parts += render_branch_report(scope, mission)
    if details:
        parts += views.render_details(view.mission)
    if steps := list(views.render_next_steps(view)):
        parts += ["", *steps]
    return print_result(view, *parts)


def find_task(mission: MissionMap, name: str) -> Task:
    return select_by_name("task", name, mission.tasks, lambda task: (task.key, task.title))


@click.command()
@mission_argument()
@task_option
@click.option("-s", "--session", metavar="ID", help="Any session from `missiond show --sessions`.")
@click.option("-n", "--last", type=click.IntRange(1), default=30, metavar="N", help="How many messages (30).")
@click.option("--tools", is_flag=True, help="Show each tool call whole, with its output.")
@scoped
def read(
    scope: Scope, name: str | None, task: str | None, session: str | None, last: int, tools: bool
) -> None:
    """Read a conversation: the coordinator's, a task's or any other.

    \b
      missiond read
      missiond read "Port the" --task lexer --tools
    """
    if task and session:
        raise click.UsageError("Give --task or --session, not both.")
    mission = scope.find_mission(name)
    session_id = _resolve_session_id(scope.get_view(mission.project_id, mission.id), task, session)
    messages: list[Message] = []
    queued: list[Message] = []
    cursor = None
    while True:
        page = scope.perform(
            ReadConversation(
                workspace_id=mission.project_id,
                mission_id=mission.id,
                session_id=session_id,
                limit=min(_PAGE_SIZE, last - len(messages)),
                cursor=cursor,
            )
        )
        messages += page.messages
        queued += page.queued
        cursor = page.cursor
        if not (cursor and page.messages and len(messages) < last):
            break
    messages.reverse()
    parts = [part for message in messages for part in _render_message(message, whole=tools)]
    for message in queued:
        parts += [
            *_render_message(message, whole=tools),
            to_line("Queued: it has not been read yet.", "yellow"),
        ]
    print_result(
        {"sessionID": session_id, "messages": messages, "queued": queued},
        *parts or ["Nothing has been said yet."],
    )


def _resolve_session_id(view: MissionView, task: str | None, session: str | None) -> str:
    if session:
        known = [each.session_id for each in view.activity.sessions if each.session_id.startswith(session)]
        return (
            select_by_name("session", session, known, lambda session_id: (session_id, ""))
            if known
            else session
        )
    if not task:
        return view.mission.coordinator_session_id
    found = find_task(view.mission, task)
    observed = view.activity.tasks.get(found.key)
    if observed and observed.sessions:
        return observed.sessions[-1].session_id
    if found.actor_session_id:
        return found.actor_session_id
    raise CliError(f"No conversation is known to belong to the task {found.key}.", code="session-not-found")


def _render_message(message: Message, *, whole: bool) -> Iterator[RenderableType]:
    metadata = [format_timestamp(message.created_at), message.agent, message.model]
    yield Text.assemble(
        to_heading(_SPEAKERS[message.origin]),
        "  ",
        to_line(" · ".join(str(each) for each in metadata if each), "dim"),
    )
    if message.text.strip():
        yield Prose(message.text) if message.role == "assistant" else to_text(message.text.strip())
    for call in message.tool_calls:
        arguments = sanitize_line(msgspec.json.encode(call.input).decode())
        preview = (
            arguments
            if whole or len(arguments) <= _MAX_PREVIEW_LENGTH
            else arguments[:_MAX_PREVIEW_LENGTH] + "…"
        )
        state = "" if call.status == "completed" else f" ({call.status})"
        yield Text.assemble(
            to_line(f"→ {call.name}{state}", "red" if call.status == "error" else "cyan"),
            " ",
            (preview, "dim"),
        )
        if whole and call.output:
            yield to_text(call.output.rstrip(), "dim")
    if message.error:
        yield to_text(message.error, "red")


@click.command()
@mission_argument()
@click.option("--format", "kind", type=click.Choice(["markdown", "json"]), help="By default, markdown.")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write it to a new file."
)
@click.option("--plan", "as_plan", is_flag=True, help="Write its tasks as a plan file, for `run --plan`.")
@scoped
def export(scope: Scope, as_plan: bool, name: str | None, kind: str | None, output: Path | None) -> None:
    """Export a whole mission as Markdown or JSON.

    \b
      missiond export "Port the" -o mission.md
      missiond export --json
      missiond export --plan -o plan.toml
    """
    mission = scope.find_mission(name)
    view = scope.get_view(mission.project_id, mission.id)
    as_json = kind == "json" or (
        kind is None and (is_json_mode() or bool(output and output.suffix == ".json"))
    )
    document = encode_safe_json(view) + "\n" if as_json else render_markdown(view)
    if as_plan:
        if not (file := export_plan(view.mission)).tasks:
            raise CliError("This mission has no tasks, so it has no plan to export.")
        document = encode_safe_json(file) + "\n" if as_json else format_plan_file(file)
    if output is None:
        return click.echo(document.encode(), nl=False)
    if output.exists():
        raise CliError(f"{output} exists already. Remove it, or name another file.")
    if not output.parent.is_dir():
        raise CliError(f"{output} cannot be written: there is no directory {output.parent}.")
    output.write_text(document, encoding="utf-8")
    return print_note(f"Wrote {output}")
