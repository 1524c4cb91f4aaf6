"""The `git` command, bound to one directory."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import CompletedProcess

import trio

from missiond_protocol.errors import InvalidInput, Unavailable

from .errors import create_git_error, translate_os_errors
from .process import run_process

REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
)
"""Git sets these for its hooks, so a daemon that a hook started inherits them."""


@dataclass(frozen=True)
class Git:
    """Runs Git at the root of a checkout. Derive variants with `at` and `dataclasses.replace`."""

    directory: str
    inline: bool = False
    """Block the event loop instead of waiting, which keeps a virtual clock exact."""
    timeout_s: float = 120
    variables: Mapping[str, str] = field(default_factory=dict)
    process_tag: str | None = None

    def at(self, directory: str | Path) -> Git:
        """Return a runner for `directory`, which may be relative to this one's. `variables` are dropped."""
        return replace(self, directory=str(Path(self.directory, directory)), variables={})

    async def run(self, *arguments: str, stdin: bytes = b"") -> CompletedProcess[bytes]:
        """Run a command, and return its result whatever its exit status."""
        # The ceiling stops Git from treating a broken checkout as part of an enclosing repository.
        variables = {"GIT_CEILING_DIRECTORIES": os.path.dirname(self.directory), "GIT_OPTIONAL_LOCKS": "0"}
        try:
            return await run_process(
                ["git", "-C", self.directory, *arguments],
                environment=get_base_environment() | variables | {"LANGUAGE": "en", **self.variables},
                timeout_s=self.timeout_s,
                stdin=stdin,
                tag=self.process_tag,
                inline=self.inline,
            )
        except TimeoutError:
            message = (
                f"git {arguments[0]} in {self.directory} was killed after its timeout of {self.timeout_s:g} s. "
                "Run it there to see what it waits for, then retry."
            )
            raise Unavailable("git-failed", message) from None
        except OSError as error:
            message = (
                f"Worktrees need the git program, which cannot be run: {error.strerror}. "
                "Install Git on the daemon's PATH."
            )
            raise InvalidInput("worktree-unavailable", message) from None

    async def read_bytes(self, *arguments: str, stdin: bytes = b"", max_status: int = 0) -> bytes:
        """Return the command's stdout. Raise `Conflict` if its exit status is above `max_status`."""
        result = await self.run(*arguments, stdin=stdin)
        if not 0 <= result.returncode <= max_status:
            raise create_git_error(arguments[0], self.directory, result.stderr)
        return result.stdout

    async def read_text(self, *arguments: str, max_status: int = 0) -> str:
        return os.fsdecode(await self.read_bytes(*arguments, max_status=max_status)).removesuffix("\n")

    async def read_records(
        self, *arguments: str, paths: Iterable[str] = (), max_status: int = 0
    ) -> list[str]:
        """Return the records of a command that was given `-z`. `paths` go to its stdin in that format."""
        stdin = b"".join(os.fsencode(path) + b"\0" for path in paths)
        output = await self.read_bytes(*arguments, stdin=stdin, max_status=max_status)
        return [record for record in os.fsdecode(output).split("\0") if record]

    async def get_git_path(self, name: str) -> Path:
        """Return the absolute path of `name` in the Git directory, such as `index` or `hooks`."""
        return Path(self.directory, await self.read_text("rev-parse", "--git-path", name))

    async def run_blocking[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Call a `function` that does file I/O, on a thread unless `inline` is set."""
        with translate_os_errors():
            return (
                function(*arguments) if self.inline else await trio.to_thread.run_sync(function, *arguments)
            )


def get_base_environment() -> dict[str, str]:
    """Return the environment for Git and its hooks: no inherited repository, and no prompt."""
    inherited = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    return inherited | {"GIT_TERMINAL_PROMPT": "0"}
