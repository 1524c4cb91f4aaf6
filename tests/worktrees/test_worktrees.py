import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
import trio

from missiond.vcs import removal
from missiond_protocol.api.worktrees import FileChange
from missiond_protocol.errors import Conflict, InvalidInput, NotFound, Unavailable
from missiond_protocol.selection import Execution, Profiles
from tests.schedules.support import create_schedule
from tests.support.missions import expect_error, start_mission
from tests.worktrees.support import commit, get_worktree, list_worktrees, remove, run_git


@pytest.fixture
async def ended(project):
    mission = await project.create_mission("Port the parser.", worktree=True)
    await mission.stop()
    return mission


@pytest.fixture
async def directory(ended):
    return Path((await ended.snapshot()).directory)


async def list_leftovers(project):
    """Count Git's worktrees, its branches, the directories on disk, and missiond's worktrees."""
    return (
        len(run_git(project.directory, "worktree", "list").splitlines()) - 1,
        len(run_git(project.directory, "branch", "--list", "mission/*").splitlines()),
        len(list(Path(project.directory).parent.glob("missiond/worktrees/*/*"))),
        len(await list_worktrees(project)),
    )


NOTHING, ONE = (0, 0, 0, 0), (1, 1, 1, 1)


async def test_each_mission_gets_a_checkout_and_branch_of_its_own(project, mission_runtime):
    first, second = [
        await (await project.create_mission("Port the parser.", worktree=True)).snapshot() for _ in "12"
    ]
    assert first.directory != second.directory
    for mission in (first, second):
        assert mission.branch.startswith("mission/port-the-parser-")
        assert run_git(mission.directory, "branch", "--show-current") == mission.branch
        assert Path(mission.directory, "notes.txt").read_text() == "one\ntwo\n"
        assert mission_runtime[mission.coordinator_session_id].directory == mission.directory
    assert run_git(project.directory, "status", "--porcelain", "--branch") == "## main"


@pytest.mark.parametrize("title", ["--force", "../../x.lock", "日本語", "a@{1} ~^:?*["])
async def test_any_title_gives_a_plain_branch(project, title):
    mission = await (await project.create_mission("Go.", title=title, worktree=True)).snapshot()
    assert mission.branch.removeprefix("mission/").replace("-", "").isalnum()
    assert await list_leftovers(project) == ONE


async def test_racing_repeats_make_one_worktree(project):
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(lambda: project.create_mission("Go.", worktree=True, request_id="one"))
    await trio.sleep(60)
    assert await list_leftovers(project) == ONE


async def test_a_refused_creation_leaves_nothing(project):
    with pytest.raises(InvalidInput, match="agent nobody"):
        await project.create_mission(
            "Go.", worktree=True, profiles=Profiles(coordinator=Execution(agent="nobody"))
        )
    assert await list_leftovers(project) == NOTHING


async def test_a_creation_that_its_caller_gave_up_leaves_nothing(project, mission_runtime):
    mission_runtime.faults.hang("read_catalog")
    with trio.move_on_after(5):
        await project.create_mission("Go.", worktree=True)
    await trio.sleep(1)
    assert await list_leftovers(project) == NOTHING


async def test_a_crash_before_the_mission_is_stored_leaves_nothing(
    project, mission_kernel, mission_runtime, nursery
):
    async def create():
        with suppress(Unavailable):
            await project.create_mission("Go.", worktree=True)

    hang = mission_runtime.faults.hang("read_catalog")
    nursery.start_soon(create)
    await hang.reached()
    assert await list_leftovers(project) == (1, 1, 1, 0)
    await mission_kernel.restart()
    await trio.sleep(1)
    assert await list_leftovers(project) == NOTHING


