"""Where checkouts and Git directories are. These functions read files, and start no process."""

import os
from contextlib import suppress
from pathlib import Path


def is_checkout_root(directory: str | Path) -> bool:
    return os.path.exists(Path(directory, ".git"))


def find_checkout_root(directory: str) -> str:
    """Return the root of the checkout that contains `directory`, or `directory` itself outside Git."""
    path = Path(directory)
    return str(next(filter(is_checkout_root, (path, *path.parents)), path))


def find_git_directory(root: str | Path) -> Path | None:
    """Return the Git directory of the checkout at `root`. For a linked worktree, that is its private one."""
    path = Path(root, ".git")
    try:
        if not path.is_dir():
            path = Path(root, _read_path(path).removeprefix("gitdir: "))
        return path.resolve(strict=True)
    except OSError, ValueError:
        return None


def find_common_directory(root: str) -> Path | None:
    """Return the Git directory that the checkout at `root` shares with the repository's other worktrees."""
    if path := find_git_directory(root):
        with suppress(OSError, ValueError):
            return (path / _read_path(path / "commondir")).resolve(strict=True)
    return path


def find_worktree_metadata(root: str, worktree: str) -> Path | None:
    """Return the private Git directory of `worktree` in the repository at `root`, even if `worktree` is broken."""
    common_directory = find_common_directory(root)
    for link in common_directory.glob("worktrees/*/gitdir") if common_directory else ():
        with suppress(OSError, ValueError):
            if (link.parent / _read_path(link)).parent.resolve() == Path(worktree).resolve():
                return link.parent
    return None


def _read_path(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip()
