"""The diff of a mission."""

import os
import subprocess

import pytest
import trio
from msgspec.structs import replace

from missiond.vcs import diff as vcs_diff
from tests.support.missions import expect_error
from tests.worktrees.support import commit, read_files, run_git, write_files


@pytest.mark.parametrize("worktree", [False, True])
async def test_the_diff_has_committed_uncommitted_and_new_files(start, root, worktree):
    write_files(
        root, {"old.txt": "to be renamed\n", "link.txt": "a file\n", "directory/inner.txt": "inner\n"}
    )
    commit(root, "gone.txt", "to be deleted\n")
    work = await start(worktree=worktree)
    commit(work.directory, "committed.txt", "diff --git a/x b/x\n")
    work.write(notes="one\n2\r\nthree")
    (work.directory / "old.txt").rename(work.directory / 'new "é".txt')
    for name in ("gone.txt", "link.txt", "directory/inner.txt"):
        (work.directory / name).unlink()
    (work.directory / "directory").rmdir()
    (work.directory / "link.txt").symlink_to("notes.txt")
    (work.directory / "directory").write_bytes(b"\0\0binary")
    (work.directory / os.fsdecode(b"\xff")).touch()
    status = run_git(work.directory, "status", "--porcelain")
    files = (await work.mission.get_diff()).files
    assert [(file.path, file.status, file.added, file.removed, file.binary) for file in files] == [
        ("committed.txt", "added", 1, 0, False),
        ("directory", "added", 0, 0, True),
        ("directory/inner.txt", "deleted", 0, 1, False),
        ("gone.txt", "deleted", 0, 1, False),
        ("link.txt", "modified", 1, 1, False),
        ('new "é".txt', "renamed", 0, 0, False),
        ("notes.txt", "modified", 2, 1, False),
        ("\\xff", "added", 0, 0, False),
    ]
    assert "-two\n+2\r\n+three\n" in files[6].patch
    assert run_git(work.directory, "status", "--porcelain") == status
    assert (await work.mission.get_diff(stat=True)).files == [replace(file, patch=None) for file in files]


async def test_the_patches_apply(start, root):
    work = await start(worktree=True)
    work.write(notes="one\n", new="no final line break")
    patch = "".join(file.patch for file in (await work.mission.get_diff()).files)
    subprocess.run(["git", "apply"], cwd=root, input=patch, text=True, check=True)  # noqa: ASYNC221
    assert read_files(root) == read_files(work.directory)


async def test_a_shared_checkouts_diff_omits_edits_from_before_and_after_the_mission(start, finish, root):
    write_files(root, {"before.txt": "the user's\n"})
    object_count = run_git(root, "count-objects")
    work = await start()
    work.write(during="the agent's\n")
    await finish(work)
    await trio.sleep(60)
    work.write(after="the user's\n")
    assert [file.path for file in (await work.mission.get_diff()).files] == ["during.txt"]
    assert run_git(root, "count-objects") == object_count


async def test_patches_beyond_the_limit_are_left_out_and_their_files_are_listed(start, monkeypatch):
    monkeypatch.setattr(vcs_diff, "MAX_PATCH_BYTES", 1_500_000)
    work = await start(worktree=True)
    work.write(a="small\n", b="large\n" * 400_000, c="small\n")
    diff = await work.mission.get_diff()
    assert diff.truncated
    assert [(file.added, bool(file.patch)) for file in diff.files] == [
        (1, True),
        (400_000, False),
        (1, False),
    ]


async def test_a_task_that_shares_the_missions_files_has_no_diff(start):
    work = await start()
    await work.delegate("lexer")
    with expect_error("diff-unavailable"):
        await work.mission.get_diff(task_key="lexer")
