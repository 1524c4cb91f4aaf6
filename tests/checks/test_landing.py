"""Landing, pull requests and follow-ups, on real Git."""

import subprocess
from pathlib import Path

import pytest

from missiond.display.display_text import describe_mission
from missiond_protocol.api.review import LandMission
from missiond_protocol.errors import Conflict
from tests.checks.support import IS_FIXED, install_program, list_files
from tests.support.missions import expect_error
from tests.worktrees.support import (
    add_submodule,
    commit,
    list_worktrees,
    make_repository,
    read_files,
    run_git,
    write_files,
)


def get_state(*directories):
    return [
        (
            read_files(each),
            run_git(each, "status", "--porcelain", "--branch"),
            run_git(each, "show-ref", "--head"),
        )
        for each in directories
    ]


async def test_landing_keeps_the_users_uncommitted_work_and_removes_the_worktree(complete, root):
    commit(root, "other.txt", "committed\n")
    work = await complete(checks=[IS_FIXED])
    write_files(root, {"other.txt": "staged\n", "draft.txt": "untracked\n"})
    run_git(root, "add", "other.txt")
    write_files(root, {"other.txt": "unstaged\n"})
    run_git(root, "config", "merge.autoStash", "true")
    landing = await work.mission.land()
    assert (landing.status, landing.commit, landing.error) == (
        "landed",
        run_git(root, "rev-parse", "main"),
        None,
    )
    assert read_files(root) == {
        "notes.txt": "fixed\ntwo\n",
        "other.txt": "unstaged\n",
        "draft.txt": "untracked\n",
    }
    assert run_git(root, "status", "--porcelain") == "MM other.txt\n?? draft.txt"
    assert not work.directory.exists()
    assert await work.list_runs() == [("check", "passed")]
    assert await work.mission.land() == landing
    assert [file.path for file in (await work.mission.get_diff()).files] == ["notes.txt"]


@pytest.mark.parametrize("name", ["notes", "untracked", "ignored"])
async def test_landing_never_overwrites_an_uncommitted_file(start, finish, root, name):
    work = await start(worktree=True)
    work.write(**{name: "the agent's\n"})
    await finish(work)
    write_files(root, {f"{name}.txt": "the user's\n", ".git/info/exclude": "ignored.txt\n"})
    before = get_state(root)
    with pytest.raises(Conflict, match=f"would overwrite uncommitted files in .*{name}.txt"):
        await work.mission.land()
    assert get_state(root) == before


@pytest.mark.parametrize("has_checkout", [True, False])
async def test_the_target_is_checked_out_elsewhere_or_nowhere(complete, root, tmp_path, has_checkout):
    work = await complete()
    run_git(root, "switch", "-c", "feature")
    if has_checkout:
        run_git(root, "worktree", "add", str(tmp_path / "other"), "main")
    await work.mission.land()
    assert run_git(root, "show", "main:notes.txt") == "fixed\ntwo"
    assert (root / "notes.txt").read_text() == "one\ntwo\n"
    if has_checkout:
        assert read_files(tmp_path / "other") == {"notes.txt": "fixed\ntwo\n"}
        assert run_git(tmp_path / "other", "status", "--porcelain") == ""


async def test_a_target_that_is_being_rebased_is_not_moved(complete, root):
    work = await complete()
    commit(root, "other.txt", "other\n")
    with pytest.raises(subprocess.CalledProcessError):
        run_git(root, "rebase", "--exec", "false", "HEAD~")
    with pytest.raises(Conflict, match="main is being rebased"):
        await work.mission.land()


@pytest.mark.parametrize(("squash", "parent_count"), [(False, 2), (True, 1)])
async def test_a_moved_target_is_merged_and_the_result_is_checked(complete, root, squash, parent_count):
    work = await complete(checks=["ls"])
    commit(root, "other.txt", "other\n")
    await work.mission.land(squash=squash)
    run = (await work.mission.snapshot()).check_runs[-1]
    assert (run.stage, run.output, run.tree) == (
        "landing",
        "notes.txt\nother.txt\n",
        run_git(root, "rev-parse", "main^{tree}"),
    )
    assert len(run_git(root, "log", "-1", "--format=%P").split()) == parent_count
    assert not work.directory.exists()
    assert [file.path for file in (await work.mission.get_diff()).files] == ["notes.txt"]


