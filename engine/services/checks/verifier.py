"""Verifies the files at a site, and commits exactly the tree that was verified."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import trio

from missiond_protocol.checks import CheckRun, Result
from missiond_protocol.errors import Conflict

from ...display.checks import append_output, describe_run
from ...rules.checks import filter_protected_paths, find_reusable_run
from ...vcs import commits, merges
from ...vcs.errors import format_path, format_paths
from ...vcs.scratch import open_scratch_checkout
from ...vcs.trees import Snapshot, WorkingTree, list_changed_paths
from .runner import CheckRunner, Job
from .sites import Site, Sites

_MAX_ROUNDS = 4
"""How often the checks start again because they, or a hook, changed the files."""


class CheckError(Conflict):
    """A run did not pass. Its code is `check-cannot-start` if only the user can fix that."""

    def __init__(self, run: CheckRun, site: Site) -> None:
        self.run = run
        self.reason = f"{describe_run(run).text}."
        if run.status == "cannot-start" and site.checkout:
            self.reason += (
                " A worktree has no ignored files, and gets no virtualenv or PATH entry of the main checkout. "
                f"Install what it needs with --setup, or by hand in {site.location}."
            )
        code = "check-cannot-start" if run.status == "cannot-start" else "check-failed"
        super().__init__(code, append_output(self.reason, run.output))


@dataclass
class Verifier:
    """The methods raise `CheckError`, or `worktree-state` for files that cannot be verified as they are."""

    runner: CheckRunner
    sites: Sites

    async def verify(
        self, job: Job, site: Site, commands: Sequence[str], known: Snapshot | None = None
    ) -> Snapshot:
        """Return the snapshot of `site` once every command has passed on exactly that tree.

        `known` saves the first snapshot, for a tree that was just checked out.
        """
        first = snapshot = known or await site.working_tree.take_snapshot(record_outputs=True)
        rewritten: set[str] = set()
        for _ in range(_MAX_ROUNDS):
            after = await self._run_round(job, site, snapshot, commands)
            if after.tree == snapshot.tree:
                return after
            previous, rewritten = (
                rewritten,
                set(await list_changed_paths(site.git, snapshot.tree, after.tree)),
            )
            # A formatter changes a file once. What changes in every round is output, unless the work edited it.
            edited = await list_changed_paths(site.git, site.base, first.tree, diff_filter="M")
            if outputs := (previous & rewritten).difference(edited):
                await site.working_tree.mark_generated(outputs)
                after = await site.working_tree.take_snapshot()
            snapshot = after
        raise _make_unstable_error(sorted(rewritten))

    async def verify_and_commit(self, job: Job, site: Site, commands: Sequence[str], message: str) -> Result:
        """Verify a worktree and commit it on its branch. What only the user can fix is in `commit_error`."""
        git, checkout = site.git, site.checkout
        assert checkout
        await self.restore_branch(site)
        for _ in range(_MAX_ROUNDS):
            snapshot = await self.verify(job, site, commands)
            parent, parent_tree = (await git.read_text("rev-parse", "HEAD", "HEAD^{tree}")).split()
            if snapshot.tree == parent_tree:
                return Result(tree=snapshot.tree, commit=parent)
            try:
                await git.read_text("read-tree", "--reset", snapshot.tree)
                if (after := await self._run_pre_commit(job, site, snapshot)).tree != snapshot.tree:
                    continue
                commit = await self.create_commit(job, site, snapshot, [parent], message)
            except Conflict as error:
                if error.code not in ("commit-failed", "check-cannot-start"):
                    raise
                return Result(tree=snapshot.tree, commit_error=error.message)
            await git.read_text("update-ref", "-m", "missiond: commit", checkout.ref, commit, parent)
            await git.run("update-index", "-q", "--refresh")
            await self._run_hook(job, site, snapshot, "post-commit")
            return Result(tree=snapshot.tree, commit=commit)
        raise _make_unstable_error(await list_changed_paths(git, snapshot.tree, after.tree))

    async def verify_commit(
        self, job: Job, site: Site, commands: Sequence[str], commit: str, base: str
    ) -> None:
        """Verify `commit`, such as a merge with `base`, in a worktree whose own work is committed.

        It may leave `commit` checked out, also on failure. `restore_branch` returns to the worktree's branch.
        """
        site, tree = replace(site, base=base), await site.git.read_text("rev-parse", f"{commit}^{{tree}}")
        if all(find_reusable_run(job.mission.state, each, tree, passed_only=True) for each in commands):
            await self._check_protected_paths(job, site, tree)
            return
        await merges.begin_trial(self.sites.worktrees.get_git(), site.working_tree, commit)
        if (verified := await self.verify(job, site, commands, Snapshot(tree, (), []))).tree != tree:
            paths = format_paths(await list_changed_paths(site.git, tree, verified.tree))
            raise Conflict("check-failed", f"The checks changed these files of the merged tree: {paths}.")

    async def run_in_clean_copy(
        self, job: Job, site: Site, tree: str, commands: Sequence[str]
    ) -> list[CheckRun]:
        """Run the set-up command and then every command on a temporary checkout of `tree`."""
        mission = job.mission
        directory = self.sites.get_mission_directory(mission.id) / "scratch"
        tree = await site.git.read_text("rev-parse", f"{tree}^{{tree}}")
        async with open_scratch_checkout(site.git, tree, site.subdirectory, directory) as git:
            environment = self.sites.environments.build(
                mission.environment, str(directory / site.subdirectory)
            )
            copy = Site(WorkingTree(git, directory / ".git"), site.subdirectory, environment, tree)
            snapshot = Snapshot(tree, (), [])
            if setup := mission.state.spec.setup:
                run = await self.runner.run(job, copy, snapshot, setup, "setup")
                if run.status != "passed":
                    return [run]
            return [await self.runner.run(job, copy, snapshot, command) for command in commands]

    async def restore_branch(self, site: Site) -> None:
        assert site.checkout
        with trio.CancelScope(shield=True):
            await merges.end_trial(self.sites.worktrees.get_git(), site.working_tree, site.checkout)
        await commits.attach_head(site.git, site.checkout)

    async def create_commit(
        self, job: Job, site: Site, snapshot: Snapshot, parents: Sequence[str], message: str
    ) -> str:
        """Write a commit of `snapshot` whose message the repository's hooks have accepted. No ref moves."""
        file = site.working_tree.state_directory / "COMMIT_EDITMSG"
        file.write_text(f"{message.replace('\0', '').strip()}\n", encoding="utf-8")
        for name, *arguments in (("prepare-commit-msg", "message"), ("commit-msg",)):
            run = await self._run_hook(job, site, snapshot, name, str(file), *arguments)
            if run and run.status != "passed":
                error = CheckError(run, site)
                error.reason += " Commit the work yourself, with a message that the hook accepts."
                raise error
        return await commits.create_commit(
            site.git, snapshot.tree, parents, file.read_text("utf-8", "replace")
        )

    async def _run_round(self, job: Job, site: Site, snapshot: Snapshot, commands: Sequence[str]) -> Snapshot:
        """Run `commands` until one changes the files. Return the snapshot after the last one that ran."""
        if site.checkout and snapshot.omitted_paths:
            raise Conflict(
                "worktree-state",
                "These nested repositories or submodules have files that no commit would contain: "
                f"{format_paths(snapshot.omitted_paths)}. Commit inside a submodule; ignore or remove any other.",
            )
        await self._check_protected_paths(job, site, snapshot.tree)
        for command in commands:
            # A user who asks to land may have fixed the environment, so a failure is then not reused.
            run = find_reusable_run(
                job.mission.state, command, snapshot.tree, passed_only=job.stage == "landing"
            )
            if run is None or snapshot.omitted_paths:
                run = await self.runner.run(job, site, snapshot, command)
                snapshot = await site.working_tree.take_snapshot(record_outputs=True)
            if run.status != "passed":
                raise CheckError(run, site)
            if snapshot.tree != run.tree:
                break
        return snapshot

    async def _check_protected_paths(self, job: Job, site: Site, tree: str) -> None:
        if not (patterns := job.mission.state.spec.protected_paths):
            return
        paths = filter_protected_paths(
            await list_changed_paths(site.git, site.base, tree), patterns, site.subdirectory
        )
        if paths := sorted(set(paths) - await site.working_tree.filter_generated(paths)):
            output = "".join(f"{format_path(path)}\n" for path in paths)
            output += "These protected files were changed, added or removed. Restore them.\n"
            raise CheckError(await self.runner.record_violation(job, " ".join(patterns), tree, output), site)

    async def _run_pre_commit(self, job: Job, site: Site, snapshot: Snapshot) -> Snapshot:
        """A hook that rewrites files usually exits non-zero too, so only an unchanged tree counts as refused."""
        if not (run := await self._run_hook(job, site, snapshot, "pre-commit")):
            return snapshot
        after = await site.working_tree.take_snapshot(record_outputs=True)
        if run.status != "passed" and after.tree == snapshot.tree:
            raise CheckError(run, site)
        return after

    async def _run_hook(
        self, job: Job, site: Site, snapshot: Snapshot, name: str, *arguments: str
    ) -> CheckRun | None:
        directory = await commits.find_hooks_directory(
            self.sites.worktrees.get_git(), site.git, site.base, snapshot.tree
        )
        command = commits.format_hook_command(directory, name, *arguments)
        return await self.runner.run(job, site, snapshot, command, "hook", name) if command else None


def _make_unstable_error(paths: Sequence[str]) -> Conflict:
    message = f"These files change each time that the checks or hooks run: {format_paths(paths)}."
    return Conflict("worktree-state", f"{message} No tree can be verified until they stop changing.")
