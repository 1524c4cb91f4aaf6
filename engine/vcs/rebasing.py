"""Moves a worktree's work onto a newer commit, as uncommitted changes. Conflicts stay in the files as markers."""

import os
import re
from dataclasses import replace
from pathlib import Path

from .command import Git
from .merges import reset_files, write_merged_tree
from .scratch import SCRATCH_IDENTITY
from .trees import WorkingTree, list_changed_paths

_CONFLICTS_FILE = "missiond-conflicts"
_CONFLICT_COPY = re.compile(r"~[0-9a-f]{40,64}$")
"""Names one side of a conflict that cannot have markers. Git uses it for a file against a directory."""
_PROSE_SUFFIXES = (".md", ".rst", ".adoc")
"""In these files a line of seven `=` can be a heading's underline."""


async def rebase_working_tree(project: Git, working_tree: WorkingTree, ref: str, tip: str) -> list[str]:
    """Merge the files with `tip`, and move `ref`, which is checked out, to `tip`. Return the conflicting paths.

    The files change before the ref, so repeating the call after a crash loses nothing.
    """
    git = working_tree.git
    tree = (await working_tree.take_snapshot(record_outputs=True)).tree
    author = replace(git, variables=SCRATCH_IDENTITY)
    work = await author.read_text("commit-tree", "--no-gpg-sign", "-pHEAD", "-mWork before a rebase", tree)
    merged_tree, paths = await write_merged_tree(git, tip, work)
    if paths:
        with (working_tree.state_directory / _CONFLICTS_FILE).open("ab") as file:
            file.write(b"".join(os.fsencode(path) + b"\0" for path in paths))
        # In a binary conflict the merged tree has only the side of `tip`.
        for path in set(paths).difference(await list_changed_paths(git, tip, merged_tree)):
            blob, copy = (
                await git.run("cat-file", "--filters", f"{work}:{path}"),
                Path(git.directory, f"{path}~{work}"),
            )
            if not blob.returncode:
                copy.write_bytes(blob.stdout)
    await git.read_text("read-tree", "--reset", tree)  # New files must be tracked for the merge to move them.
    await reset_files(project, git, merged_tree)
    await git.read_text("update-ref", "-m", f"missiond: rebase of {work}", ref, tip)
    return paths


async def list_unresolved_paths(working_tree: WorkingTree, base: str) -> list[str]:
    """List the conflict copies and the files with a marker from `rebase_working_tree`, also moved ones."""
    git, file = working_tree.git, working_tree.state_directory / _CONFLICTS_FILE
    if not file.exists():
        return []
    tree = (await working_tree.take_snapshot(record_outputs=True)).tree
    conflicted = set(os.fsdecode(file.read_bytes()).split("\0"))
    options = ("diff-tree", "-r", "-z", "--name-only")
    labelled = await git.read_records(*options, "-G^(<{7,}|>{7,}) [0-9a-f]{40}", base, tree)
    separated = await git.read_records(*options, "-G^={7}\r?$", base, tree)
    added = await list_changed_paths(git, base, tree, diff_filter="A")
    return sorted(
        {
            *labelled,
            *filter(_CONFLICT_COPY.search, added),
            *(path for path in separated if path in conflicted and not path.endswith(_PROSE_SUFFIXES)),
        }
    )
