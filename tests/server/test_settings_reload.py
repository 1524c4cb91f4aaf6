"""A running daemon applies its changed settings file, and names the changes that need a restart."""

import sys
from pathlib import Path

import pytest
import trio

from missiond import Budget, MissionError, Settings
from missiond.common.config import Config
from missiond.common.settings import Limits, StallThresholds
from missiond.server.settings_reloader import SettingsReloader
from missiond_protocol.api.server import GetSettings
from tests.support.daemon import Daemon


async def test_a_real_daemon_follows_its_settings_file(opencode_server, tmp_path):
    async with Daemon(tmp_path / "data", opencode_server) as daemon, daemon.client() as client:
        config_file = Path(daemon.environment["MISSIOND_CONFIG"])
        workspace = await client.open_workspace(tmp_path)

        async def get_new_budget():
            return (await (await workspace.create_mission("Port the parser")).snapshot()).budget

        assert await get_new_budget() == Budget(sessions=1_000)
        config_file.write_text('lease_s = 9\n[budget]\ncost = 2\n[environment]\nKEY = "private-value"')
        assert await get_new_budget() == Budget(cost=2, sessions=1_000)
        command = [sys.executable, "-m", "missiond", "config", "show"]
        output = (
            await trio.run_process(command, env=daemon.environment, capture_stdout=True)
        ).stdout.decode()
        assert "9.0 (the running daemon: 6" in output
        assert output.rstrip().endswith("Needs a restart (`missiond shutdown`): lease_s")

        config_file.write_text("[budget]\ncost = -1")
        assert await get_new_budget() == Budget(cost=2, sessions=1_000)
        status = await client.perform(GetSettings())
        assert "budget.cost" in status.error
        assert status.settings["environment"] == {"KEY": "(hidden)"}


async def test_polling_applies_limits_to_a_running_mission(mission_kernel, coordinator_client, nursery):
    changed, applied = Config(limits=Limits(tasks=1)), trio.Event()
    reloader = SettingsReloader(mission_kernel.kernel, Config(), lambda: changed, lambda _: applied.set())
    nursery.start_soon(reloader.poll)
    await coordinator_client.delegate("lexer")
    await applied.wait()
    with pytest.raises(MissionError, match="holds 1 tasks"):
        await coordinator_client.delegate("parser")


async def test_a_shorter_stall_timeout_applies_to_an_idle_actor_at_once(
    mission_kernel, mission_runtime, coordinator_client
):
    mission_runtime[coordinator_client.id].finish()
    await trio.sleep(20)
    mission_kernel.kernel.update_settings(Settings(stalls=StallThresholds(idle_s=10)))
    await trio.sleep(1)
    assert [stall.cause for stall in (await coordinator_client.mission.activity()).stalls] == ["idle"]