async def test_the_merged_tree_is_checked_with_the_targets_submodule_commit(complete, root, tmp_path):
    add_submodule(root, make_repository(tmp_path / "library"))
    work = await complete(checks=["cat vendor/lib/notes.txt"])
    commit(root / "vendor/lib", "notes.txt", "newer\n")
    commit(root, "other.txt", "other\n")
    await work.mission.land()
    assert (await work.mission.snapshot()).check_runs[-1].output == "newer\n"


async def test_a_target_that_moves_during_the_checks_is_merged_again(complete, root):
    move = f"cd '{root}' && touch late.txt && git add . && git commit -qm Late"
    work = await complete(checks=[f"if [ -f other.txt ] && [ ! -f late.txt ]; then {move}; fi"])
    commit(root, "other.txt", "other\n")
    await work.mission.land()
    assert list_files(root) == ["late.txt", "notes.txt", "other.txt"]
    assert (await work.mission.snapshot()).check_runs[-1].tree == run_git(root, "rev-parse", "main^{tree}")


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [("notes.txt", "merge-conflict", "notes.txt"), ("bad.txt", "check-failed", "! -f")],
)
async def test_a_conflict_or_a_failed_check_changes_nothing(complete, root, name, code, cause):
    work = await complete(checks=["test ! -f bad.txt"])
    commit(root, name, "theirs\n")
    before = get_state(root, work.directory)
    with expect_error(code):
        await work.mission.land()
    assert get_state(root, work.directory) == before
    assert cause in (await work.mission.snapshot()).landing.error


async def test_edits_after_the_final_report_are_checked_before_they_land(complete, root):
    work = await complete(checks=[IS_FIXED])
    work.write(notes="broken again\n")
    with expect_error("check-failed"):
        await work.mission.land()
    assert run_git(root, "rev-list", "--count", "main") == "1"


async def test_into_names_another_branch(complete, root):
    work = await complete()
    run_git(root, "branch", "release")
    for name in ("missing", "main~0"):
        with expect_error("landing-unavailable"):
            await work.mission.land(into=name)
    await work.mission.land(into="release")
    assert [run_git(root, "rev-list", "--count", branch) for branch in ("main", "release")] == ["1", "2"]


async def test_only_an_ended_worktree_mission_lands(start, finish):
    active, shared = await start(worktree=True), await start()
    await finish(shared)
    for work, code in ((active, "mission-active"), (shared, "landing-unavailable")):
        with expect_error(code):
            await work.mission.land()


async def test_the_land_option_lands_after_a_verified_finish_only(complete, start, root):
    failing = await start(land=True, checks=["false"], max_attempts=1)
    failing.write(broken="broken\n")
    await failing.finish()
    work = await complete(worktree=False, land=True, checks=[IS_FIXED])
    assert (await work.mission.snapshot()).landing.status == "landed"
    assert read_files(root) == {"notes.txt": "fixed\ntwo\n"}
    assert not work.directory.exists()
    assert (await failing.mission.snapshot()).landing is None


async def test_deletion_keeps_the_work_and_says_where(complete, root, mission_workspace):
    work = await complete(checks=[IS_FIXED])
    worktree = (await work.mission.delete()).worktree
    assert (Path(worktree.directory), worktree.unmerged) == (work.directory, True)
    assert run_git(root, "show", f"{worktree.branch}:notes.txt") == "fixed\ntwo"
    assert await list_worktrees(mission_workspace) == [worktree]


async def test_a_pull_request_is_opened_once_and_never_force_pushed(complete, root, tmp_path, mission_kernel):
    remote, url = tmp_path / "remote.git", "https://forge.invalid/pull/1"
    run_git(tmp_path, "init", "--bare", str(remote))
    run_git(root, "remote", "add", "origin", str(remote))
    script = f"""cd "{tmp_path}"; echo "$*" >> calls
        case $2 in list) cat url;; *) cat > body; echo {url} | tee url;; esac"""
    (tmp_path / "url").touch()
    work = await complete(checks=[IS_FIXED])
    environment = {"PATH": install_program(tmp_path / "bin", "gh", script)}
    request = LandMission(
        workspace_id=work.mission.workspace.id, mission_id=work.mission.id, pr=True, environment=environment
    )
    for _ in range(2):
        reply = await mission_kernel.perform(request)
    branch = reply.worktree.branch
    lookup = f"pr list --head={branch} --base=main --state=open --json=url --jq=.[].url"
    assert (tmp_path / "calls").read_text().splitlines() == [
        lookup,
        f"pr create --head={branch} --base=main --title=Fix the notes --body-file=-",
        lookup,
        f"pr edit {url} --body-file=-",
    ]
    assert (reply.landing.url, reply.landing.commit) == (url, run_git(remote, "rev-parse", branch))
    assert all(text in (tmp_path / "body").read_text() for text in ("All done.", f"`{IS_FIXED}` passed"))
    assert run_git(root, "rev-list", "--count", "main") == "1"
    run_git(work.directory, "commit", "--amend", "--message", "Rewritten")
    with pytest.raises(Conflict, match="The push to origin failed"):
        await mission_kernel.perform(request)


