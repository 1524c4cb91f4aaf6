"""Translation of Git and file system failures into errors that state a cause and a next step."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from missiond_protocol.errors import Conflict

_MAX_OUTPUT_LENGTH = 500
_MAX_LISTED_PATHS = 10
_DEFAULT_HINT = "Run `git status` and `git fsck` there, fix what they report, then retry."
_HINTS = {
    r"No space left|quota exceeded": "The disk is full. Free some space, then retry.",
    r"dubious ownership": "Another user owns the repository. If you trust it, add it to `safe.directory`.",
    r"\.lock': File exists|could not lock": (
        "Another Git process holds a lock. Wait for it, or delete the lock file if none is running."
    ),
    r"cannot lock ref": "Another branch conflicts with that name. Rename it with `git branch -m`.",
    r"not a git repository|invalid gitfile|gitfile format|commondir": (
        "The link between the checkout and its repository is broken. Run `git worktree repair` in the project."
    ),
    r"cannot change to": "The directory was moved or deleted. Restore it, then retry.",
    r"index file|bad signature": "The index is corrupt. Delete the index file, then run `git reset` there.",
    r"filter.*failed|git-lfs": "A checkout filter such as Git LFS failed. Check that it is on the daemon's PATH.",
    r"Authentication failed|could not read Username|publickey|unable to access": (
        "The remote is unreachable, or needs credentials. Check that `git fetch` works without a prompt."
    ),
    r"Permission denied|Read-only file system": "Give the daemon's user write access to that path, then retry.",
    r"bad config": "A Git configuration file is invalid. Correct it, then retry.",
}


def create_git_error(subcommand: str, directory: str, stderr: bytes) -> Conflict:
    """Build the error for a Git `subcommand` that exited with a non-zero status in `directory`."""
    output = format_output(stderr)
    return Conflict("git-failed", f"git {subcommand} failed in {directory}: {output}. {_find_hint(output)}")


@contextmanager
def translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = _find_hint(str(error), "Check that path, then retry.")
        raise Conflict("git-failed", f"A file operation failed: {error}. {hint}") from None


def format_output(output: bytes) -> str:
    """Return the end of `output` as one line."""
    return " ".join(output.decode(errors="replace").split())[-_MAX_OUTPUT_LENGTH:].rstrip(".") or "no output"


def format_path(path: str) -> str:
    """Escape the bytes of `path` that are not UTF-8, which JSON cannot carry."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def format_paths(paths: Sequence[str]) -> str:
    omitted_count = len(paths) - _MAX_LISTED_PATHS
    listed = ", ".join(map(format_path, paths[:_MAX_LISTED_PATHS]))
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def _find_hint(output: str, default: str = _DEFAULT_HINT) -> str:
    return next((hint for pattern, hint in _HINTS.items() if re.search(pattern, output)), default)
