"""Removal destroys nothing that exists only in the worktree, and one broken worktree affects no other."""

import shutil
from pathlib import Path

import pytest

from missiond_protocol.errors import Conflict
from tests.support.missions import expect_error
from tests.worktrees.support import (
    add_submodule,
    commit,
    create_stopped_mission,
    list_worktrees,
    make_repository,
    read_files,
    run_git,
    write_files,
)

CACHES = {
    "node_modules/left-pad/index.js": "",
    "pkg/__pycache__/a.pyc": "",
    ".venv/pyvenv.cfg": "",
    ".venv/lib/a.py": "",
    "target/CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n",
    "target/debug/app": "",
}


@pytest.fixture
async def project(project):
    commit(project.directory, ".gitignore", "out/\n*.env\nnode_modules/\n__pycache__/\n.venv/\ntarget/\n")
    return project


async def test_ignored_files_and_nested_repositories_are_recoverable(project):
    mission, directory = await create_stopped_mission(project)
    results = {"out/results.csv": "1,2\n", "pkg/local.env": "KEY=1\n"}
    write_files(directory, CACHES | results)
    for nested in ("out/clone", "node_modules/patched"):
        make_repository(directory / nested)
    removed = await mission.remove_worktree()
    assert not directory.exists()
    assert removed.recovered_paths == ["node_modules/patched", "out", "pkg/local.env"]
    assert read_files(removed.recovery_directory).items() >= results.items()
    assert run_git(Path(removed.recovery_directory, "out/clone"), "log", "--format=%s") == "Change a file"
    assert await mission.worktree() == removed


async def test_caches_and_duplicates_leave_no_recovery_directory(project, root):
    mission, directory = await create_stopped_mission(project)
    write_files(root, {"a.env": "same"})
    write_files(directory, CACHES | {"a.env": "same", ".mypy_cache/not-ignored.json": ""})
    removed = await mission.remove_worktree()
    assert (removed.changes, removed.recovery_directory, directory.exists()) == ([], None, False)


async def test_a_file_that_the_project_only_links_to_is_no_duplicate(project, root):
    mission, directory = await create_stopped_mission(project)
    write_files(directory, {"out/results.csv": "1,2\n"})
    (root / "out").symlink_to(directory / "out")
    assert (await mission.remove_worktree()).recovered_paths == ["out"]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_a_hidden_edit_is_shown_and_blocks_removal(project, flag):
    mission, directory = await create_stopped_mission(project)
    run_git(directory, "update-index", flag, "notes.txt")
    assert not (await mission.worktree()).uncommitted
    (directory / "notes.txt").write_text("edited\n")
    assert [change.path for change in (await mission.worktree()).changes] == ["notes.txt"]
    with pytest.raises(Conflict, match=r"uncommitted or untracked files: notes\.txt"):
        await mission.remove_worktree()
    removed = await mission.remove_worktree(force=True)
    assert read_files(removed.recovery_directory)["notes.txt"] == "edited\n"


async def test_force_keeps_a_detached_commit_on_a_branch(project, root):
    mission, directory = await create_stopped_mission(project)
    run_git(directory, "switch", "--detach")
    commit(directory, "new.txt", "new")
    head = run_git(directory, "rev-parse", "HEAD")
    await mission.remove_worktree(force=True)
    assert "-detached-" in run_git(root, "branch", "--contains", head)


async def test_a_locked_worktree_is_not_removed(project, root):
    mission, directory = await create_stopped_mission(project)
    run_git(root, "worktree", "lock", directory)
    with pytest.raises(Conflict, match="git worktree unlock"):
        await mission.remove_worktree(force=True)


@pytest.fixture
async def submodule_origin(root, tmp_path):
    origin = make_repository(tmp_path / "lib")
    commit(origin, ".gitignore", "*.log\n")
    add_submodule(origin, make_repository(tmp_path / "inner"), "inner")
    add_submodule(root, origin)
    return origin