@pytest.mark.parametrize("fatal_write", [1, 2])
@pytest.mark.parametrize("fault", ["crash", "lost acknowledgement"])
async def test_a_repeat_finishes_a_creation_that_broke_off(project, mission_kernel, fault, fatal_write):
    writes, store = count(1), mission_kernel.store

    def inject_fault(commits):
        if next(writes) == fatal_write:
            store.loses_acknowledgements = True
            if fault == "crash":
                mission_kernel.crash()

    store.on_commit = inject_fault
    with pytest.raises(Unavailable):
        await project.create_mission("Go.", worktree=True, request_id="one")
    store.loses_acknowledgements = False
    if fault == "crash":
        await mission_kernel.restart()
    mission = await project.create_mission("Go.", worktree=True, request_id="one")
    await trio.sleep(60)
    assert await list_leftovers(project) == ONE
    assert (await get_worktree(mission)).exists


async def test_a_branch_that_was_there_before_is_never_touched(project, mission_kernel):
    mission = await (await project.create_mission("Go.", worktree=True, request_id="one")).snapshot()
    commit(mission.directory, "work.txt", "precious\n")
    mission_kernel.store = type(mission_kernel.store)()
    await mission_kernel.restart()
    project = await mission_kernel.open_workspace(project.directory)
    with pytest.raises(Conflict, match="exists already"):
        await project.create_mission("Go.", worktree=True, request_id="one")
    await trio.sleep(60)
    assert Path(mission.directory, "work.txt").read_text() == "precious\n"


async def test_what_cannot_have_a_worktree_says_why(
    mission_workspace, mission_kernel, mission_runtime, monkeypatch
):
    async def get_error_message(workspace):
        with pytest.raises(InvalidInput) as refused:
            await workspace.create_mission("Go.", worktree=True)
        assert refused.value.code == "worktree-unavailable"
        return refused.value.message

    top = Path(mission_workspace.directory)
    assert "needs a Git repository" in await get_error_message(mission_workspace)
    run_git(top, "init")
    assert "Commit something first" in await get_error_message(mission_workspace)
    commit(top, "notes.txt", "")
    (top / "part").mkdir()
    assert "would not have part" in await get_error_message(await mission_kernel.open_workspace(top / "part"))
    monkeypatch.setenv("PATH", "")
    assert "need the git program" in await get_error_message(mission_workspace)
    mission_runtime.is_local = False
    assert "is remote" in await get_error_message(mission_workspace)


async def test_a_failing_checkout_hook_is_reported_and_leaves_nothing(project):
    hook = Path(project.directory, ".git/hooks/post-checkout")
    hook.write_text("#!/bin/sh\necho no licence >&2\nexit 1\n")
    hook.chmod(0o755)
    with pytest.raises(Conflict, match="no licence"):
        await project.create_mission("Go.", worktree=True)
    assert await list_leftovers(project) == NOTHING


async def test_changes_count_committed_uncommitted_and_new_files(ended, directory):
    commit(directory, "added.txt", "a\nb\n")
    (directory / "notes.txt").write_text("one\n")
    (directory / "-new\tfile é").write_text("x\n")
    (directory / "image").write_bytes(b"\0\1")
    status = run_git(directory, "status", "--porcelain")
    worktree = await get_worktree(ended)
    assert worktree.changes == [
        FileChange(path="-new\tfile é", added=1, removed=0),
        FileChange(path="added.txt", added=2, removed=0),
        FileChange(path="image", added=0, removed=0, binary=True),
        FileChange(path="notes.txt", added=0, removed=1),
    ]
    assert (worktree.uncommitted, worktree.unmerged) == (True, True)
    assert run_git(directory, "status", "--porcelain") == status


def edit(directory):
    (directory / "notes.txt").write_text("changed")


def add_a_file_that_status_hides(directory):
    run_git(directory, "config", "status.showUntrackedFiles", "no")
    (directory / "new.txt").write_text("new")


def commit_on_the_branch(directory):
    commit(directory, "new.txt", "new")


def commit_on_no_branch(directory):
    run_git(directory, "switch", "--detach")
    commit(directory, "new.txt", "new")


@pytest.mark.parametrize(
    ("work", "code"),
    [
        (edit, "worktree-uncommitted"),
        (add_a_file_that_status_hides, "worktree-uncommitted"),
        (commit_on_the_branch, "worktree-unmerged"),
        (commit_on_no_branch, "worktree-unmerged"),
    ],
)
async def test_work_that_exists_nowhere_else_is_not_removed(project, ended, directory, work, code):
    work(directory)
    await ended.delete(delete_managed_sessions=True)
    with pytest.raises(Conflict) as refused:
        await remove(ended)
    assert (refused.value.code, await list_leftovers(project)) == (code, ONE)


