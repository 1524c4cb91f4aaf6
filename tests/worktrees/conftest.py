from pathlib import Path

import pytest

from tests.worktrees.support import make_repository


@pytest.fixture
async def project(mission_workspace):
    make_repository(Path(mission_workspace.directory))
    return mission_workspace


@pytest.fixture
async def root(project):
    return Path(project.directory)
