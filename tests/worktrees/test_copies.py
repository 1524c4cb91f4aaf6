"""Uncommitted configuration and `.worktreeinclude` files reach a worktree, and are not the mission's work."""

import pytest

from tests.support.missions import expect_error
from tests.worktrees.support import commit, create_stopped_mission, read_files, run_git, write_files


async def test_uncommitted_configuration_is_copied_and_never_committed(project, root):
    commit(root, "opencode.json", "{}")
    config = {
        "opencode.json": '{"username": "{file:./prompts/my [name].txt}"}',
        "prompts/my [name].txt": "name",
        ".opencode/agents/reviewer.md": "Review.",
    }
    write_files(root, config | {"unrelated.txt": ""})
    project_status, git_config = run_git(root, "status", "--porcelain"), (root / ".git/config").read_text()
    mission, directory = await create_stopped_mission(project)
    assert read_files(directory) == config | {"notes.txt": "one\ntwo\n"}
    assert run_git(directory, "status", "--porcelain") == ""
    assert run_git(root, "status", "--porcelain") == project_status

    commit(directory, "work.txt", "work\n")
    assert run_git(directory, "show", "--name-only", "--format=") == "work.txt"
    worktree = await mission.worktree()
    assert ([change.path for change in worktree.changes], worktree.uncommitted) == (["work.txt"], False)
    run_git(root, "merge", worktree.branch)
    assert (await mission.remove_worktree()).recovered_paths == []
    assert (root / ".git/config").read_text() == git_config


async def test_the_global_excludes_still_apply(project, root, tmp_path):
    write_files(tmp_path, {"ignore": "*.swp"})
    run_git(root, "config", "core.excludesFile", tmp_path / "ignore")
    write_files(root, {"opencode.jsonc": "{}"})
    _, directory = await create_stopped_mission(project)
    write_files(directory, {"a.swp": ""})
    assert run_git(directory, "status", "--porcelain") == ""


async def test_an_edited_copy_is_not_destroyed(project, root):
    commit(root, "opencode.json", "{}")
    write_files(root, {"opencode.json": "{ }", "opencode.jsonc": "{}"})
    mission, directory = await create_stopped_mission(project)
    write_files(directory, {"opencode.json": "edited", "opencode.jsonc": "edited"})
    with expect_error("worktree-uncommitted"):
        await mission.remove_worktree()
    write_files(directory, {"opencode.json": "{ }"})
    assert read_files((await mission.remove_worktree()).recovery_directory) == {"opencode.jsonc": "edited"}


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_worktreeinclude_copies_only_ignored_files_that_match(project, root, bom, newline):
    commit(root, ".gitignore", "*.env\ncerts/\nbuild/\n")
    patterns = ["*.env", "", "# comment", "!prod.env", "certs/", "draft.txt", ""]
    commit(root, ".worktreeinclude", bom + newline.join(patterns))
    included = {"a.env": "1", "api/b.env": "2", ":c.env": "3", "certs/dev/key.pem": "4"}
    write_files(root, included | {"prod.env": "", "build/app": "", "draft.txt": ""})
    (root / "a.env").chmod(0o600)
    mission, directory = await create_stopped_mission(project)
    assert read_files(directory).keys() - {".gitignore", ".worktreeinclude", "notes.txt"} == included.keys()
    assert (directory / "a.env").stat().st_mode & 0o777 == 0o600
    removed = await mission.remove_worktree()
    assert (removed.changes, removed.recovered_paths) == ([], [])


async def test_a_project_in_a_subdirectory_gets_the_configuration_above_it(mission_kernel, root):
    (root / "lib").mkdir()
    commit(root, "lib/code.py", "")
    write_files(root, {"opencode.json": "{}", "lib/opencode.jsonc": "{}"})
    _, directory = await create_stopped_mission(await mission_kernel.open_workspace(root / "lib"))
    assert read_files(directory.parent) == read_files(root)
