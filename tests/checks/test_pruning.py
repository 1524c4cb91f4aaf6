"""The review entries of the inbox, and `prune`, on real Git."""

import os
from pathlib import Path

import pytest
import trio

from missiond import open_kernel
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.workspaces import Backup
from tests.checks.support import IS_FIXED
from tests.plans.support import PlanRun
from tests.worktrees.support import run_git, write_files

DAY = 86_400


async def list_reviews(workspace):
    await trio.sleep(600)
    return [entry.mission_id for entry in await workspace.get_inbox() if entry.kind == "review"]


def list_branches(root):
    return run_git(root, "branch", "--list", "mission/*", "--format=%(refname:short)").split()


@pytest.mark.parametrize("ending", ["land", "delete", "remove"])
async def test_completed_work_is_in_the_inbox_until_it_is_handled(
    complete, mission_workspace, mission_kernel, ending
):
    mission = (await complete()).mission
    assert await list_reviews(mission_workspace) == [mission.id]
    await mission_kernel.restart()
    assert await list_reviews(mission_workspace) == [mission.id]
    await (mission.remove_worktree(force=True) if ending == "remove" else getattr(mission, ending)())
    assert await list_reviews(mission_workspace) == []


@pytest.mark.parametrize("squash", [False, True])
async def test_prune_removes_a_landed_branch_and_its_logs_once_they_are_old(
    complete, mission_workspace, root, squash
):
    mission = (await complete(checks=[IS_FIXED])).mission
    await mission.land(squash=squash)
    await trio.sleep(DAY)
    assert await mission_workspace.prune(older_than_days=2) == []
    planned = await mission_workspace.prune(older_than_days=0.5, dry_run=True)
    assert [(item.kind, item.kept_because) for item in planned] == [("branch", None), ("logs", None)]
    assert list_branches(root)
    assert await mission_workspace.prune(older_than_days=0.5) == planned
    assert (list_branches(root), list(Path(planned[1].name).glob("*.log"))) == ([], [])
    assert await mission_workspace.prune(older_than_days=0) == []
    assert [file.path for file in (await mission.get_diff()).files] == ["notes.txt"]


async def test_prune_keeps_the_only_copy_of_any_work(complete, start, finish, mission_workspace, root):
    unlanded = await complete()
    removed, dirty, active = [await start(worktree=True) for _ in range(3)]
    removed.write(notes="other work\n")
    await finish(removed)
    await removed.mission.remove_worktree(force=True)
    follow_up = await mission_workspace.create_mission("Go on", parent_mission_id=removed.mission.id)
    await follow_up.stop()
    dirty_directory = Path((await dirty.mission.stop()).directory)
    write_files(dirty_directory, {"draft.txt": "only here\n"})
    await unlanded.mission.delete()
    await trio.sleep(DAY)
    branches = list_branches(root)
    items = await mission_workspace.prune(older_than_days=0)
    assert {item.mission_id for item in items if item.kept_because} == {
        unlanded.mission.id,
        removed.mission.id,
        dirty.mission.id,
        follow_up.id,
    }
    assert all(item.kept_because and item.mission_id != active.mission.id for item in items)
    assert (list_branches(root), (dirty_directory / "draft.txt").exists()) == (branches, True)
    assert (await unlanded.mission.worktree()).label == "Fix the notes"


async def test_prune_erases_a_deleted_missions_text_and_keeps_its_usage(tmp_path, autojump_clock):
    runtime, secret = SimulatedRuntime(), "Rotate the hunter2 password"
    async with open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        workspace = await kernel.open_workspace(tmp_path)
        mission = await workspace.create_mission(secret)
        await mission.play()
        runtime[mission.coordinator].spend(cost=2)
        await trio.sleep(1)
        await mission.delete(delete_managed_sessions=True)
        await trio.sleep(DAY)
        assert [item.name for item in await workspace.prune(older_than_days=0)] == [secret]
        assert [(row.label, row.cost) for row in await workspace.get_usage(missions=9)] == [("", 2)]
        await kernel.perform(Backup(path=str(tmp_path / "backup")))
    assert b"hunter2" not in (tmp_path / "backup").read_bytes()


@pytest.mark.parametrize("option", ["--no-ff", "--squash"])
async def test_a_merge_with_git_removes_only_that_review(
    complete, start, finish, mission_workspace, root, option
):
    merged, other = await complete(), await start(worktree=True)
    other.write(other="other\n")
    await finish(other)
    assert len(await list_reviews(mission_workspace)) == 2
    run_git(root, "merge", option, "--no-commit", (await merged.mission.snapshot()).branch)
    run_git(root, "commit", "-m", "Merge")
    assert await list_reviews(mission_workspace) == [other.mission.id]


async def test_a_tasks_worktree_is_listed_and_its_branch_does_not_count_as_merged(
    mission_runtime, mission_workspace, root
):
    run = await PlanRun.start(mission_runtime, mission_workspace, "one", "two", worktree=True, max_parallel=1)
    await run.answer("one", files={"one.txt": "1"})
    run.get_path("two", "draft.txt").write_text("2")
    branch = (await run.mission.stop()).branch
    await trio.sleep(DAY)
    assert (await run.mission.worktree()).unmerged
    run_git(root, "merge", branch)
    items = await mission_workspace.prune(older_than_days=0)
    assert [item.name for item in items if item.kept_because] == [str(run.get_path("two"))]
    run_git(root, "worktree", "remove", "--force", str(run.get_path("two")))
    await mission_workspace.prune(older_than_days=0)
    assert list_branches(root) == []


async def test_prune_keeps_a_deleted_follow_up_while_its_worktree_exists(
    complete, start, finish, mission_workspace
):
    follow_up = await start(parent_mission_id=(await complete()).mission.id)
    await finish(follow_up)
    await follow_up.mission.delete()
    await trio.sleep(DAY)
    assert [item.kind for item in await mission_workspace.prune(older_than_days=0)] == ["worktree"]


async def test_prune_removes_only_old_objects_that_no_snapshot_has(
    start, finish, mission_workspace, root, tmp_path
):
    deleted = await start()
    deleted.write(secret="secret\n", shared="shared\n")
    await finish(deleted)
    await trio.sleep(DAY)
    secret_id = run_git(root, "hash-object", "secret.txt")
    (root / "secret.txt").unlink()
    kept = await start()
    kept.write(shared="edited\n")
    await finish(kept)
    await deleted.mission.delete()
    await trio.sleep(DAY)
    (secret_file,) = tmp_path.glob(f"missiond/**/{secret_id[2:]}")
    assert await mission_workspace.prune(older_than_days=30) == []
    for file in secret_file.parents[1].glob("??/*"):
        os.utime(file, (0, 0))
    for is_dry_run in (True, False):
        items = await mission_workspace.prune(older_than_days=30, dry_run=is_dry_run)
        assert ([item.kind for item in items], secret_file.exists()) == (["snapshots"], is_dry_run)
    assert "-shared\n+edited" in (await kept.mission.get_diff()).files[0].patch
