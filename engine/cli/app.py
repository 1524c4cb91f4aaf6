"""The `missiond` command: its subcommand table, and the conversion of exceptions to error messages."""

import re
from importlib import import_module
from typing import Any

import click

from missiond_protocol.errors import InvalidInput, MissionError

from .exits import CliError, ExitCode, is_json_mode
from .sanitizing import sanitize

# Section -> module in `commands` -> the commands that it defines.
_SECTIONS = {
    "Run a mission": {"run": ["run", "watch"], "demo": ["demo"], "control": ["play", "pause", "stop"]},
    "Inspect": {
        "listing": ["ls"],
        "reading": ["show", "read", "export"],
        "usage": ["usage"],
        "dashboard": ["open"],
    },
    "Interact": {
        "people": ["answer", "say", "update", "recover"],
        "plans": ["approve", "retry"],
        "editing": ["edit", "rm"],
    },
    "Review and land": {"review": ["diff", "checks", "land", "continue"]},
    "Reuse and configure": {
        "schedule": ["schedule"],
        "brief": ["brief"],
        "worktree": ["worktree"],
        "project": ["project", "catalog", "playbooks"],
        "config": ["config"],
    },
    "Operate": {
        "daemon": ["serve", "shutdown", "backup", "migrate"],
        "restore": ["restore"],
        "prune": ["prune"],
        "doctor": ["doctor"],
        "plugin": ["plugin"],
        "integration": ["unit", "completion"],
    },
}
_MODULES = {
    name: module for section in _SECTIONS.values() for module, names in section.items() for name in names
}

_OPTION_FIELDS = ("title", "notes", "nudges", "grep", "language", "message", "runtime")
_FIELD_NAMES = {
    "objective": "The objective",
    "instructions": "The objective",
    "text": "The message",
    "requestId": "--request-id",
    "template": "--playbook",
    "coordinatorSessionId": "--coordinator",
    "clock.time": "--at",
    "clock.cron": "--cron",
    "clock.zone": "--zone",
}

_NEXT_STEPS: dict[str | None, str] = dict.fromkeys(
    ("mission-not-running", "mission-finished", "budget-exhausted"), "\n`missiond show` lists the next steps."
)

# Command names from other tools. They are suggestions, not aliases, so each command has one name.
_SYNONYMS = {
    "status": "show",
    "list": "ls",
    "ps": "ls",
    "start": "play",
    "resume": "play",
    "attach": "watch",
    "log": "read",
    "logs": "read",
    "merge": "land",
    "cancel": "stop",
    "kill": "stop",
    "delete": "rm",
    "dashboard": "open",
    "models": "catalog",
    "cost": "usage",
    "search": "ls --grep",
    "help": "--help",
}


def _name_option(message: str) -> str:
    """Replace the field path at the start of a validation error with the option that sets it."""

    def format_name(field: re.Match[str]) -> str:
        name = f"max-{field[2]}" if field[1] else field[2]
        return _FIELD_NAMES.get(name) or (f"--{name}" if field[1] or name in _OPTION_FIELDS else field[0])

    return re.sub(r"^`(budget\.)?([\w.]+)`", format_name, message)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f".commands.{_MODULES[cmd_name]}", __package__)
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            if suggestion := _SYNONYMS.get(args[0]):
                raise click.UsageError(f"No such command {args[0]!r}. Did you mean {suggestion!r}?", ctx)
            raise click.NoSuchCommand(args[0], possibilities=list(_MODULES), ctx=ctx)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in _SECTIONS.items():
            commands = [self.get_command(ctx, name) for names in modules.values() for name in names]
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:10}", c.get_short_help_str(66)) for c in commands if c])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MissionError as error:
            status = ExitCode.USAGE if isinstance(error, InvalidInput) else ExitCode.FAILED
            raise CliError(
                _name_option(error.message) + _NEXT_STEPS.get(error.code, ""), code=error.code, status=status
            ) from None
        except click.UsageError as error:
            if is_json_mode():
                raise CliError(error.format_message(), code="usage", status=ExitCode.USAGE) from None
            error.message = sanitize(error.message)  # type: ignore[misc]
            raise
        except BrokenPipeError:
            raise  # click exits silently on a closed pipe
        except OSError as error:
            is_file_error = error.filename and error.strerror
            raise CliError(f"{error.filename}: {error.strerror}." if is_file_error else str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(ExitCode.INTERRUPTED)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="missiond")
def missiond() -> None:
    """Take coding agents from an objective to a verified, landed change, with a Stop that holds.

    \b
      missiond demo                      see a whole mission, with no key needed
      missiond run "Fix the flaky test"  run your own in this directory
      missiond ls                        see what runs, and what needs you

    Name a mission by any unique start of its id or title. The daemon starts when a command needs it.
    """
