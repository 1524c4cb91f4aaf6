"""Options and input helpers shared by the commands."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO

import click
from click.shell_completion import CompletionItem

from missiond_protocol.errors import MissionError

from .exits import JSON_MODE_KEY, CliError, ExitCode
from .output import shorten_id
from .sanitizing import sanitize, sanitize_line
from .scope import Scope

_TEXT_LIMIT_BYTES = 1024 * 1024


def combine_decorators[Command: Callable[..., Any]](
    *decorators: Callable[[Any], Any],
) -> Callable[[Command], Command]:
    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def _set_json_mode(context: click.Context, _: click.Parameter, enabled: bool) -> None:
    context.meta[JSON_MODE_KEY] = enabled


json_option = click.option(
    "--json",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_set_json_mode,
    help="Print the result as JSON.",
)
data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The daemon's data directory.",
)
directory_option = click.option(
    "-C",
    "--dir",
    "directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The project. By default, the current directory.",
)
all_projects_option = click.option(
    "-a", "--all", "every", is_flag=True, help="Every project, not only this one."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")


def scoped(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--dir`, `--json` and `--data`, and call it with its `Scope`."""

    @directory_option
    @json_option
    @data_option
    @wraps(command)
    def with_scope(data: Path | None, directory: Path | None, **arguments: Any) -> None:
        command(Scope(data, directory), **arguments)

    return with_scope


def mission_argument[Command: Callable[..., Any]](*, required: bool = False) -> Callable[[Command], Command]:
    metavar = "MISSION" if required else "[MISSION]"
    return click.argument("name", metavar=metavar, required=required, shell_complete=_complete_mission)


def _complete_mission(context: click.Context, _: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Complete mission ids without starting a daemon or printing an error."""
    try:
        scope = Scope(context.params.get("data"), context.params.get("directory"))
        projects = scope.get_nearby_projects() if scope.find_daemon() else []
        pages = [
            next(scope.list_pages(project.id, match=prefix or None, outline=True)) for project in projects
        ]
    except MissionError, CliError, OSError:
        return []
    missions = [mission for page in pages for mission in page.missions]
    return [
        CompletionItem(max(shorten_id(m.id), m.id[: len(prefix)]), help=sanitize_line(m.label))
        for m in missions
    ]


def file_option[Command: Callable[..., Any]](what: str) -> Callable[[Command], Command]:
    return click.option("-f", "--file", type=click.File("rb"), help=f"Read the {what} from a file.")


def resolve_text(argument: str | None, file: BinaryIO | None, what: str) -> str:
    """Return the text from `argument`, `file` or stdin. `what` names it in error messages."""
    if argument is not None and file is not None:
        raise click.UsageError(f"Give the {what} as an argument or with --file, not both.")
    if file is None and (argument == "-" or (argument is None and not sys.stdin.isatty())):
        file = sys.stdin.buffer
    text = (read_text(file, what) if file else argument or "").strip()
    if not text:
        raise click.UsageError(f"Give the {what}: as an argument, with --file, or on standard input.")
    return text


def read_text(file: BinaryIO, what: str, limit_bytes: int = _TEXT_LIMIT_BYTES) -> str:
    raw = file.read(limit_bytes + 1)
    if len(raw) > limit_bytes:
        raise CliError(f"{file.name} is too long to be the {what}.", status=ExitCode.USAGE)
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise CliError(f"{file.name} is not UTF-8 text. Save it as UTF-8.", status=ExitCode.USAGE)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.UsageError(f"{question} There is no terminal to ask at, so confirm with --yes.")
    click.confirm(sanitize(question), abort=True, err=True)
