import pytest

from missiond.api.client import open_client
from missiond.common.config import Config
from missiond.server.daemon import open_daemon
from missiond.testing import SimulatedRuntime
from tests.support.daemon import create_http_client


@pytest.fixture
async def runtime():
    return SimulatedRuntime()


@pytest.fixture
def config(tmp_path):
    return Config(port=0, data=str(tmp_path / "data"))


@pytest.fixture
async def daemon(config, runtime):
    """A daemon in this process, on the simulator and the real clock."""
    async with open_daemon(config, runtime=runtime, environ={}) as daemon:
        yield daemon


@pytest.fixture
async def http(daemon):
    async with create_http_client(daemon.url, daemon.token) as client:
        yield client


@pytest.fixture
async def browser(daemon):
    """It has no token, and keeps cookies."""
    async with create_http_client(daemon.url) as client:
        yield client


@pytest.fixture
async def client(daemon):
    async with open_client(daemon.url, daemon.token) as client:
        yield client


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "project"
    directory.mkdir()
    return directory


@pytest.fixture
async def base(http, project):
    """The path of an open workspace."""
    opened = await http.post("/api/workspaces", json={"directory": str(project)})
    return f"/api/workspaces/{opened.json()['workspace']['id']}"
