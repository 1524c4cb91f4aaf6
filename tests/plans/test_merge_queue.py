from itertools import cycle
from pathlib import Path

import pytest
import trio

from missiond import open_kernel
from missiond.display.display_text import describe_task
from missiond.testing import SimulatedRuntime
from missiond.vcs import merges
from tests.plans.support import init_repository, make_plan, make_task
from tests.worktrees.support import install_hook, run_git

AT_MOST_ONE_OWNER = "test $(ls *.owner | wc -l) -le 1"


@pytest.fixture
def run_plan(run_plan, root):
    return lambda *tasks, **options: run_plan(*tasks, worktree=True, **options)


async def read_branch(run, name):
    mission = await run.mission.snapshot()
    return run_git(mission.directory, "show", f"{mission.branch}:{name}")


def list_refs_and_worktrees(root):
    worktrees = run_git(root, "worktree", "list").splitlines()
    return run_git(root, "for-each-ref", "--format=%(refname)").splitlines(), len(worktrees)


async def test_a_task_starts_from_the_merged_work_of_its_dependencies(run_plan, root):
    tasks = make_task("writer", checks=["test -f csv.py"]), "docs", make_task("flag", "writer", "docs")
    run = await run_plan(*tasks, checks=["test -f flag.py"], land=True)
    assert run.get_path("writer") != run.get_path("docs")
    await run.answer("writer", files={"csv.py": "csv"})
    await run.answer("docs", files={"docs.md": "docs"})
    assert [run.get_path("flag", name).read_text() for name in ("csv.py", "docs.md")] == ["csv", "docs"]
    await run.answer("flag", files={"flag.py": "flag"})
    final = await run.mission.wait()
    assert (final.verification, final.landing.status) == ("verified", "landed")
    assert run_git(root, "log", "--format=%s", "-3").splitlines() == ["Do flag", "Do docs", "Do writer"]
    assert [file.path for file in (await run.mission.get_diff(task_key="docs")).files] == ["docs.md"]
    assert list_refs_and_worktrees(root) == (["refs/heads/main", f"refs/heads/{final.branch}"], 1)


async def test_tasks_that_pass_alone_and_fail_together_never_reach_the_branch(run_plan):
    run = await run_plan(*(make_task(key, checks=[AT_MOST_ONE_OWNER]) for key in ("one", "two")), "other")
    await run.answer("one", files={"one.owner": ""})
    await run.answer("two", files={"two.owner": ""})
    mission = await run.mission.snapshot()
    assert run_git(mission.directory, "ls-tree", "--name-only", mission.branch).split() == [
        "notes.txt",
        "one.owner",
    ]
    assert describe_task(mission.task("two"), None).text == "Sent back"
    assert "wc -l" in run.get_last_prompt("two")
    await run.answer("other", files={"other.txt": ""})
    assert (await run.get_task("other")).status == "completed"
    run.get_path("two", "one.owner").unlink()
    await run.answer("two")
    assert (await run.mission.wait()).status == "completed"
    assert run.coordinator.turns == 0


@pytest.mark.parametrize("leftover", ["all", "separator", "moved"])
async def test_the_later_worker_resolves_a_conflict_and_no_marker_is_merged(run_plan, leftover):
    run = await run_plan("one", "two")
    await run.answer("one", files={"notes.txt": "ONE\n"})
    await run.answer("two", files={"notes.txt": "TWO\n"})
    notes = run.get_path("two", "notes.txt")
    assert "conflicts" in run.get_last_prompt("two")
    assert notes.read_text().splitlines()[1:4] == ["ONE", "=======", "TWO"]
    if leftover == "separator":
        notes.write_text("ONE\n=======\nTWO\n")
    elif leftover == "moved":
        notes = notes.rename(notes.with_name("moved.txt"))
    await run.answer("two", "Resolved.")
    assert f"still have conflict markers: {notes.name}" in run.get_last_prompt("two")
    assert await read_branch(run, "notes.txt") == "ONE"
    await run.answer("two", files={notes.name: "ONE\nTWO\n"})
    assert await read_branch(run, notes.name) == "ONE\nTWO"
    assert "=======" not in run_git((await run.mission.snapshot()).directory, "log", "--patch")


async def test_a_task_that_changes_nothing_is_a_valid_result(run_plan):
    run = await run_plan("writer", "review")
    await run.answer("writer", files={"csv.py": ""})
    await run.answer("review", "Nothing to change.")
    labels = {task.key: describe_task(task, None).text for task in (await run.mission.wait()).tasks}
    assert labels == {"writer": "Merged", "review": "Done, no changes"}


async def test_a_worker_that_commits_and_switches_branch_has_all_its_work_merged(run_plan):
    run = await run_plan("one", "two")
    await run.answer("one", files={"one.txt": "1"})
    run.get_path("two", "committed.txt").write_text("2")
    for command in ("switch -c mine", "add --all", "commit -m Mine"):
        run_git(run.get_path("two"), *command.split())
    await run.answer("two", files={"uncommitted.txt": "3"})
    assert [await read_branch(run, f"{name}.txt") for name in ("one", "committed", "uncommitted")] == list(
        "123"
    )


async def test_after_the_last_attempt_the_work_is_kept_and_a_retry_continues_it(run_plan):
    run = await run_plan(make_task("writer", checks=["test -f csv.py"]), max_attempts=1)
    await run.answer("writer", files={"draft.py": "draft"})
    assert (await run.get_task("writer")).status == "failed"
    assert [file.path for file in (await run.mission.get_diff(task_key="writer")).files] == ["draft.py"]
    run.coordinator.end_turn("Noted.")
    await run.mission.retry_task("writer")
    await trio.sleep(5)
    await run.answer("writer", files={"csv.py": ""})
    assert await read_branch(run, "draft.py") == "draft"


