"""Reads what a mission changed, wherever its work is now."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from missiond_protocol.api.review import Diff
from missiond_protocol.errors import Conflict

from ...actors.mission import MissionActor
from ...vcs.commits import find_diff_base
from ...vcs.diff import read_diff
from .reports import build_task_tree
from .sites import Sites


@dataclass
class DiffReader:
    sites: Sites

    async def read(self, mission: MissionActor, task_key: str | None, *, with_patches: bool) -> Diff:
        """The diff of a worktree mission includes its follow-ups on the same branch."""
        if task_key:
            return await self._read_task_diff(mission, task_key, with_patches)
        worktrees = self.sites.worktrees
        if mission.state.origin.branch:
            git, checkout = worktrees.get_git(), await worktrees.get_checkout(mission.id)
            landing = (await worktrees.get_latest_mission(mission)).state.landing
            if landing and landing.status == "landed" and landing.base and landing.commit:
                return await read_diff(git, landing.base, landing.commit, with_patches=with_patches)
            if not Path(checkout.directory).exists():
                base = await find_diff_base(git, checkout, checkout.ref)
                return await read_diff(git, base, checkout.ref, with_patches=with_patches)
        site = await self.sites.get_site(mission)
        if tree := self.sites.read_stored_tree(mission.id, "end"):
            diff = await read_diff(site.git, site.base, tree, with_patches=with_patches)
        else:
            async with site.working_tree.open_staged_index() as git:
                diff = await read_diff(git, site.base, None, with_patches=with_patches)
        # An untracked file from before the mission leaves the snapshots once it is known to be generated.
        generated = await site.working_tree.filter_generated(
            [each.path for each in diff.files if each.status == "deleted"]
        )
        return replace(diff, files=[each for each in diff.files if each.path not in generated])

    async def _read_task_diff(self, mission: MissionActor, task_key: str, with_patches: bool) -> Diff:
        task, site = mission.state.get_task(task_key), await self.sites.get_site(mission)
        if not (tree := await build_task_tree(mission, site, task)):
            message = f"Task {task_key} shares the mission's files, so it has no diff of its own. Leave out the task."
            raise Conflict("diff-unavailable", message)
        return await read_diff(site.git, site.base, tree, with_patches=with_patches)
