"""A disposable repository with one tree checked out. The source repository stays unchanged."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import trio

from .command import Git
from .copies import copy_files, list_included_files
from .creation import CHECKOUT_TIMEOUT_S
from .submodules import clone_submodules

SCRATCH_IDENTITY = {
    f"GIT_{role}_{part}": "missiond" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
}


@asynccontextmanager
async def open_scratch_checkout(
    source: Git, tree: str, subdirectory: str, directory: Path
) -> AsyncIterator[Git]:
    """Check `tree` out at `directory`, with the submodules and the `.worktreeinclude` files of `source`."""

    def delete_directory() -> None:
        shutil.rmtree(directory, ignore_errors=True)

    git = replace(source.at(directory), timeout_s=CHECKOUT_TIMEOUT_S)
    await git.run_blocking(delete_directory)  # A crash may have left one.
    try:
        directory.mkdir(parents=True)
        object_format = await source.read_text("rev-parse", "--show-object-format")
        await git.read_text("init", "--quiet", "--template=", f"--object-format={object_format}")
        objects = await source.get_git_path("objects")
        (directory / ".git/objects/info/alternates").write_bytes(os.fsencode(objects))
        commit = await replace(git, variables=SCRATCH_IDENTITY).read_text(
            "commit-tree", "-mScratch", f"{tree}^{{tree}}"
        )
        await git.read_text("reset", "--hard", "--quiet", "--no-recurse-submodules", commit)
        await copy_files(source, git, await list_included_files(source, subdirectory), trio.Lock())
        await clone_submodules(source, git)
        yield git
    finally:
        with trio.CancelScope(shield=True):
            await git.run_blocking(delete_directory)
