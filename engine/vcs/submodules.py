"""Submodules of a worktree."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from .command import Git
from .layout import is_checkout_root

_GITLINK_PATTERN = re.compile(rb"\x00160000 (\w+) \d\t([^\0]*)")


async def list_submodules(git: Git) -> dict[str, str]:
    """Return the commit that the index records for each submodule path, initialised or not."""
    entries = _GITLINK_PATTERN.findall(b"\0" + await git.read_bytes("ls-files", "--stage", "-z"))
    return {os.fsdecode(path): commit.decode() for commit, path in entries}


async def clone_submodules(source: Git, target: Git) -> None:
    """Initialise in `target`, recursively, the submodules that are initialised in `source`.

    They are cloned from `source`, which needs no network or credentials and has the unpushed commits too.
    """
    for path, commit in (await list_submodules(target)).items():
        original, clone = source.at(path), target.at(path)
        if not is_checkout_root(original.directory) or not Path(clone.directory).is_dir():
            continue
        git_directory = await target.get_git_path(f"modules/{path}")
        await target.run_blocking(partial(git_directory.parent.mkdir, parents=True, exist_ok=True))
        await target.read_text(
            *("clone", "--quiet", "--no-checkout", "--origin=origin", f"--separate-git-dir={git_directory}"),
            *("--", original.directory, clone.directory),
        )
        if url := await original.read_text("config", "remote.origin.url", max_status=1):
            refspec = "+refs/remotes/origin/*:refs/remotes/origin/*"
            await clone.read_text("fetch", "--quiet", "--prune", "--no-recurse-submodules", "origin", refspec)
            await clone.read_text("config", "--", "remote.origin.url", url)
        if not await _has_commit(clone, commit):
            await clone.read_text("fetch", "--quiet", "origin", commit)
        await clone.read_text("checkout", "--quiet", "--detach", "--no-recurse-submodules", commit)
        await clone_submodules(original, clone)


async def has_unique_commits(project: Git, modules_directory: Path) -> bool:
    """Return whether a repository under `modules_directory` has a commit that exists nowhere else.

    A commit exists elsewhere if a remote has it, or the submodule at the same path in `project`.
    """
    for directory, subdirectories, files in modules_directory.walk():
        if "HEAD" not in files or "objects" not in subdirectories:
            continue
        subdirectories.clear()
        # GIT_WORK_TREE overrides a `core.worktree` that names a deleted directory.
        module = replace(project.at(directory), variables={"GIT_DIR": ".", "GIT_WORK_TREE": "."})
        original = project.at(directory.relative_to(modules_directory))
        commits = await module.run("rev-list", "--all", "--reflog", "--not", "--remotes")
        if commits.returncode or await has_unique_commits(original, directory / "modules"):
            return True
        if commits.stdout:
            lookup = await original.run("cat-file", "--batch-check", stdin=commits.stdout)
            if lookup.returncode or b" missing" in lookup.stdout:
                return True
    return False


async def _has_commit(git: Git, commit: str) -> bool:
    return not (await git.run("cat-file", "-e", f"{commit}^{{commit}}")).returncode
