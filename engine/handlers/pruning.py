"""Removes what old missions left behind, except the only copy of any work."""

from collections.abc import AsyncIterator
from pathlib import Path

from msgspec.structs import replace

from missiond_protocol.api.worktrees import Prune, PrunedItem, PruneReply, Worktree
from missiond_protocol.errors import MissionError

from ..journal.mission_tables import CLEANUPS, UNLISTED
from ..supervisors.project import Project
from ..vcs import branches
from ..vcs.errors import translate_os_errors
from ..vcs.object_store import prune_objects

_DAY_MS = 86_400_000
_NOT_LANDED = "It has work that has not landed."


async def prune_project(project: Project, request: Prune) -> PruneReply:
    cutoff = project.context.clock() - request.older_than_days * _DAY_MS
    items: list[PrunedItem] = []
    for outline in await project.worktrees.list_worktrees(outline=True):
        latest = await project.worktrees.get_latest_mission(await project.missions.get(outline.mission_id))
        if not (outline.progress or latest.is_open) and latest.state.updated_at <= cutoff:
            items += [item async for item in _prune_worktree(project, outline, request.dry_run)]
    items += await _prune_logs(project, cutoff, request.dry_run)
    items += await _prune_deleted(project, cutoff, request.dry_run)
    items += await _prune_snapshots(project, request.dry_run)
    return PruneReply(items=items)


async def _prune_worktree(project: Project, outline: Worktree, is_dry_run: bool) -> AsyncIterator[PrunedItem]:
    git, checkout = project.worktrees.get_git(), await project.worktrees.get_checkout(outline.mission_id)
    item = PrunedItem(kind="worktree", mission_id=outline.mission_id, name=outline.directory)
    branch_item = replace(item, kind="branch", name=outline.branch)
    try:
        for branch in await branches.list_task_branches(git, checkout):
            directory = checkout.directory + branch.removeprefix(checkout.branch)
            if Path(directory).exists():
                reason = "It has a task's unmerged work. Discard it with `git worktree remove --force`."
                yield replace(item, name=directory, kept_because=reason)
            elif await branches.is_landed(git, replace(checkout, branch=branch)):
                yield await _delete_branch(project, replace(branch_item, name=branch), is_dry_run)
            else:
                yield replace(branch_item, name=branch, kept_because=_NOT_LANDED)
        has_branch = await branches.has_branch(git, outline.branch)
        if has_branch and not await branches.is_landed(git, checkout):
            yield replace(item if outline.exists else branch_item, kept_because=_NOT_LANDED)
            return
        if outline.exists:
            tree = await project.worktrees.get_worktree(outline.mission_id)
            if tree.error or tree.uncommitted or tree.unmerged:
                yield replace(item, kept_because=tree.error or "It has uncommitted or unmerged work.")
                return
            if not is_dry_run:
                tree = await project.worktree_remover.remove(outline.mission_id)
            yield replace(item, recovery_directory=tree.recovery_directory)
        if has_branch:
            yield await _delete_branch(project, branch_item, is_dry_run)
    except MissionError as error:
        yield replace(item, kept_because=error.message)


async def _delete_branch(project: Project, item: PrunedItem, is_dry_run: bool) -> PrunedItem:
    try:
        if not is_dry_run:
            async with project.worktrees.repository_lock:
                await project.worktrees.get_git().read_text("branch", "--delete", "--force", item.name)
    except MissionError as error:
        return replace(item, kept_because=error.message)
    return item


async def _prune_logs(project: Project, cutoff: float, is_dry_run: bool) -> list[PrunedItem]:
    def find_logs() -> dict[str, list[Path]]:
        logs: dict[str, list[Path]] = {}
        for file in project.sites.directory.glob("msn_*/*.log"):
            logs.setdefault(file.parent.name, []).append(file)
        return logs

    items = []
    for mission_id, files in (await project.worktrees.get_git().run_blocking(find_logs)).items():
        mission = await project.missions.get(mission_id)
        is_creating = not mission.state.revision and project.worktrees.is_creating(mission_id)
        if not (mission.is_open or is_creating) and mission.state.updated_at <= cutoff:
            with translate_os_errors():
                for file in () if is_dry_run else files:
                    file.unlink(missing_ok=True)
            items.append(PrunedItem(kind="logs", mission_id=mission_id, name=str(files[0].parent)))
    return items


async def _prune_snapshots(project: Project, is_dry_run: bool) -> list[PrunedItem]:
    """Remove the objects of shared checkouts that no stored snapshot has."""
    git, directory, items = project.worktrees.get_git(), project.sites.directory, []

    def read_trees() -> list[str]:
        return [file.read_text() for name in ("start", "end") for file in directory.glob(f"msn_*/{name}")]

    for store in list(directory.glob("objects/*")):
        item = PrunedItem(kind="snapshots", mission_id="", name=str(store))
        try:
            with translate_os_errors():
                if await prune_objects(git, store, await git.run_blocking(read_trees), is_dry_run=is_dry_run):
                    items.append(item)
        except MissionError as error:
            items.append(replace(item, kept_because=error.message))
    return items


async def _prune_deleted(project: Project, cutoff: float, is_dry_run: bool) -> list[PrunedItem]:
    """Erase the events and the label of deleted missions. Their usage stays in the totals."""
    in_use = {tree.mission_id for tree in await project.worktrees.list_worktrees(outline=True) if tree.exists}
    items = []
    for mission_id, summary in await project.journal.scan(UNLISTED):
        if not summary.label or summary.updated_at > cutoff:
            continue
        if await project.worktrees.get_worktree_id(mission_id) in in_use:
            continue
        mission = await project.missions.get(mission_id)
        cleanup = mission.state.build_cleanup()
        if mission.state.exists or mission.is_open or (cleanup and cleanup.pending):
            continue
        item = PrunedItem(kind="text", mission_id=mission_id, name=summary.label)
        if not is_dry_run:
            if await project.context.journal.erase_events(project.id, [mission_id]):
                erased = UNLISTED.put(mission_id, replace(summary, label=""), summary.updated_at)
                await project.journal.commit([erased, CLEANUPS.remove(mission_id)])
            else:
                item = replace(item, kept_because="The journal's store cannot erase events.")
        items.append(item)
    return items
