"""Creation of a worktree, and its rollback."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import trio
from msgspec.structs import replace as replace_fields

from missiond_protocol.errors import Conflict, InvalidInput

from .branches import choose_branch_name, has_branch
from .checkout import Checkout
from .command import Git, get_base_environment
from .commits import get_current_branch
from .copies import copy_files, list_included_files, list_uncommitted_files
from .errors import format_output, translate_os_errors
from .layout import is_checkout_root
from .process import OutputCallback, kill_processes, run_process
from .removal import delete_worktree
from .submodules import clone_submodules
from .trees import resolve_revision

CHECKOUT_TIMEOUT_S = 1_800
"""For each step that may download or install: checkout filters, submodules and the hook."""


async def plan_worktree(
    source: Git, location: str, directory: Path, branch_prefix: str, start_branch: str = ""
) -> Checkout:
    """Describe a new worktree at `directory`, for the project at `location` in the checkout `source`.

    It starts from `start_branch`, or else from what `source` has checked out.
    """
    root = source.directory
    if not is_checkout_root(root):
        message = f"A worktree needs a Git repository, and {location} is in none. Run `git init` and commit."
        raise InvalidInput("worktree-unavailable", message)
    base = await resolve_revision(source, f"refs/heads/{start_branch}" if start_branch else "HEAD^{commit}")
    if not base:
        message = f"A worktree starts from a commit, and {root} has none yet. Commit something first."
        raise InvalidInput("worktree-unavailable", message)
    subdirectory = "/".join(Path(location).relative_to(root).parts)
    if subdirectory and (await source.run("cat-file", "-t", f"{base}:{subdirectory}")).stdout != b"tree\n":
        message = (
            f"A worktree of {root} would not have {subdirectory}. Commit a file in that directory first."
        )
        raise InvalidInput("worktree-unavailable", message)
    branch = await choose_branch_name(source, branch_prefix, directory.name)
    if directory.exists() or await has_branch(source, branch):
        message = f"The branch {branch} or its worktree exists already. Use a new request id."
        raise Conflict("worktree-exists", message)
    target = start_branch or await get_current_branch(source)
    return Checkout(
        directory=str(directory), branch=branch, base=base, subdirectory=subdirectory, target=target
    )


async def create_worktree(
    source: Git,
    checkout: Checkout,
    *,
    lock: trio.Lock,
    copied_paths: Sequence[str] = (),
    on_progress: OutputCallback = lambda _: None,
) -> None:
    """Create `checkout` from `source`. After a failure or a cancellation, call `roll_back_worktree`.

    It gets the submodules, the files that `.worktreeinclude` matches, and the uncommitted files at or under
    `copied_paths`. `lock` is held only while the repository's metadata changes, so hooks run concurrently.
    """
    source = replace(source, timeout_s=CHECKOUT_TIMEOUT_S, process_tag=checkout.directory)
    target = source.at(checkout.directory)
    on_progress("Checking out files")
    async with lock:
        await source.read_text(
            *("worktree", "add", "--quiet", "--no-checkout", "--no-track", "-b", checkout.branch),
            *("--", checkout.directory, checkout.base),
        )
    await target.read_text("reset", "--hard", "--quiet", "--no-recurse-submodules")
    on_progress("Copying local files")
    paths = await list_included_files(source, checkout.subdirectory)
    await copy_files(source, target, paths + await list_uncommitted_files(source, copied_paths), lock)
    on_progress("Cloning submodules")
    await clone_submodules(source, target)
    await _run_checkout_hook(source, checkout, on_progress)


async def update_unused_worktree(source: Git, checkout: Checkout, commit: str) -> bool:
    """Move a worktree in which nobody has worked to `commit`. Return False if it must be created again instead."""
    if commit == checkout.base:
        return True
    source = replace(source, timeout_s=CHECKOUT_TIMEOUT_S, process_tag=checkout.directory)
    result = await source.at(checkout.directory).run(
        "reset", "--hard", "--quiet", "--no-recurse-submodules", commit
    )
    if result.returncode or Path(checkout.directory, ".gitmodules").exists():
        return False
    await _run_checkout_hook(source, replace_fields(checkout, base=commit), lambda _: None)
    return True


async def roll_back_worktree(git: Git, checkout: Checkout, lock: trio.Lock) -> None:
    """Undo `create_worktree` from any step, also after a crash. A branch that has gained a commit stays."""
    await git.run_blocking(kill_processes, checkout.directory)
    await delete_worktree(git, checkout, lock)
    await git.run("update-ref", "-d", checkout.ref, checkout.base)


async def _run_checkout_hook(source: Git, checkout: Checkout, on_progress: OutputCallback) -> None:
    """Run `post-checkout` as `git worktree add` does: found from `source`, and without `GIT_DIR`."""
    hook = await source.get_git_path("hooks/post-checkout")
    if not (hook.is_file() and os.access(hook, os.X_OK)):
        return
    step = "Running the post-checkout hook"
    on_progress(step)
    environment = get_base_environment()
    environment["PATH"] = os.pathsep.join([await source.read_text("--exec-path"), *os.get_exec_path()])
    with translate_os_errors():
        try:
            # The shell runs a hook that has no `#!` line, as Git does.
            result = await run_process(
                ["/bin/sh", "-c", '"$0" "$@"', str(hook), "0" * len(checkout.base), checkout.base, "1"],
                directory=checkout.directory,
                environment=environment,
                timeout_s=source.timeout_s,
                merge_output=True,
                tag=source.process_tag,
                on_output=lambda line: on_progress(f"{step}: {line}" if line else step),
                inline=source.inline,
            )
        except TimeoutError:
            cause = f"was killed after its timeout of {source.timeout_s:g} s"
        else:
            if not result.returncode:
                return
            cause = f"exited with status {result.returncode}: {format_output(result.stderr)}"
    raise Conflict(
        "git-failed", f"The hook {hook} {cause}. No worktree was created. Fix the hook, then retry."
    )
