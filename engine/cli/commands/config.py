"""The `config` commands: settings, preferences and subagent depth."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.console import RenderableType

from missiond_protocol.api.preferences import GetPreferences, Preferences, RepairPreferences, ResetPreferences
from missiond_protocol.api.server import GetSettings, SettingsStatus
from missiond_protocol.api.workspaces import GetCatalog, GetSubagentDepth, SetSubagentDepth
from missiond_protocol.errors import MissionError
from missiond_protocol.selection import Execution

from ...common.config import Config, get_config_path, load_config, redact_config
from ...display.display_text import Phrase, describe_overridden_depth, format_selection
from ...rules import selection
from .. import preferences
from ..connection import Connection, perform_once
from ..exits import CliError
from ..options import confirm, data_option, json_option, scoped, yes_option
from ..output import (
    AWAITING_OPENCODE,
    build_grid,
    mark_status,
    print_note,
    print_result,
    show_spinner,
    to_heading,
    to_line,
)
from ..scope import Scope
from ..spec import COORDINATOR, find_playbook, get_role_keys, parse_selection, resolve_checks

_NOT_SET = "not set"
_TASK_MODE = "task-mode"

playbook_option = click.option("-p", "--playbook", metavar="NAME", help="Apply it to this playbook only.")


@click.group()
def config() -> None:
    """Settings, default agents and models, and subagent depth.

    \b
      missiond config show
      missiond config set tasks anthropic/claude-haiku-4-5
      missiond config depth 3
    """


@config.command()
@json_option
@data_option
def show(data: Path | None) -> None:
    """Show the settings, and mark those that differ in the running daemon. Secrets are hidden."""
    loaded = load_config(data=data)
    settings, status = redact_config(loaded), _read_daemon_settings(loaded)
    effective = dict(_flatten_settings("", status.settings if status else settings))
    rows = []
    for name, value in _flatten_settings("", settings):
        text = _format_setting(value)
        if effective.get(name) != value:
            text += f" (the running daemon: {_format_setting(effective.get(name))})"
        rows.append((name, to_line(text, "dim") if text == _NOT_SET else text))
    print_result(
        {"file": str(get_config_path()), "settings": settings, "daemon": status},
        to_line(f"# {get_config_path()}", "dim"),
        build_grid(rows),
        *_describe_unapplied(status),
    )


def _format_setting(value: object) -> str:
    return _NOT_SET if value is None else msgspec.json.encode(value).decode()


def _read_daemon_settings(loaded: Config) -> SettingsStatus | None:
    """Return the daemon's settings, or None if none runs. The request makes it reload the file."""
    if not (daemon := Connection(loaded.data_dir).find_daemon()):
        return None
    try:
        return perform_once(daemon, GetSettings())
    except MissionError as error:
        return SettingsStatus(settings=redact_config(loaded), error=error.message)


def _describe_unapplied(status: SettingsStatus | None) -> Iterator[RenderableType]:
    if status and status.error:
        yield mark_status(Phrase(f"The running daemon may have other settings: {status.error}", "bad"))
    if status and status.restart_required:
        names = ", ".join(status.restart_required)
        yield mark_status(Phrase(f"Needs a restart (`missiond shutdown`): {names}", "attention"))


