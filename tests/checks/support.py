"""Helpers for tests of checks and landing, on real Git repositories."""

import os
from pathlib import Path

import psutil
import trio

from tests.support.missions import Coordinator
from tests.worktrees.support import make_repository, run_git, write_files

IS_FIXED = "grep -q fixed notes.txt"
"""A check that fails on the starting commit."""


def make_user_repository(directory):
    """Return a repository whose own configuration has an identity."""
    make_repository(directory)
    run_git(directory, "config", "user.name", "The User")
    run_git(directory, "config", "user.email", "user@example.invalid")
    run_git(directory, "config", "commit.gpgSign", "false")
    return directory


class Work(Coordinator):
    """A running mission whose files and reports the test controls."""

    directory: Path

    def write(self, **files):
        write_files(self.directory, {f"{name}.txt": text for name, text in files.items()})

    async def list_runs(self):
        return [(run.kind, run.status) for run in (await self.mission.snapshot()).check_runs]


async def start_work(workspace, objective="Fix the notes", **options):
    mission = await workspace.create_mission(objective, **options)
    work = Work(workspace.backend, mission)
    work.directory = Path((await mission.play()).directory)
    return work


async def finish_work(work, runtime):
    """File the final report, and end the coordinator's turn."""
    await work.finish()
    runtime[work.id].finish()
    return await work.mission.wait()


async def wait_for_output(mission, text):
    """Return the running check once it has printed `text`."""
    with trio.fail_after(60):
        async with mission.signals() as signals:
            while not (found := [each for each in (await mission.activity()).checks if text in each.output]):
                await anext(signals)
    return found[0]


def list_files(directory, revision="HEAD"):
    return run_git(directory, "ls-tree", "-r", "--name-only", revision).splitlines()


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def install_program(directory, name, script):
    """Write an executable script, and return a `PATH` that finds it first."""
    write_files(directory, {name: f"#!/bin/sh\n{script}\n"})
    Path(directory, name).chmod(0o755)
    return f"{directory}{os.pathsep}{os.environ['PATH']}"