async def test_merged_work_can_be_removed_and_is_still_shown(project, ended, directory):
    commit(directory, "new.txt", "new\n")
    branch = (await ended.snapshot()).branch
    run_git(project.directory, "merge", branch)
    removed = await remove(ended)
    assert not directory.exists()
    run_git(project.directory, "branch", "--delete", branch)
    assert removed == await remove(ended) == await get_worktree(ended)
    assert (removed.exists, removed.changes) == (False, [FileChange(path="new.txt", added=1, removed=0)])


LINES = [f"{number}\n" for number in range(20)]


@pytest.fixture
async def worked_on(project):
    """An ended mission with two commits, to a file that the project has since changed elsewhere."""
    commit(project.directory, "long.txt", "".join(LINES))
    mission = await project.create_mission("Port the parser.", worktree=True)
    stopped = await mission.stop()
    commit(stopped.directory, "long.txt", "".join(["first\n", *LINES]))
    commit(stopped.directory, "new.txt", "new\n")
    commit(project.directory, "long.txt", "".join([*LINES, "last\n"]))
    return mission


def squash(project, branch):
    run_git(project.directory, "merge", "--squash", branch)
    run_git(project.directory, "commit", "--message", "Port the parser")


def rebase(project, branch):
    run_git(project.directory, "cherry-pick", f"main..{branch}")


@pytest.mark.parametrize("land", [squash, rebase])
async def test_work_that_landed_as_other_commits_is_merged_whatever_follows(project, worked_on, land):
    branch = (await worked_on.snapshot()).branch
    assert (await get_worktree(worked_on)).unmerged
    land(project, branch)
    commit(project.directory, "long.txt", "rewritten\n")
    assert not (await remove(worked_on)).exists
    assert run_git(project.directory, "show", f"{branch}:new.txt") == "new"


@pytest.mark.parametrize("left", ["a later commit", "a part", "a commit on no branch"])
async def test_what_a_squash_left_out_is_not_removed(project, worked_on, left):
    mission = await worked_on.snapshot()
    if left == "a commit on no branch":
        run_git(mission.directory, "switch", "--detach")
    commit(mission.directory, "new.txt", "new \n")
    if left == "a part":
        run_git(project.directory, "cherry-pick", f"{mission.branch}~2")
    else:
        squash(project, mission.branch + ("~" if left == "a later commit" else ""))
    with pytest.raises(Conflict, match="no other branch has"):
        await remove(worked_on)


async def test_a_worktree_that_was_deleted_by_hand_still_shows_its_branch(ended, directory):
    commit(directory, "new.txt", "new\n")
    shutil.rmtree(directory)
    worktree = await get_worktree(ended)
    assert (worktree.exists, worktree.unmerged, len(worktree.changes)) == (False, True, 1)


async def test_a_worktree_in_use_is_not_removed(project, ended, directory, mission_kernel):
    for workspace in (project, await mission_kernel.open_workspace(directory)):
        mission = await workspace.create_mission("Review it.", directory=str(directory))
        with pytest.raises(Conflict, match=f"in use by the mission {mission.id}"):
            await remove(ended)
        await mission.stop()
        schedule = await create_schedule(workspace, directory=str(directory))
        with pytest.raises(Conflict, match=f"in use by the schedule {schedule.id}"):
            await remove(ended)
        await schedule.control("stop")
    assert not (await remove(ended)).exists


