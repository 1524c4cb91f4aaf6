"""Uncommitted paths and changed lines, including the edits that `git status` hides."""

import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from missiond_protocol.api.worktrees import FileChange

from .command import Git
from .copies import filter_unchanged_copies
from .errors import format_path
from .layout import is_checkout_root
from .submodules import list_submodules
from .unique_files import CACHE_NAMES

_EXCLUDE_CACHES = [f":(exclude,glob)**/{name}/**" for name in sorted(CACHE_NAMES)]


@dataclass(frozen=True)
class Status:
    changes: list[FileChange]
    uncommitted_paths: list[str]


async def read_status(git: Git, base: str) -> Status:
    """Compare the working tree with the commit `base`, and with HEAD. Unchanged copies and caches are left out."""
    async with open_temporary_index(git) as indexed:
        paths = await _list_uncommitted_paths(indexed)
        if paths:
            await indexed.run("add", "--intent-to-add", "--all", "--ignore-errors", "--", *_EXCLUDE_CACHES)
        changes = await diff_commits(indexed, base, *([] if paths else ["HEAD"]))
    copies = await filter_unchanged_copies(git, paths)
    return Status(
        changes=[change for change in changes if change.path not in copies],
        uncommitted_paths=[path for path in paths if path not in copies],
    )


async def diff_commits(git: Git, *commits: str) -> list[FileChange]:
    """Count the changed lines between two commits, or between one commit and the working tree."""
    options = ("--numstat", "-z", "--no-renames", "--no-ext-diff", "--no-textconv")
    rows = (record.split("\t", 2) for record in await git.read_records("diff", *options, *commits, "--"))
    # A binary file has "-" for both counts.
    return [
        FileChange(
            path=format_path(path),
            added=int(added.strip("-") or 0),
            removed=int(removed.strip("-") or 0),
            binary=added == "-",
        )
        for added, removed, path in rows
    ]


@asynccontextmanager
async def open_temporary_index(git: Git) -> AsyncIterator[Git]:
    """Yield a runner on a copy of the index, so that the real one stays unchanged.

    In the copy, `assume-unchanged` and `skip-worktree` are cleared for every file that exists. The files
    that a sparse checkout omits therefore do not count as deleted.
    """
    index = await git.get_git_path("index")
    with TemporaryDirectory(prefix="missiond-") as temp_directory:
        index_copy = os.path.join(temp_directory, "index")
        if index.exists():
            await git.run_blocking(shutil.copy2, index, index_copy)
        indexed = replace(git, variables={**git.variables, "GIT_INDEX_FILE": index_copy})
        entries = b"\0" + await indexed.read_bytes("ls-files", "-v", "-z")
        flagged = map(os.fsdecode, re.findall(rb"\0[hsS] ([^\0]*)", entries))
        hidden = [path for path in flagged if os.path.lexists(Path(git.directory, path))]
        for option in ("--no-assume-unchanged", "--no-skip-worktree") if hidden else ():
            await indexed.read_records("update-index", option, "-z", "--stdin", paths=hidden)
        yield indexed


async def list_status_entries(git: Git) -> list[tuple[str, str]]:
    """Return the two-letter code and the path of each change. Untracked files in caches are left out."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    return [
        (record[:2], record[3:])
        for record in await git.read_records("status", *options)
        if not record.startswith("??") or CACHE_NAMES.isdisjoint(record[3:].split("/")[:-1])
    ]


async def _list_uncommitted_paths(git: Git) -> list[str]:
    paths = [path for _, path in await list_status_entries(git)]
    for submodule in await list_submodules(git):
        if is_checkout_root(Path(git.directory, submodule)):
            async with open_temporary_index(git.at(submodule)) as indexed:
                paths += [f"{submodule}/{path}" for path in await _list_uncommitted_paths(indexed)]
    return paths