@pytest.mark.parametrize("worktree", [False, True])
async def test_a_follow_up_has_the_same_options_directory_and_conversation(
    complete, start, finish, worktree, mission_runtime
):
    parent = await complete(worktree=worktree, checks=[IS_FIXED], max_attempts=5)
    options = {
        "parent_mission_id": parent.mission.id,
        "request_id": "one",
        "environment": {"PATH": "/usr/bin:/bin", "NEW": "1"},
    }
    work = await start("Add a file", **options)
    assert (work.id, work.directory) == (parent.id, parent.directory)
    assert mission_runtime[work.id].environment["NEW"] == "1"
    assert (await work.mission.workspace.create_mission("Add a file", **options)).id == work.mission.id
    work.write(new="new\n")
    mission = await finish(work)
    assert (mission.checks, mission.max_attempts, mission.verification) == ([IS_FIXED], 5, "verified")
    assert (mission.parent_mission_id, mission.branch) == (
        parent.mission.id,
        (await parent.mission.snapshot()).branch,
    )


async def test_a_follow_up_resolves_a_conflict_and_either_mission_lands_it(
    complete, start, finish, root, mission_runtime
):
    parent = await complete(checks=[IS_FIXED], protected_paths=["other.txt"])
    write_files(root, {"other.txt": "other\n"})
    commit(root, "notes.txt", "theirs\ntwo\n")
    with expect_error("merge-conflict"):
        await parent.mission.land()
    work = await start("Resolve it", parent_mission_id=parent.mission.id)
    assert "conflicts in notes.txt" in str(mission_runtime[work.id].context)
    with expect_error("mission-active"):
        await parent.mission.land()
    with expect_error("mission-active"):
        await start("Another", parent_mission_id=parent.mission.id)
    run_git(work.directory, "merge", "-Xours", "main")
    await finish(work)
    assert [file.path for file in (await work.mission.get_diff()).files] == ["notes.txt"]
    await parent.mission.land(squash=True)
    assert run_git(root, "log", "-1", "--format=%s") == "Fix the notes"
    assert read_files(root) == {"notes.txt": "fixed\ntwo\n", "other.txt": "other\n"}
    assert not work.directory.exists()
    states = [describe_mission(await each.mission.snapshot()).text for each in (parent, work)]
    assert states == ["Verified and landed"] * 2


async def test_a_follow_up_of_a_landed_mission_gets_a_fresh_branch_and_lands_too(
    complete, start, finish, root
):
    parent = await complete(checks=[IS_FIXED])
    run_git(root, "switch", "-c", "feature")
    await parent.mission.land(squash=True)
    work = await start("Add a file", parent_mission_id=parent.mission.id)
    assert work.directory != parent.directory
    work.write(new="new\n")
    assert (await finish(work)).verification == "verified"
    await work.mission.land()
    assert (list_files(root, "main"), list_files(root, "feature")) == (
        ["new.txt", "notes.txt"],
        ["notes.txt"],
    )


async def test_a_follow_up_lands_after_its_parent_is_deleted(complete, start, finish, root):
    parent = await complete()
    work = await start("Add a file", parent_mission_id=parent.mission.id)
    await finish(work)
    await parent.mission.delete()
    await work.mission.land()
    assert describe_mission(await work.mission.snapshot()).text == "Completed and landed"


async def test_the_commit_subject_keeps_a_sentence_that_the_label_truncates(complete, root):
    sentence = "Add to_sentence(words), which joins a list of words into an English phrase"
    work = await complete(objective=f"{sentence}. Include tests.")
    await work.mission.land()
    assert run_git(root, "log", "-1", "--format=%s") == sentence
