"""Branch names, and the detection of commits that no other branch has."""

from .checkout import Checkout
from .command import Git
from .status import diff_commits

TASK_SEPARATOR = "--"
"""A task's branch and directory are named as its mission's, followed by this and the task's suffix."""
_USER_BRANCHES = ("--exclude=mission[/-]*", "--branches", "--exclude=*/mission[/-]*", "--remotes")
_MAX_PATHSPECS = 100
_MAX_MERGE_CANDIDATES = 10


async def has_branch(git: Git, branch: str) -> bool:
    return not (await git.run("show-ref", "--verify", "--quiet", f"refs/heads/{branch}")).returncode


async def list_task_branches(git: Git, checkout: Checkout) -> list[str]:
    pattern = f"{checkout.ref}{TASK_SEPARATOR}*"
    return (await git.read_text("for-each-ref", "--format=%(refname:lstrip=2)", pattern)).split()


async def list_user_branch_tips(git: Git) -> set[str]:
    """Return the commits of the local and remote branches that are no mission's."""
    return set((await git.read_text("rev-parse", *_USER_BRANCHES)).split())


async def choose_branch_name(git: Git, prefix: str, name: str) -> str:
    """Return `prefix/name`, or `prefix-name` if a branch called `prefix` makes that impossible."""
    return f"{prefix}-{name}" if await has_branch(git, prefix) else f"{prefix}/{name}"


async def has_unmerged_head(git: Git, checkout: Checkout) -> bool:
    """Return whether the worktree's HEAD has commits that are on no branch.

    They become unreachable when the worktree is removed, so squash detection does not apply.
    """
    return await _is_ahead(git.at(checkout.directory), "HEAD", checkout.base, "--branches", "--remotes")


async def has_unmerged_branch(git: Git, checkout: Checkout) -> bool:
    """Return whether `checkout.branch` has work that no other branch has. Its own remote copy does not count."""
    others = [f"--exclude={checkout.branch}{suffix}" for suffix in ("", f"{TASK_SEPARATOR}*")]
    others += ["--branches", f"--exclude=*/{checkout.branch}", "--remotes"]
    return (
        await has_branch(git, checkout.branch)
        and await _is_ahead(git, checkout.ref, checkout.base, *others)
        and not await _is_squashed_or_rebased(git, checkout, others)
    )


async def is_landed(git: Git, checkout: Checkout) -> bool:
    """Return whether all work on `checkout.branch`, its base included, is on a branch that is no mission's."""
    others = list(_USER_BRANCHES)
    if not await _is_ahead(git, checkout.ref, *others):
        return True
    return not await _is_ahead(git, checkout.base, *others) and await _is_squashed_or_rebased(
        git, checkout, others
    )


async def _is_ahead(git: Git, tip: str, *excluded: str) -> bool:
    return bool(await git.read_text("rev-list", "--max-count=1", tip, "--not", *excluded, "--"))


async def _is_squashed_or_rebased(git: Git, checkout: Checkout, others: list[str]) -> bool:
    """Return whether another branch has a commit to which merging `checkout.branch` would add nothing.

    Older commits are candidates too, since the same lines may have changed again. Needs Git 2.38.
    """
    paths = [f":(literal){change.path}" for change in await diff_commits(git, checkout.base, checkout.ref)]
    if not paths:
        return False
    rev_list = ("rev-list", "--no-commit-header")
    tip_time = await git.run(*rev_list, "--max-count=1", "--format=%ct", checkout.ref, "--")
    later_commits = await git.run(
        *(*rev_list, "--format=%H %T", "--full-history", f"--max-age={tip_time.stdout.decode().strip()}"),
        *(*others, "--not", checkout.ref, "--", *paths[:_MAX_PATHSPECS]),
    )
    candidates = later_commits.stdout.decode().splitlines()
    for candidate in dict.fromkeys(
        candidates[::-1][:_MAX_MERGE_CANDIDATES] + candidates[:_MAX_MERGE_CANDIDATES]
    ):
        commit, tree = candidate.split()
        merged = await git.run("merge-tree", "--write-tree", commit, checkout.ref)
        if not merged.returncode and merged.stdout.decode().strip() == tree:
            return True
    return False