async def test_a_stop_keeps_only_the_worktrees_that_have_work(run_plan, root):
    run = await run_plan("edits", "idle", make_task("upcoming", "idle"))
    await trio.sleep(5)
    assert list_refs_and_worktrees(root)[1] == 5
    run.get_path("edits", "draft.py").write_text("draft")
    await run.mission.stop()
    await trio.sleep(60)
    assert run.get_path("edits", "draft.py").read_text() == "draft"
    refs, worktree_count = list_refs_and_worktrees(root)
    assert (len(refs), worktree_count) == (3, 3)


async def test_a_protected_file_and_a_refusing_hook_send_the_task_back(run_plan, root):
    install_hook(root, "! test -f secret.txt", ".git/hooks/pre-commit")
    run = await run_plan("one", "two", protected_paths=["notes.txt"])
    await run.answer("one", files={"notes.txt": "changed"})
    await run.answer("two", files={"secret.txt": ""})
    assert "protected" in run.get_last_prompt("one")
    assert "pre-commit" in run.get_last_prompt("two")


async def test_setup_runs_on_the_merged_tree_and_its_failure_costs_no_attempt(run_plan, tmp_path_factory):
    broken = tmp_path_factory.mktemp("flags") / "broken"
    setup = f"! test -e {broken} && cat notes.txt > installed"
    run = await run_plan("one", make_task("two", "one"), setup=setup)
    broken.touch()
    await run.answer("one", files={"notes.txt": "new"})
    mission = await run.mission.snapshot()
    assert (mission.pause_reason, list(run.workers)) == ("dispatch", ["one"])
    assert "task two" in mission.pause_detail
    broken.unlink()
    await run.mission.play()
    await trio.sleep(5)
    assert run.get_path("two", "installed").read_text() == "new"
    await run.answer("two")
    assert (await run.mission.get_diff(task_key="two")).files == []


async def test_a_check_that_cannot_start_pauses_the_mission_and_costs_no_attempt(run_plan, tmp_path_factory):
    program = tmp_path_factory.mktemp("programs") / "check"
    run = await run_plan(make_task("writer", checks=[str(program)]))
    await run.answer("writer", files={"csv.py": ""})
    assert (await run.mission.snapshot()).pause_reason == "dispatch"
    install_hook(program.parent, "true", program.name)
    await run.mission.play()
    final = await run.mission.wait()
    assert (final.status, final.task("writer").progress.dispatch_count) == ("completed", 1)


async def test_a_crash_after_the_branch_moved_merges_the_task_once(mission_kernel, run_plan, monkeypatch):
    advance_branch = merges.advance_branch

    async def advance_and_crash(*arguments):
        await advance_branch(*arguments)
        mission_kernel.crash()
        await trio.sleep_forever()

    run = await run_plan("writer")
    with monkeypatch.context() as patch:
        patch.setattr(merges, "advance_branch", advance_and_crash)
        await run.answer("writer", files={"csv.py": ""})
    await mission_kernel.restart()
    final = await run.mission.wait()
    assert run_git(final.directory, "log", "--format=%s").splitlines() == ["Do writer", "Change a file"]
    assert [file.path for file in (await run.mission.get_diff(task_key="writer")).files] == ["csv.py"]
    assert not Path(run.workers["writer"].directory).exists()


async def test_sixteen_worktrees_beside_the_users_git_commands_cause_no_lock_error(tmp_path):
    """On real time and a real journal, where Git commands run concurrently."""

    async def write_file(turn):
        Path(turn.session.directory, turn.session.id).touch()

    async def use_git():
        for command in cycle(("commit --allow-empty -m Mine", "branch mine", "branch -d mine", "status")):
            await trio.run_process(["git", "-C", root, *command.split()], capture_stdout=True)
            await trio.sleep(0.02)

    root = init_repository(tmp_path / "project")
    plan = make_plan(*(f"t{index}" for index in range(16)))
    async with open_kernel(tmp_path / "data", runtime=SimulatedRuntime(script=write_file)) as kernel:
        workspace = await kernel.open_workspace(root)
        mission = await workspace.create_mission("Export", plan=plan, worktree=True, max_parallel=16)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(use_git)
            await mission.play()
            final = await mission.wait(lambda current: current.status != "active" or current.pause_reason)
            nursery.cancel_scope.cancel()
    assert (final.status, final.pause_detail) == ("completed", None)
    assert len(run_git(root, "ls-tree", final.branch).splitlines()) == 17
    assert "--t" not in run_git(root, "branch") + run_git(root, "worktree", "list")


@pytest.mark.parametrize("name", ["data", "data/inner"])
async def test_a_conflict_without_markers_keeps_both_sides_until_the_worker_chooses(run_plan, name):
    run = await run_plan("one", "two")
    await run.answer("one", files={"data": "\0one"})
    run.get_path("two", name).parent.mkdir(exist_ok=True)
    await run.answer("two", files={name: "\0two"})
    await run.answer("two", "Resolved.")
    (copy,) = run.get_path("two").glob("data~*")
    assert copy.name in run.get_last_prompt("two")
    assert {copy.read_text(), run.get_path("two", name).read_text()} == {"\0one", "\0two"}
    copy.rename(copy.with_name("other"))
    await run.answer("two")
    assert {await read_branch(run, name), await read_branch(run, "other")} == {"\0one", "\0two"}


async def test_a_running_task_reads_paused_while_its_mission_is(run_plan):
    run = await run_plan("writer")
    for control, expected in ((run.mission.pause, "Paused"), (run.mission.play, "Running")):
        task = (await control()).task("writer")
        assert describe_task(task, (await run.mission.activity()).tasks["writer"]).text == expected
