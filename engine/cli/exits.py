"""Exit codes and command errors."""

from enum import IntEnum
from typing import IO, Any

import click

from .sanitizing import encode_safe_json, sanitize

JSON_MODE_KEY = "missiond.json"


class ExitCode(IntEnum):
    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    UNFINISHED = 3
    """The mission is stopped or paused, or needs input and there is no terminal."""
    INTERRUPTED = 130
    TERMINATED = 143


def is_json_mode() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(JSON_MODE_KEY))


def print_json(value: object) -> None:
    """Print `value` as UTF-8 JSON, regardless of the locale."""
    click.echo(encode_safe_json(value).encode())


class CliError(click.ClickException):
    """A user-facing error. With `--json` it is also printed in the HTTP API's error format."""

    def __init__(self, message: str, *, code: str | None = None, status: ExitCode = ExitCode.FAILED) -> None:
        super().__init__(message)
        self.code = code
        self.exit_code = status  # type: ignore[misc]
        self._as_json = is_json_mode()

    def show(self, file: IO[Any] | None = None) -> None:
        if self._as_json:
            print_json({"error": self.message.encode(errors="replace").decode(), "code": self.code})
        click.echo(f"Error: {sanitize(self.message)}", err=True)
