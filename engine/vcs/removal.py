"""Removal of a worktree. What exists only there is moved to a recovery directory first."""

import os
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trio

from missiond_protocol.errors import Conflict

from .checkout import Checkout
from .command import Git
from .copies import remove_excludes_config
from .errors import format_path
from .layout import find_worktree_metadata
from .submodules import has_unique_commits
from .unique_files import list_unique_paths

_DELETION_THREAD_COUNT = 4
_RECOVERED_MODULES = ".git-modules"


async def remove_worktree(
    git: Git, checkout: Checkout, recovery_directory: Path, lock: trio.Lock, *, keep_all_files: bool = False
) -> list[str]:
    """Remove the worktree but not its branch, and return the paths that were moved to `recovery_directory`.

    The caller has checked that nothing is uncommitted, or passes `keep_all_files`, which needs no intact
    worktree.
    """
    root = Path(checkout.directory)
    metadata = find_worktree_metadata(git.directory, checkout.directory)
    if metadata and (metadata / "locked").exists():
        raise Conflict(
            "worktree-busy", f"The worktree {root} is locked. Run `git worktree unlock` on it first."
        )
    if keep_all_files:
        paths = sorted(set(await git.run_blocking(os.listdir, root)) - {".git"} | _find_own_repository(root))
        if metadata:
            await _keep_detached_head(git, checkout, metadata)
    else:
        paths = await list_unique_paths(git.at(root), git)
    moves = {path: root / path for path in paths}
    if metadata and await has_unique_commits(git, metadata / "modules"):
        moves[_RECOVERED_MODULES] = metadata / "modules"
    try:
        await git.run_blocking(_move_paths, moves, recovery_directory)
        await delete_worktree(git, checkout, lock)
    except Conflict as error:
        if recovery_directory.exists():
            raise Conflict(error.code, f"{error} Files were already moved to {recovery_directory}.") from None
        raise
    return [format_path(path) for path in moves]


async def delete_worktree(git: Git, checkout: Checkout, lock: trio.Lock) -> None:
    """Delete the worktree's files and metadata unconditionally.

    `git worktree remove` refuses a worktree with submodules, and fails if any other worktree is corrupt.
    """
    metadata = find_worktree_metadata(git.directory, checkout.directory)
    await git.run_blocking(_delete_tree, Path(checkout.directory))
    if metadata:
        async with lock:
            await remove_excludes_config(git, metadata)
            await git.run_blocking(_delete_tree, metadata)


def _find_own_repository(root: Path) -> set[str]:
    """Return `.git` if it is a repository, as after `git init` in a broken worktree, and not the usual link."""
    return {".git"} if (root / ".git").is_dir() else set()


async def _keep_detached_head(git: Git, checkout: Checkout, metadata: Path) -> None:
    head = (metadata / "HEAD").read_text(errors="replace").strip() if (metadata / "HEAD").is_file() else ""
    if re.fullmatch(r"[0-9a-f]{40,64}", head) and not (await git.run("cat-file", "-e", head)).returncode:
        await git.read_text("update-ref", f"{checkout.ref}-detached-{head[:8]}", head)


def _move_paths(moves: dict[str, Path], recovery_directory: Path) -> None:
    for name, source in moves.items():
        recovery_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (recovery_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, recovery_directory / name)


def _delete_tree(root: Path) -> None:
    if not root.exists():
        return
    if root.is_symlink():
        raise OSError(f"{root} is a symbolic link")
    try:
        # Deleting is bound by system calls, which run in parallel on threads.
        with ThreadPoolExecutor(_DELETION_THREAD_COUNT) as pool, os.scandir(root) as entries:
            list(
                pool.map(shutil.rmtree, [each.path for each in entries if each.is_dir(follow_symlinks=False)])
            )
        shutil.rmtree(root)
    except PermissionError:  # Some package managers make their directories read-only.
        for directory, _, _ in root.walk():
            directory.chmod(stat.S_IRWXU)
        shutil.rmtree(root)