@pytest.mark.parametrize("restart", [False, True])
async def test_a_worktree_is_not_removed_under_what_a_final_report_excludes(
    project, start, mission_kernel, mission_runtime, restart
):
    coordinator_client = await start(worktree=True)
    coordinator = mission_runtime[coordinator_client.id]
    await coordinator_client.finish()
    await coordinator_client.mission.wait()
    with pytest.raises(Conflict, match=f"in use by the session {coordinator_client.id}"):
        await remove(coordinator_client.mission)
    coordinator.start_shell()
    coordinator.finish()
    await trio.sleep(1)
    if restart:
        await mission_kernel.restart()
    with pytest.raises(Conflict, match="in use by a command"):
        await remove(coordinator_client.mission)
    await coordinator_client.mission.stop()
    assert not (await remove(coordinator_client.mission)).exists


async def test_nothing_is_admitted_during_a_removal(
    project, ended, directory, monkeypatch, mission_kernel, mission_runtime, coordinator_client
):
    really_remove = removal.remove_worktree
    (directory / "lib").mkdir()
    inside = await mission_kernel.open_workspace(directory / "lib")

    async def remove_after_some_tries(*arguments, **options):
        for attempt in (
            project.create_mission,
            lambda *given, **where: create_schedule(project, *given, **where),
        ):
            with pytest.raises(Conflict, match="is being removed"):
                await attempt("Go.", directory=str(directory))
        with pytest.raises(Conflict, match="is being removed"):
            await inside.create_mission("Go.")
        async with coordinator_client.expect_rejection("creation-worktree-deleting"):
            await coordinator_client.dispatch(
                "docs", targetSessionID=mission_runtime.add_session(directory).id
            )
        return await really_remove(*arguments, **options)

    monkeypatch.setattr(removal, "remove_worktree", remove_after_some_tries)
    await remove(ended)
    assert not directory.exists()


async def test_a_mission_without_one_has_none(project):
    with pytest.raises(NotFound, match="was given no worktree"):
        await get_worktree(await project.create_mission("Go."))


async def test_nothing_is_sent_to_a_worktree_that_was_removed_by_hand(project, mission_runtime):
    mission = await project.create_mission("Port the parser.", worktree=True)
    await mission.play()
    await mission.pause()
    run_git(project.directory, "worktree", "remove", (await mission.snapshot()).directory)
    with pytest.raises(Conflict, match="no longer a worktree"):
        await mission.play()
    assert ((await mission.snapshot()).run_state, mission_runtime.busy) == ("paused", [])
    await mission.delete()


async def test_no_specialist_is_recorded_in_a_worktree_that_was_removed_by_hand(project, start):
    coordinator_client = await start(worktree=True)
    run_git(project.directory, "worktree", "remove", (await coordinator_client.mission.snapshot()).directory)
    async with coordinator_client.expect_rejection("invalid-target"):
        await coordinator_client.dispatch("docs")
    with pytest.raises(Conflict, match="no longer a worktree"):
        await coordinator_client.mission.say("Go on.")


async def test_a_project_in_a_subdirectory_works_in_that_directory_of_its_worktree(
    mission_kernel, mission_runtime, project
):
    Path(project.directory, "lib/parser").mkdir(parents=True)
    commit(project.directory, "lib/parser/lexer.txt", "one\n")
    below = await mission_kernel.open_workspace(Path(project.directory, "lib/parser"))
    coordinator_client = await start_mission(mission_kernel, below, worktree=True)
    top = Path((await get_worktree(coordinator_client.mission)).directory)
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    assert mission_runtime[coordinator_client.id].directory == specialist.directory == str(top / "lib/parser")
    for workspace, directory in ((below, top), (below, top / "lib"), (project, top / "lib/parser")):
        with expect_error("foreign-directory"):
            await workspace.create_mission("Go.", directory=str(directory))
    with pytest.raises(Conflict, match="in use by the mission"):
        await remove(coordinator_client.mission)

    await coordinator_client.mission.stop()
    (top / "notes.txt").write_text("Outside the project.\n")
    with expect_error("worktree-uncommitted"):
        await remove(coordinator_client.mission)
    commit(top, "lib/parser/lexer.txt", "two\n")
    run_git(project.directory, "merge", (await coordinator_client.mission.snapshot()).branch)
    removed = await remove(coordinator_client.mission)
    assert [change.path for change in removed.changes] == ["lib/parser/lexer.txt", "notes.txt"]
    assert not top.exists()
