import pytest

from missiond.runtime.opencode import OpenCode
from tests.opencode.stubs import StubToolHost


@pytest.fixture
def host():
    return StubToolHost()


@pytest.fixture
async def runtime(opencode_server, host):
    runtime = OpenCode(opencode_server.url, opencode_server.password)
    async with runtime.attach(host):
        yield runtime


@pytest.fixture
def location(tmp_path_factory):
    return str(tmp_path_factory.mktemp("a location é%"))
