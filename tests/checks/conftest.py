from functools import partial
from pathlib import Path

import pytest

from tests.checks.support import finish_work, make_user_repository, start_work


@pytest.fixture(autouse=True)
def isolate_git_configuration(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
async def root(mission_workspace):
    return make_user_repository(Path(mission_workspace.directory))


@pytest.fixture
async def start(mission_workspace, root):
    """Start a mission in a Git repository, on the simulator."""
    return partial(start_work, mission_workspace)


@pytest.fixture
async def finish(mission_runtime):
    return partial(finish_work, runtime=mission_runtime)


@pytest.fixture
async def complete(start, finish):
    """Run a worktree mission that rewrites `notes.txt`."""

    async def complete_mission(**options):
        work = await start(**{"worktree": True} | options)
        work.write(notes="fixed\ntwo\n")
        await finish(work)
        return work

    return complete_mission