def _flatten_settings(prefix: str, settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(f"{prefix}{name}.", value)
        else:
            yield prefix + name, value


@config.command()
@json_option
def path() -> None:
    """Print the path of the settings file."""
    print_result({"file": str(get_config_path())}, str(get_config_path()))


@config.command()
@json_option
def edit() -> None:
    """Open the settings file in your editor, and check it afterwards."""
    file = get_config_path()
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        file.touch(mode=0o600)
    click.edit(filename=str(file))
    status = _read_daemon_settings(load_config())
    print_result(
        {"file": str(file), "daemon": status}, "The settings are valid.", *_describe_unapplied(status)
    )


@config.command()
@scoped
def defaults(scope: Scope) -> None:
    """Show the agents, models and task mode that new missions get."""
    scopes = {
        "project" if each.project_id else "user": each.preferences for each in preferences.read_scopes(scope)
    }
    parts: list[RenderableType] = [to_line("A project's choice comes before yours.", "dim")]
    for name, stored in scopes.items():
        parts += [
            to_heading("This project" if name == "project" else "All your projects"),
            _render_defaults(stored),
        ]
    print_result(scopes, *parts)


def _render_defaults(stored: Preferences) -> RenderableType:
    general = stored.defaults
    slots: dict[str, Execution | str | None] = {
        COORDINATOR: general.coordinator or "inherited",
        "tasks": general.tasks or "inherited",
        _TASK_MODE: general.task_mode or "inherited",
        "checks": "\n".join(general.checks or ()),
        "setup": general.setup,
    }
    for playbook, overrides in stored.playbooks.items():
        exceptions = {COORDINATOR: overrides.coordinator, **overrides.roles, _TASK_MODE: overrides.task_mode}
        slots |= {f"{playbook}: {slot}": value for slot, value in exceptions.items()}
    return build_grid(
        (slot, format_selection(value) if isinstance(value, Execution) else value)
        for slot, value in slots.items()
    )


@config.command("set")
@click.argument("slot")
@click.argument("choices", metavar="CHOICE...", nargs=-1, required=True)
@playbook_option
@preferences.project_option
@scoped
def set_default(
    scope: Scope, slot: str, choices: tuple[str, ...], playbook: str | None, project: bool
) -> None:
    """Set a default for new missions.

    SLOT is coordinator, tasks or task-mode; with --playbook, one of its roles takes the place of tasks.
    CHOICE is AGENT, PROVIDER/MODEL or AGENT@PROVIDER/MODEL, optionally after RUNTIME:; a built-in runtime
    such as codex; `default` for the runtime's own; or `inherit`.
    For task-mode it is native, independent, auto or inherit.

    The slots checks and setup take shell commands, or `inherit`. They always belong to this project.

    \b
      missiond config set coordinator plan@openai/gpt-5#high
      missiond config set validator inherit --playbook debug --project
      missiond config set checks "ruff check" "pytest -q"
    """
    choice, *more_choices = choices
    if more_choices and slot != "checks":
        raise click.UsageError(f"{slot} takes one value. Put it in quotes.")
    if slot in ("checks", "setup"):
        if playbook:
            raise click.UsageError(f"{slot} applies to every playbook. Leave out --playbook.")
        scope.require_user("give a command for missiond to run")
        commands = (
            None if choices == ("inherit",) else resolve_checks(choices) if slot == "checks" else choice
        )
        return _store_default(scope, ["defaults", slot], commands, project=True)
    paths = {COORDINATOR: [COORDINATOR], _TASK_MODE: ["taskMode"]}
    if playbook:
        paths |= {role: ["roles", role] for role in get_role_keys(find_playbook(scope, playbook))}
    else:
        paths["tasks"] = ["tasks"]
    if slot not in paths:
        raise click.UsageError(f"There is no slot “{slot}”. There are: {', '.join(paths)}.")
    if slot == _TASK_MODE and choice not in ("native", "independent", "auto", "inherit"):
        raise click.UsageError("The task mode is native, independent, auto or inherit.")
    value = None if choice == "inherit" else choice if slot == _TASK_MODE else parse_selection(choice)
    _store_default(
        scope,
        [*(["playbooks", playbook] if playbook else ["defaults"]), *paths[slot]],
        value,
        project=project,
    )
    if isinstance(value, Execution) and selection.is_specific(value):
        _warn_if_unavailable(scope, value, as_subagent=False if slot == COORDINATOR else None)
    return None


def _store_default(scope: Scope, path: list[str], value: object, *, project: bool) -> None:
    stored = preferences.read_scope(scope, scope.ensure_project() if project else None)
    changed = stored.change(scope, path, value)
    print_result({"preferences": changed}, _render_defaults(changed or Preferences()))


def _warn_if_unavailable(scope: Scope, choice: Execution, *, as_subagent: bool | None) -> None:
    """Warn if the catalog lacks `choice`. This is not an error, since another project may have it."""
    with suppress(MissionError), scope.open_temporarily() as project_id:
        with show_spinner(AWAITING_OPENCODE):
            catalog = scope.perform(GetCatalog(workspace_id=project_id, runtime=choice.runtime))
        try:
            selection.check_execution(catalog, choice, as_subagent=as_subagent)
        except MissionError as error:
            print_note(f"It is saved, but a mission in this directory would be rejected: {error}")


@config.command()
@playbook_option
@preferences.project_option
@yes_option
@scoped
def reset(scope: Scope, playbook: str | None, project: bool, yes: bool) -> None:
    """Clear the default agents and models, or those of one playbook."""
    confirm(f"Clear the default agents and models{f' of {playbook}' if playbook else ''}?", yes=yes)
    reply = scope.perform(
        ResetPreferences(workspace_id=scope.ensure_project() if project else None, playbook=playbook)
    )
    print_result(reply, _render_defaults(reply.preferences or Preferences()))


@config.command()
@preferences.project_option
@yes_option
@scoped
def repair(scope: Scope, project: bool, yes: bool) -> None:
    """Show preferences that cannot be read, and discard them."""
    project_id = scope.ensure_project() if project else None
    reply = scope.perform(GetPreferences(workspace_id=project_id))
    if reply.unreadable is None:
        return print_result(reply, "The preferences are valid.")
    print_note(reply.unreadable)
    confirm("Discard these preferences, with any briefs in them?", yes=yes)
    return print_result(
        scope.perform(RepairPreferences(workspace_id=project_id, unreadable=reply.unreadable)), "Discarded."
    )


@config.command()
@click.argument("value", metavar="[N|inherit]", required=False)
@scoped
def depth(scope: Scope, value: str | None) -> None:
    """Show or set how deeply subagents may nest in this directory.

    It edits OpenCode's own configuration here, and so affects every conversation in the directory.
    """
    if value is not None and not re.fullmatch(r"inherit|[0-9]{1,8}", value):
        raise click.UsageError("The depth is a whole number, or `inherit`.")
    with scope.open_temporarily() as project_id:
        found = scope.perform(GetSubagentDepth(workspace_id=project_id))
        if value is not None:
            if not found.available:
                raise CliError(
                    "The depth cannot be set from here: OpenCode declares none, or is on another machine."
                )
            requested_depth = None if value == "inherit" else int(value)
            found = scope.perform(
                SetSubagentDepth(
                    workspace_id=project_id, depth=requested_depth, expectation=found.expectation
                )
            )
    upper_bound = f"to {found.maximum}" if found.maximum is not None and found.maximum < 10**9 else "or more"
    rows = [
        ("Depth", "unknown" if found.effective is None else str(found.effective)),
        ("Set here", "no, inherited" if found.override is None else str(found.override)),
        ("Range", None if found.minimum is None else f"{found.minimum} {upper_bound}"),
        ("File", found.file),
    ]
    parts: list[RenderableType] = [build_grid(rows)]
    if found.override is not None and found.effective not in (None, found.override):
        parts.append(mark_status(Phrase(describe_overridden_depth(found), "attention")))
    print_result(found, *parts)
