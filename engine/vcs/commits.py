"""Commits of a given tree, under the user's identity, hooks and signing configuration."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from missiond_protocol.errors import Conflict, Unavailable

from .checkout import Checkout
from .command import Git
from .errors import format_output, format_paths
from .layout import find_git_directory
from .trees import list_changed_paths, resolve_revision

SIGNING_TIMEOUT_S = 15

_OPERATION_BY_FILE = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


async def is_ancestor(git: Git, ancestor: str, descendant: str) -> bool:
    return not (await git.run("merge-base", "--is-ancestor", ancestor, descendant)).returncode


async def get_current_branch(git: Git) -> str:
    """Return the name of the branch that is checked out, or an empty string for a detached HEAD."""
    return (await git.read_text("symbolic-ref", "--quiet", "HEAD", max_status=1)).removeprefix("refs/heads/")


async def attach_head(git: Git, checkout: Checkout) -> None:
    """Put the worktree back on its branch, or raise `worktree-state` if that would drop or hide work."""
    metadata = find_git_directory(git.directory)
    for name, operation in _OPERATION_BY_FILE.items():
        if metadata and (metadata / name).exists():
            message = f"A git {operation} is in progress in {git.directory}. Finish or abort it."
            raise Conflict("worktree-state", message)
    if unmerged := await git.read_records("ls-files", "-z", "--unmerged"):
        paths = format_paths(sorted({entry.partition("\t")[2] for entry in unmerged}))
        raise Conflict("worktree-state", f"These files have unresolved conflicts: {paths}.")
    if (branch := await get_current_branch(git)) == checkout.branch:
        return
    tip = await resolve_revision(git, checkout.ref)
    if not await is_ancestor(git, tip or checkout.base, "HEAD"):
        raise Conflict(
            "worktree-state",
            f"{git.directory} is on {branch or 'a detached HEAD'}, which lacks commits of {checkout.branch}. "
            f"Switch to {checkout.branch}, and bring the work there.",
        )
    await git.read_text("update-ref", checkout.ref, "HEAD", tip or "")
    await git.read_text("symbolic-ref", "HEAD", checkout.ref)


async def find_hooks_directory(project: Git, worktree: Git, base: str, tree: str) -> Path:
    """Return the hooks that apply to a commit of `tree` in `worktree`.

    With a relative `core.hooksPath`, Git would look in the worktree, where the hooks may not be installed and
    where an agent can edit them. The project's own are therefore preferred.
    """
    directory = await project.get_git_path("hooks")
    if directory.exists():
        return directory
    if not (configured := await worktree.read_text("config", "core.hooksPath", max_status=1)):
        return directory
    directory = await worktree.get_git_path("hooks")
    changed_paths = await list_changed_paths(worktree, base, tree)
    if directory.exists() and not any(
        Path(path).parts[0] == Path(configured).parts[0] for path in changed_paths
    ):
        return directory
    raise Conflict(
        "commit-failed",
        f"core.hooksPath is {configured}, which {project.directory} does not have, so the repository's hooks "
        "cannot run. Install them there, or with --setup in new worktrees.",
    )


def format_hook_command(hooks_directory: Path, name: str, *arguments: str) -> str | None:
    """Return the shell command that runs a hook, or None if there is no such hook."""
    if not os.access(hooks_directory / name, os.X_OK):
        return None
    return shlex.join(
        ["git", "-c", f"core.hooksPath={hooks_directory}", "hook", "run", name, "--", *arguments]
    )


async def create_commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """Write a commit without moving a ref. It is signed if `commit.gpgSign` is set, or else not written."""
    is_signed = await git.read_text("config", "--type=bool", "commit.gpgSign", max_status=1) == "true"
    arguments = [tree, *(f"-p{parent}" for parent in parents), *(["-S"] if is_signed else [])]
    # Without GPG_TTY, pinentry fails at once instead of prompting on a terminal that nobody watches.
    signer = replace(git, timeout_s=SIGNING_TIMEOUT_S, variables={**git.variables, "GPG_TTY": ""})
    try:
        result = await (signer if is_signed else git).run("commit-tree", *arguments, stdin=message.encode())
    except Unavailable:
        if not is_signed:
            raise
        cause = f"the signing program did not answer within {SIGNING_TIMEOUT_S} s"
    else:
        if not result.returncode:
            return result.stdout.decode().strip()
        cause = format_output(result.stderr)
        if b"Please tell me who you are" in result.stderr or b"empty ident" in result.stderr:
            message = "Git has no identity to commit with. Set user.name and user.email with `git config`."
            raise Conflict("commit-failed", message)
    hint = " Unlock the signing key in its agent: missiond cannot ask for a passphrase." if is_signed else ""
    raise Conflict("commit-failed", f"No {'signed ' * is_signed}commit was made: {cause}.{hint}")


async def find_diff_base(git: Git, checkout: Checkout, tip: str) -> str:
    """Return the commit that the work started from, or the later commit of the target that it has merged."""
    if not checkout.target:
        return checkout.base
    base = (await git.run("merge-base", tip, f"refs/heads/{checkout.target}")).stdout.decode().strip()
    if (
        base in ("", checkout.base)
        or await is_ancestor(git, tip, base)
        or await is_ancestor(git, base, checkout.base)
    ):
        return checkout.base
    return base
