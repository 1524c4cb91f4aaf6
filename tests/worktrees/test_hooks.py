"""Checkout hooks and concurrent creation, on the real clock."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import trio

from missiond import open_kernel
from missiond.testing import SimulatedRuntime
from missiond.vcs import creation
from missiond.vcs.command import Git
from missiond_protocol.api.worktrees import RemoveWorktree
from missiond_protocol.errors import Conflict
from tests.support.missions import expect_error
from tests.worktrees.support import install_hook, list_worktrees, make_repository, run_git, write_files


@pytest.fixture
def repository(tmp_path):
    return make_repository(tmp_path / "repository")


@pytest.fixture
async def workspace(tmp_path, repository):
    async with open_kernel(tmp_path / "data", runtime=SimulatedRuntime()) as kernel:
        yield await kernel.open_workspace(repository)


async def wait_for_progress(workspace, text, count=1):
    with trio.fail_after(60):
        async with workspace.backend.changes() as changes:
            while (
                len(found := [w for w in await list_worktrees(workspace) if text in (w.progress or "")])
                < count
            ):
                await anext(changes)
    return found[0]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_slow_hooks_run_concurrently_once_each_and_report_progress(workspace, repository, tmp_path):
    script = (
        f'echo "$@" >> {tmp_path}/calls; echo installing; until [ -e {tmp_path}/done ]; do sleep 0.05; done'
    )
    install_hook(repository, script)
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(lambda: workspace.create_mission("Go.", worktree=True))
        await wait_for_progress(workspace, "post-checkout hook: installing", count=2)
        (tmp_path / "done").touch()
    expected_arguments = f"{'0' * 40} {run_git(repository, 'rev-parse', 'HEAD')} 1"
    assert (tmp_path / "calls").read_text().splitlines() == [expected_arguments] * 2
    assert [(each.exists, each.progress) for each in await list_worktrees(workspace)] == [(True, None)] * 2


@pytest.mark.parametrize("ending", ["timeout", "cancel scope", "remove request"])
async def test_an_interrupted_hook_leaves_nothing(workspace, repository, tmp_path, monkeypatch, ending):
    jobs = ["setsid sleep 300", "env -i sleep 300", "nohup sleep 300"]
    starts = "".join(f"({job} & echo $! >> {tmp_path}/pids)\n" for job in jobs)
    loop = 'echo ready; while :; do mkdir -p "$PWD/deps"; sleep 0.05; done'
    install_hook(repository, f"trap '' TERM\necho $$ >> {tmp_path}/pids\n{starts}{loop}")

    async def interrupt(scope):
        worktree = await wait_for_progress(workspace, "ready")
        if ending == "cancel scope":
            scope.cancel()
        else:
            await workspace.backend.perform(
                RemoveWorktree(workspace_id=workspace.id, mission_id=worktree.mission_id)
            )

    async with trio.open_nursery() as nursery:
        with trio.CancelScope() as scope:
            if ending == "timeout":
                monkeypatch.setattr(creation, "CHECKOUT_TIMEOUT_S", 3)
            else:
                nursery.start_soon(interrupt, scope)
            with pytest.raises(Conflict, match=r"timeout of 3 s|was cancelled"):
                await workspace.create_mission("Go.", worktree=True)
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert [is_alive(pid) for pid in pids] == [False] * 4
    with trio.fail_after(60):
        while run_git(repository, "branch", "--list", "mission/*"):  # noqa: ASYNC110
            await trio.sleep(0.05)
    assert list(tmp_path.glob("data/worktrees/*/*")) == []
    assert len(run_git(repository, "worktree", "list").splitlines()) == 1


async def test_a_rollback_kills_the_hook_of_a_crashed_process(repository, tmp_path):
    source = Git(str(repository))
    checkout = await creation.plan_worktree(source, str(repository), tmp_path / "worktree", "mission")
    environment = os.environ | {"MISSIOND_PROCESS_TAG": checkout.directory}
    with subprocess.Popen(["sleep", "60"], env=environment) as orphan:  # noqa: ASYNC220
        await creation.roll_back_worktree(source, checkout, trio.Lock())
        assert orphan.poll() == -signal.SIGTERM


async def test_a_background_job_of_a_hook_is_neither_awaited_nor_killed(workspace, repository, tmp_path):
    install_hook(repository, f"sleep 300 & echo $! > {tmp_path}/pid")
    await workspace.create_mission("Go.", worktree=True)
    pid = int((tmp_path / "pid").read_text())
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)


async def test_a_relative_hooks_path_is_resolved_in_the_project(workspace, repository):
    install_hook(repository, 'echo "${GIT_DIR-unset}" > ran', ".husky/_/post-checkout")
    run_git(repository, "config", "core.hooksPath", ".husky/_")
    mission = await (await workspace.create_mission("Go.", worktree=True)).snapshot()
    assert Path(mission.directory, "ran").read_text() == "unset\n"


async def test_sixteen_worktrees_are_created_at_once(workspace, repository):
    write_files(repository, {"opencode.json": "{}"})
    async with trio.open_nursery() as nursery:
        for _ in range(16):
            nursery.start_soon(lambda: workspace.create_mission("Go.", worktree=True))
    assert [(each.error, each.uncommitted) for each in await list_worktrees(workspace)] == [
        (None, False)
    ] * 16


async def test_a_branch_called_mission_leads_to_another_name(workspace, repository):
    run_git(repository, "branch", "mission")
    mission = await workspace.create_mission("Go.", worktree=True)
    assert (await mission.stop()).branch.startswith("mission-go-")
    assert not (await mission.remove_worktree()).exists


async def test_a_git_error_has_a_cause_and_a_next_step(workspace, repository):
    write_files(repository, {".git/config": "[broken"})
    with pytest.raises(Conflict, match=r"bad config.*Correct it, then retry"):
        await workspace.create_mission("Go.", worktree=True)
    with expect_error("git-failed"):
        await Git(str(repository)).read_text("status")
