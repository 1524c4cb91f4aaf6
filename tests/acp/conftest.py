import pytest

from missiond.testing import IsolatedAgents
from tests.support.jobs import jobs  # noqa: F401


@pytest.fixture
async def agents(scripted_model, tmp_path_factory):
    async with IsolatedAgents(tmp_path_factory.mktemp("home"), scripted_model.port).serving() as isolated:
        yield isolated


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"
