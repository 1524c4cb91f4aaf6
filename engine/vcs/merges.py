"""Merges that touch no file, trial checkouts of their result, and the step that advances a branch."""

import os
from dataclasses import replace
from pathlib import Path

import trio

from missiond_protocol.errors import Conflict

from .checkout import Checkout
from .command import Git
from .commits import get_current_branch
from .creation import CHECKOUT_TIMEOUT_S
from .errors import create_git_error, format_output, format_paths
from .layout import find_common_directory, is_checkout_root
from .submodules import list_submodules
from .trees import WorkingTree, resolve_revision

_TRIAL_FILE = "missiond-trial"


async def write_merged_tree(git: Git, ours: str, theirs: str) -> tuple[str, list[str]]:
    """Return the merged tree, which has markers in the files that conflict, and the conflicting paths."""
    result = await git.run("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs)
    tree, *paths = os.fsdecode(result.stdout).rstrip("\0").split("\0")
    if not tree:
        raise create_git_error("merge-tree", git.directory, result.stderr)
    return tree, (paths or ["a renamed directory"]) if result.returncode else []


async def merge_commits(git: Git, ours: str, theirs: str) -> str:
    """Return the merged tree, or raise `merge-conflict` with the conflicting paths."""
    tree, paths = await write_merged_tree(git, ours, theirs)
    if paths:
        raise Conflict("merge-conflict", f"The merge has conflicts in {format_paths(paths)}.")
    return tree


async def begin_trial(project: Git, working_tree: WorkingTree, commit: str) -> None:
    """Check `commit` out in a worktree whose work is committed. `end_trial` undoes this, also after a crash."""
    (working_tree.state_directory / _TRIAL_FILE).write_text(commit)
    await working_tree.git.read_text("update-ref", "--no-deref", "HEAD", commit)
    await reset_files(project, working_tree.git, commit)


async def end_trial(project: Git, working_tree: WorkingTree, checkout: Checkout) -> None:
    """Undo `begin_trial`, if it is in effect. Files that changed meanwhile are kept under `refs/missiond/`."""
    git, trial_file = working_tree.git, working_tree.state_directory / _TRIAL_FILE
    if not trial_file.exists():
        return
    if not await get_current_branch(git) and await resolve_revision(git, "HEAD") == trial_file.read_text():
        tree = (await working_tree.take_snapshot(record_outputs=True)).tree
        if tree not in (await git.read_text("rev-parse", "HEAD^{tree}", f"{checkout.ref}^{{tree}}")).split():
            await git.read_text("update-ref", f"refs/missiond/recovered/{tree}", tree)
        await reset_files(project, git, checkout.ref)
        await git.read_text("symbolic-ref", "HEAD", checkout.ref)
    trial_file.unlink()


async def advance_branch(git: Git, branch: str, old_tip: str, new_tip: str) -> bool:
    """Fast-forward `branch`, and the checkout that is on it. Return False if it is no longer at `old_tip`.

    One Git process does both. It is never cancelled, and it outlives a killed daemon.
    """
    ref = f"refs/heads/{branch}"
    _require_not_rebasing(git, branch)
    listing = await git.read_text("for-each-ref", "--format=%(objectname) %(worktreepath)", ref)
    tip, _, directory = listing.partition(" ")
    if tip != old_tip:
        return False
    with trio.CancelScope(shield=True):
        if directory and is_checkout_root(directory):
            options = ("--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore", "--quiet")
            holder = replace(git, directory=directory, timeout_s=CHECKOUT_TIMEOUT_S)
            result = await holder.run("merge", *options, new_tip)
        else:
            result = await git.run("update-ref", "-m", "missiond: land", ref, new_tip, old_tip)
    if not result.returncode:
        return True
    if await resolve_revision(git, ref) != old_tip:
        return False
    if paths := [line[1:] for line in os.fsdecode(result.stderr).splitlines() if line.startswith("\t")]:
        cause = (
            f"it would overwrite uncommitted files in {directory}: {format_paths(paths)}. Commit or move them"
        )
    else:
        cause = format_output(result.stderr)
    raise Conflict("target-busy", f"{branch} was not moved: {cause}.")


def _require_not_rebasing(git: Git, branch: str) -> None:
    """A branch that is being rebased is checked out nowhere, and moving it would make the rebase fail."""
    common_directory = find_common_directory(git.directory)
    for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
        for file in common_directory.glob(pattern) if common_directory else ():
            if file.read_text(errors="replace").strip() == f"refs/heads/{branch}":
                raise Conflict("target-busy", f"{branch} is being rebased. Finish or abort that first.")


async def reset_files(project: Git, git: Git, revision: str) -> None:
    await replace(git, timeout_s=CHECKOUT_TIMEOUT_S).read_text("read-tree", "--reset", "-u", revision)
    if not Path(git.directory, ".gitmodules").exists():
        return
    for path, commit in (await list_submodules(git)).items():
        submodule = git.at(path)
        if is_checkout_root(submodule.directory) and await resolve_revision(submodule, "HEAD") != commit:
            await submodule.run("fetch", "--quiet", project.at(path).directory, commit)
            await submodule.read_text("checkout", "--quiet", "--detach", commit)
