"""SIGKILL before and after each check, hook and Git command that changes the repository."""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
import trio

from missiond import open_kernel
from missiond.testing import SimulatedRuntime
from tests.checks import crashing_daemon
from tests.checks.support import install_program, list_files, make_user_repository
from tests.worktrees.support import commit, install_hook, read_files, run_git, write_files

STEP = """
[ -f "$TRIAL/pid" ] || exec "$@"
echo "$*" >> "$TRIAL/steps"
[ "$(wc -l < "$TRIAL/steps")" -eq "$KILL_STEP" ] || exec "$@"
[ "$KILL_WHEN" = after ] && "$@"
kill -s KILL "$(cat "$TRIAL/pid")"
"""
GIT = f"""
case "$3 $4" in
  read-tree*|commit-tree*|update-ref*|merge\\ *|"symbolic-ref HEAD") exec step {shutil.which("git")} "$@";;
esac
exec {shutil.which("git")} "$@"
"""
UNCOMMITTED = {"draft.txt": "untracked\n", "other.txt": "other\n"}


@pytest.mark.parametrize(("when", "mode"), [("before", "merge"), ("after", "squash")])
async def test_no_work_is_lost_and_nothing_lands_twice_or_unchecked(tmp_path, monkeypatch, when, mode):
    install_program(tmp_path / "bin", "git", GIT)
    monkeypatch.setenv("PATH", install_program(tmp_path / "bin", "step", STEP))
    for step in count(1):
        trial = tmp_path / str(step)
        trial.mkdir()
        root = make_user_repository(trial / "project")
        commit(root, "other.txt", "")
        write_files(root, UNCOMMITTED)
        install_hook(root, f'[ -f "{trial}/pid" ] && step true; true', ".git/hooks/pre-commit")
        process = await trio.run_process(
            [sys.executable, crashing_daemon.__file__, trial, mode],
            env=os.environ | {"TRIAL": str(trial), "KILL_STEP": str(step), "KILL_WHEN": when},
            check=False,
        )
        assert process.returncode in (0, -signal.SIGKILL)
        await verify_recovery(trial, root, mode)
        if not process.returncode:
            break
    steps = (trial / "steps").read_text()
    assert all(
        name in steps for name in ("touch", "true", "commit-tree", "update-ref", "read-tree", "--ff-only")
    )


async def verify_recovery(trial, root, mode):
    landed = UNCOMMITTED | {"notes.txt": "fixed\n", "new.txt": "new\n"}
    assert read_files(root) in (UNCOMMITTED | {"notes.txt": "one\ntwo\n"}, landed)
    assert run_git(root, "status", "--porcelain") == "?? draft.txt"
    async with open_kernel(trial / "data", runtime=SimulatedRuntime()) as kernel:
        workspace = await kernel.open_workspace(root)
        mission = await workspace.mission((await workspace.snapshot()).missions[0].id)
        await mission.stop()
        await mission.land(squash=mode == "squash")
        snapshot = await mission.snapshot()
    assert read_files(root) == landed
    assert list_files(root) == ["new.txt", "notes.txt", "other.txt"]
    assert run_git(root, "rev-list", "--count", "--first-parent", "main") == "4"
    tree = run_git(root, "rev-parse", "main^{tree}")
    assert any((run.kind, run.status, run.tree) == ("check", "passed", tree) for run in snapshot.check_runs)
    assert not Path(snapshot.directory).exists()
