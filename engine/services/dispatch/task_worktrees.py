"""The worktree of each task. Its directory and branch are derived from the task, so none needs a record."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

import trio
from msgspec.structs import replace

from missiond_protocol.errors import Conflict
from missiond_protocol.plan import Task

from ...actors.mission import MissionActor
from ...common.errors import EXPECTED_ERRORS
from ...display.checks import append_output, describe_run
from ...rules.contracts import get_runtime_name
from ...rules.readiness import uses_task_worktrees
from ...runtime.config_files import list_config_paths
from ...runtime.link import RuntimeLink, get_named_link
from ...runtime.timeout import call_with_timeout
from ...vcs import creation, removal
from ...vcs.branches import TASK_SEPARATOR
from ...vcs.checkout import Checkout
from ...vcs.commits import is_ancestor
from ...vcs.errors import translate_os_errors
from ...vcs.trees import Snapshot
from ..base import Service
from ..checks.runner import CheckRunner
from ..checks.sites import Site, Sites


@dataclass
class TaskWorktrees(Service):
    sites: Sites
    runner: CheckRunner

    def __post_init__(self) -> None:
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._mission_checkouts: WeakKeyDictionary[MissionActor, Checkout] = WeakKeyDictionary()
        self._unused: dict[str, Checkout] = {}
        """The complete worktrees in which no worker has started, by directory. A restart creates them again."""

    async def get_mission_checkout(self, mission: MissionActor) -> Checkout:
        if mission not in self._mission_checkouts:
            self._mission_checkouts[mission] = await self.sites.worktrees.get_checkout(mission.id)
        return self._mission_checkouts[mission]

    async def get_checkout(self, mission: MissionActor, task: Task, base: str = "") -> Checkout:
        parent = await self.get_mission_checkout(mission)
        suffix = f"{TASK_SEPARATOR}{re.sub(r'[^a-z0-9]+', '-', task.key[:24])}-{task.id[-8:]}"
        return replace(
            parent, directory=parent.directory + suffix, branch=parent.branch + suffix, base=base, target=""
        )

    async def read_tip(self, mission: MissionActor) -> str:
        ref = (await self.get_mission_checkout(mission)).ref
        return await self.sites.worktrees.get_git().read_text("rev-parse", "--verify", ref)

    async def get_site(self, mission: MissionActor, task: Task, base: str) -> Site:
        return await self.sites.get_worktree_site(
            await self.get_checkout(mission, task, base), mission.environment
        )

    async def create_early(self, mission: MissionActor, task: Task) -> None:
        """Create the worktree of a task that may start soon, and have the runtime load it."""
        checkout = await self.get_checkout(mission, task)
        async with self._get_lock(checkout):
            if checkout.directory in self._unused or mission.state.tasks.get(task.key, task).actor_session_id:
                return
            await self._create(mission, checkout)
        await _get_link(mission, task).offer_tools(checkout.location)

    async def prepare(self, mission: MissionActor, task: Task) -> str:
        """Return the location of a worktree at the branch's tip that is set up. A retried task keeps its own."""
        checkout = await self.get_checkout(mission, task)
        if task.actor_session_id and Path(checkout.directory).is_dir():
            return checkout.location
        git = self.sites.worktrees.get_git()
        async with self._get_lock(checkout):
            early = self._unused.pop(checkout.directory, None)
            checkout = replace(checkout, base=await self.read_tip(mission))
            if not (early and await creation.update_unused_worktree(git, early, checkout.base)):
                await self._create(mission, checkout)
                checkout = self._unused.pop(checkout.directory)
            if command := mission.state.spec.setup:
                await self._run_setup(mission, task, checkout, command)
        return checkout.location

    async def remove(self, mission: MissionActor, task: Task) -> None:
        """Remove the worktree and its branch, unless they have work that is not merged."""
        checkout, worktrees = await self.get_checkout(mission, task), self.sites.worktrees
        git, lock = worktrees.get_git(), worktrees.repository_lock
        async with self._get_lock(checkout):
            if not Path(checkout.directory).exists():
                return
            if task.actor_session_id and await self._has_unmerged_work(mission, task):
                return
            self._unused.pop(checkout.directory, None)
            with suppress(*EXPECTED_ERRORS):
                await call_with_timeout(
                    partial(_get_link(mission, task).runtime.release_location, checkout.location)
                )
            with trio.CancelScope(shield=True):
                if task.actor_session_id:
                    recovery_directory = worktrees.choose_recovery_directory(checkout)
                    await removal.remove_worktree(git, checkout, recovery_directory, lock)
                else:
                    await removal.delete_worktree(git, checkout, lock)
                await self._delete_merged_branches(mission, checkout.ref)

    async def finalize(self, mission: MissionActor) -> None:
        if not mission.is_finalized:
            await self.remove_all(mission)

    async def remove_all(self, mission: MissionActor) -> None:
        """Remove what a halt or a crash left, and the worktrees of tasks that an edit removed from the plan."""
        if not uses_task_worktrees(mission.state):
            return
        with suppress(*EXPECTED_ERRORS):
            parent = await self.get_mission_checkout(mission)
            for task in list(mission.state.tasks.values()):
                with suppress(Conflict):  # A broken worktree may have work, and stays.
                    await self.remove(mission, task)
            for checkout in [each for key, each in self._unused.items() if key.startswith(parent.directory)]:
                del self._unused[checkout.directory]
                await self._delete(mission, checkout)
            await self._delete_merged_branches(mission, f"{parent.ref}{TASK_SEPARATOR}*")

    async def _has_unmerged_work(self, mission: MissionActor, task: Task) -> bool:
        site = await self.get_site(mission, task, "")
        snapshot = await site.working_tree.take_snapshot(record_outputs=True)
        ref = (await self.get_mission_checkout(mission)).ref
        return (
            bool(snapshot.omitted_paths)
            or snapshot.tree != await site.git.read_text("rev-parse", "HEAD^{tree}")
            or not await is_ancestor(site.git, "HEAD", ref)
        )

    async def _create(self, mission: MissionActor, checkout: Checkout) -> None:
        """Create a worktree that no worker has used, replacing what an interrupted attempt left."""
        worktrees = self.sites.worktrees
        source = worktrees.get_git()
        if Path(checkout.directory).exists():
            await self._delete(mission, checkout)
        checkout = replace(checkout, base=checkout.base or await self.read_tip(mission))
        copied_paths = list_config_paths(source.directory, checkout.subdirectory)
        try:
            with translate_os_errors():
                await creation.create_worktree(
                    source, checkout, lock=worktrees.repository_lock, copied_paths=copied_paths
                )
        except BaseException:
            with trio.CancelScope(shield=True), suppress(*EXPECTED_ERRORS):
                await self._delete(mission, checkout)
            raise
        self._unused[checkout.directory] = checkout

    async def _delete(self, mission: MissionActor, checkout: Checkout) -> None:
        git, lock = self.sites.worktrees.get_git(), self.sites.worktrees.repository_lock
        await creation.roll_back_worktree(git, checkout, lock)
        await self._delete_merged_branches(mission, checkout.ref)

    async def _delete_merged_branches(self, mission: MissionActor, pattern: str) -> None:
        """Delete the refs that match `pattern`, have no worktree, and have no commit of their own."""
        git, parent = self.sites.worktrees.get_git(), await self.get_mission_checkout(mission)
        options = (f"--merged={parent.ref}", "--format=%(refname) %(worktreepath)")
        async with self.sites.worktrees.repository_lock:  # Each deletion locks `packed-refs`.
            for line in (await git.read_text("for-each-ref", *options, pattern)).splitlines():
                ref, _, directory = line.partition(" ")
                if not directory:
                    await git.run("update-ref", "-d", ref)

    async def _run_setup(self, mission: MissionActor, task: Task, checkout: Checkout, command: str) -> None:
        async with self.runner.open_job(mission, checkout.location, "creation", task.key) as job:
            site = await self.sites.get_worktree_site(checkout, mission.environment)
            tree = await site.git.read_text("rev-parse", "HEAD^{tree}")
            run = await self.runner.run(job, site, Snapshot(tree, (), []), command, "setup")
            if run.status != "passed":
                raise Conflict("setup-failed", append_output(f"{describe_run(run).text}.", run.output))
            await site.working_tree.mark_generated()

    def _get_lock(self, checkout: Checkout) -> trio.Lock:
        return self._locks.setdefault(checkout.directory, trio.Lock())


def _get_link(mission: MissionActor, task: Task) -> RuntimeLink:
    return get_named_link(mission.links, get_runtime_name(mission.state, task.execution))
