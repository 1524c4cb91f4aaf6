import pytest

import missiond
from tests.support.jobs import jobs  # noqa: F401


@pytest.fixture
async def real_kernel(opencode_server, tmp_path):
    runtime = missiond.OpenCode(opencode_server.url, opencode_server.password)
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        yield kernel


@pytest.fixture
def project_directory(tmp_path):
    (directory := tmp_path / "project").mkdir()
    return directory


@pytest.fixture
async def real_workspace(real_kernel, project_directory):
    return await real_kernel.open_workspace(project_directory)
