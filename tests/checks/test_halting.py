"""Checks that are running, on the real clock: streaming, stalls, Pause and Stop."""

import pytest
import trio

from missiond import open_kernel
from missiond.common.settings import Settings, StallThresholds
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.leftovers import StopLeftovers
from tests.acp.support import wait_until
from tests.checks.support import (
    finish_work,
    is_running,
    list_files,
    make_user_repository,
    start_work,
    wait_for_output,
)
from tests.support.missions import expect_error
from tests.worktrees.support import commit, install_hook, run_git


@pytest.fixture
def runtime():
    return SimulatedRuntime()


@pytest.fixture
async def workspace(tmp_path, runtime):
    settings = Settings(stalls=StallThresholds(silent_s=1))
    async with open_kernel(tmp_path / "data", runtime=runtime, settings=settings) as kernel:
        yield await kernel.open_workspace(make_user_repository(tmp_path / "project"))


@pytest.fixture
def slow_check(tmp_path):
    """It blocks until `release` exists, with one process outside its session and one that ignores SIGTERM."""
    return (
        f"touch output.log; [ -f '{tmp_path}/release' ] && exit; "
        "setsid sleep 600 & echo $!; trap '' TERM; sleep 600 & echo $! $$ started; wait"
    )


async def expect_interruption(call):
    with expect_error("check-interrupted"):
        await call()


async def test_pause_ends_the_process_tree_and_the_check_runs_again(workspace, runtime, slow_check, tmp_path):
    work = await start_work(workspace, checks=[slow_check], worktree=True, max_attempts=1)
    work.write(notes="fixed\n")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(expect_interruption, work.finish)
        *pids, _ = (await wait_for_output(work.mission, "started")).output.split()
        paused = await work.mission.pause()
        assert [is_running(pid) for pid in pids] == [False] * 3
        assert paused.control.complete
    (tmp_path / "release").touch()
    await work.mission.play()
    assert (await finish_work(work, runtime)).verification == "verified"
    assert await work.list_runs() == [("check", "interrupted"), ("check", "passed")]
    assert list_files(work.directory) == ["notes.txt"]


@pytest.mark.parametrize("stops_all", [False, True])
async def test_stop_during_a_landing_moves_nothing(workspace, runtime, slow_check, tmp_path, stops_all):
    (tmp_path / "release").touch()
    work = await start_work(workspace, checks=[slow_check], worktree=True)
    work.write(notes="fixed\n")
    branch = (await finish_work(work, runtime)).branch
    (tmp_path / "release").unlink()
    commit(workspace.directory, "other.txt", "other\n")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(expect_interruption, work.mission.land)
        *pids, _ = (await wait_for_output(work.mission, "started")).output.split()
        request = StopLeftovers(workspace_id=workspace.id)
        await (workspace.backend.perform(request) if stops_all else work.mission.stop())
        assert not any(map(is_running, pids))
    assert run_git(workspace.directory, "show", "main:notes.txt") == "one\ntwo"
    assert run_git(work.directory, "status", "--porcelain", "--branch", "-uno") == f"## {branch}"


async def test_a_long_check_is_no_stall_and_a_repeated_report_joins_it(workspace):
    work = await start_work(workspace, checks=["echo started; sleep 2; echo late; sleep 1"])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(work.finish)
        await wait_for_output(work.mission, "late")
        assert (await work.mission.activity()).stalls == []
        nursery.cancel_scope.cancel()
    await work.finish()
    assert await work.list_runs() == [("check", "passed")]


async def test_the_target_does_not_move_after_a_stops_receipt(workspace, runtime, tmp_path):
    work = await start_work(workspace, worktree=True)
    work.write(notes="fixed\n")
    await finish_work(work, runtime)
    hook = f"[ $1 = prepared ] && grep -q heads/main && touch '{tmp_path}/moving' && sleep 1; exit 0"
    install_hook(workspace.directory, hook, ".git/hooks/reference-transaction")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(work.mission.land)
        await wait_until((tmp_path / "moving").exists)
        await work.mission.stop()
        assert run_git(workspace.directory, "show", "main:notes.txt") == "fixed"
    assert (await work.mission.snapshot()).landing.status == "landed"


async def test_checks_that_are_edited_during_a_run_must_pass_too(workspace, tmp_path):
    check = f"echo started; until [ -f '{tmp_path}/release' ]; do sleep 0.02; done"
    work = await start_work(workspace, checks=[check])

    async def edit_checks():
        await wait_for_output(work.mission, "started")
        await work.mission.edit(checks=["false"])
        (tmp_path / "release").touch()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(edit_checks)
        with expect_error("check-failed"):
            await work.finish()


async def test_concurrent_landings_take_turns_and_other_options_do_not_join_one(workspace, runtime, tmp_path):
    check = f"echo started; while [ -f '{tmp_path}/hold' ]; do sleep 0.02; done"
    works = [await start_work(workspace, checks=[check], worktree=True) for _ in range(3)]
    for index, work in enumerate(works):
        work.write(**{f"file{index}": ""})
        await finish_work(work, runtime)
    commit(workspace.directory, "other.txt", "other\n")
    (tmp_path / "hold").touch()
    async with trio.open_nursery() as nursery:
        for work in works:
            nursery.start_soon(work.mission.land)
            await wait_for_output(works[0].mission, "started")
        with expect_error("mission-active"):
            await works[0].mission.land(squash=True)
        (tmp_path / "hold").unlink()
    assert len(list_files(workspace.directory)) == 5
    assert [len(await work.list_runs()) for work in works] == [2, 2, 2]