async def test_submodules_are_cloned_offline_and_do_not_block_removal(project, root, submodule_origin):
    commit(root / "vendor/lib", "unpushed.txt", "local")
    run_git(root, "commit", "--all", "--message", "Update the submodule")
    shutil.rmtree(submodule_origin)
    mission, directory = await create_stopped_mission(project)
    assert read_files(directory) == read_files(root)
    assert (directory / "vendor/lib/inner/notes.txt").exists()
    assert run_git(directory / "vendor/lib", "remote", "get-url", "origin") == str(submodule_origin)
    assert run_git(directory, "status", "--porcelain") == ""
    removed = await mission.remove_worktree()
    assert (removed.changes, removed.recovered_paths, directory.exists()) == ([], [], False)
    assert run_git(root / "vendor/lib", "status", "--porcelain") == ""


async def test_work_in_a_submodule_is_not_destroyed(project, root, submodule_origin):
    mission, directory = await create_stopped_mission(project)
    submodule = directory / "vendor/lib"
    run_git(submodule, "update-index", "--assume-unchanged", "notes.txt")
    (submodule / "notes.txt").write_text("edited")
    with pytest.raises(Conflict, match=r"vendor/lib/notes\.txt"):
        await mission.remove_worktree()
    run_git(submodule, "update-index", "--no-assume-unchanged", "notes.txt")
    commit(submodule, "run.log", "ignored")
    run_git(directory, "commit", "--all", "--message", "Update the submodule")
    run_git(root, "merge", (await mission.snapshot()).branch)
    removed = await mission.remove_worktree()
    assert removed.recovered_paths == ["vendor/lib/run.log", ".git-modules"]
    run_git(root / "vendor/lib", "fetch", Path(removed.recovery_directory, ".git-modules/vendor/lib"), "HEAD")
    assert run_git(root / "vendor/lib", "show", "FETCH_HEAD:notes.txt") == "edited"


async def test_files_in_an_uninitialised_submodule_are_recoverable(project, root, submodule_origin):
    run_git(root, "submodule", "deinit", "--all", "--force")
    mission, directory = await create_stopped_mission(project)
    write_files(directory, {"vendor/lib/draft.txt": "draft"})
    assert read_files((await mission.remove_worktree()).recovery_directory) == {
        "vendor/lib/draft.txt": "draft"
    }


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda directory, metadata: shutil.rmtree(metadata),
        lambda directory, metadata: (directory / ".git").unlink(),
        lambda directory, metadata: (directory / ".git").write_text("garbage"),
        lambda directory, metadata: (metadata / "index").write_text("garbage"),
        lambda directory, metadata: (metadata / "HEAD").write_text("garbage"),
    ],
    ids=["no metadata", "no link", "bad link", "bad index", "bad HEAD"],
)
async def test_a_broken_worktree_affects_no_other(project, root, corrupt):
    broken, directory = await create_stopped_mission(project)
    intact, _ = await create_stopped_mission(project)
    write_files(directory, {"draft.txt": "draft"})
    corrupt(directory, Path(run_git(directory, "rev-parse", "--absolute-git-dir")))
    errors = {each.mission_id: each.error for each in await list_worktrees(project)}
    assert errors[intact.id] is None
    assert "git worktree repair" in errors[broken.id] or "git reset" in errors[broken.id]
    assert not (await intact.remove_worktree()).exists
    with expect_error("worktree-broken"):
        await broken.remove_worktree()
    assert read_files((await broken.remove_worktree(force=True)).recovery_directory)["draft.txt"] == "draft"
    assert len(run_git(root, "worktree", "list").splitlines()) == 1


async def test_a_sparse_checkout_has_no_changes_and_can_be_removed(project, root):
    write_files(root, {"app/main.py": "", "assets/logo.svg": ""})
    commit(root, "notes.txt", "")
    run_git(root, "sparse-checkout", "set", "app")
    mission, directory = await create_stopped_mission(project)
    assert [(directory / name).exists() for name in ("app", "assets")] == [True, False]
    assert (await mission.remove_worktree()).changes == []


async def test_a_file_name_that_is_not_utf8_is_recoverable(project):
    mission, directory = await create_stopped_mission(project)
    write_files(directory, {"caf\udce9.env": "1"})
    removed = await mission.remove_worktree()
    assert removed.recovered_paths == ["caf\\xe9.env"]
    assert read_files(removed.recovery_directory) == {"caf\udce9.env": "1"}
