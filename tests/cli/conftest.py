import os

import pytest
from anyio.from_thread import start_blocking_portal

from missiond.common.config import Config
from missiond.server.daemon import open_daemon
from missiond.testing import SimulatedRuntime
from tests.cli.harness import CliHarness


@pytest.fixture
def clean_environment(monkeypatch, tmp_path):
    """Isolate the test from the user's settings and OpenCode."""
    for name in [name for name in os.environ if name.startswith(("MISSIOND_", "OPENCODE_", "FORCE_COLOR"))]:
        monkeypatch.delenv(name)
    (tmp_path / "missiond.toml").touch()
    monkeypatch.setenv("MISSIOND_CONFIG", str(tmp_path / "missiond.toml"))
    monkeypatch.setenv("MISSIOND_DATA", str(tmp_path / "data"))


@pytest.fixture
def project(tmp_path):
    directory = tmp_path.resolve() / "projét one"
    directory.mkdir()
    return directory


@pytest.fixture
def cli(request, clean_environment, monkeypatch, tmp_path, project):
    """Commands in this process, against a daemon on the simulator. Parametrize it with settings."""
    monkeypatch.chdir(project)
    monkeypatch.setattr("missiond.cli.launch.start_daemon", lambda _: pytest.fail("It started a daemon."))
    runtime = SimulatedRuntime()
    config = Config(port=0, data=str(tmp_path / "data"), **getattr(request, "param", {}))
    with (
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(open_daemon(config, runtime=runtime)) as daemon,
    ):
        yield CliHarness(portal, daemon.kernel, runtime, project)
