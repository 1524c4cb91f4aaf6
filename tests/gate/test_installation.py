"""The `plugin` commands, and the checks on the plugin's connection."""

import json

import pytest
import trio
from click.testing import CliRunner

import missiond
from missiond.cli.app import missiond as command
from missiond.runtime.opencode.gate.installer import PluginFile
from tests.gate.support import get_receipt, start_mission, wait_until


@pytest.fixture
def run_plugin_command(tmp_path):
    environment = {"OPENCODE_CONFIG_DIR": str(tmp_path)}
    return lambda name: CliRunner().invoke(command, ["plugin", name, "--json"], env=environment)


def test_the_commands_install_update_and_remove_one_file(run_plugin_command, tmp_path):
    def get_status(name):
        return json.loads(run_plugin_command(name).stdout)["status"]

    path = tmp_path / "plugins/missiond.js"
    assert [get_status(name) for name in ("status", "install")] == ["missing", "current"]
    path.write_text(path.read_text() + "// Another version.")
    assert [get_status(name) for name in ("status", "install", "remove")] == [
        "outdated",
        "current",
        "removed",
    ]
    assert not path.exists()
    assert get_status("install") == "current"
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]


@pytest.mark.parametrize("name", ["install", "remove"])
def test_a_users_own_file_is_never_changed(run_plugin_command, tmp_path, name):
    (path := tmp_path / "plugins/missiond.js").parent.mkdir()
    path.write_text("export default {}")
    result = run_plugin_command(name)
    assert result.exit_code == 1
    assert "was not written by missiond" in result.output
    assert path.read_text() == "export default {}"


async def test_the_setting_removes_the_plugin_and_the_receipt_says_so(
    private_opencode_server, scripted_model, project_directory, tmp_path
):
    server, plugin_file = private_opencode_server, PluginFile(private_opencode_server.environment)
    plugin_file.install()
    scripted_model.script = lambda turn: turn.hang()
    runtime = missiond.OpenCode(server.url, server.password, gate=False)
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        workspace = await kernel.open_workspace(project_directory)
        mission = await start_mission(workspace)
        await scripted_model.wait_for_open(1)
        receipt = get_receipt(await mission.pause())
        assert (receipt.complete, receipt.suspended) == (True, 0)
        assert receipt.gate_unavailable == "The setting `gate` is false."
        assert (await workspace.catalog()).origin.gate_unavailable == receipt.gate_unavailable
    assert plugin_file.get_status() == "missing"


async def test_a_connection_with_a_wrong_token_is_closed(opencode_server):
    runtime = missiond.OpenCode(opencode_server.url, opencode_server.password)
    host = type("Host", (), {"tool_specs": ()})()
    async with runtime.attach(host):
        stream = await trio.open_tcp_stream("127.0.0.1", runtime.gate._connect_arguments["port"])
        await stream.send_all(b"0" * 64 + b"\n")
        assert await stream.receive_some() == b""
        assert runtime.gate.unavailable_reason


async def test_an_update_in_a_running_server_does_not_reuse_the_old_plugins_state(
    private_opencode_server, scripted_model, project_directory, tmp_path
):
    server, plugin_file = private_opencode_server, PluginFile(private_opencode_server.environment)
    plugin_file.install()
    plugin_file.path.write_text(plugin_file.path.read_text().replace("lastCallId", "renamedField"))

    async def is_plugin_loaded():
        plugins = await server.api("GET", "/api/plugin", directory=tmp_path)
        return any(plugin.get("id") == "missiond" for plugin in plugins)

    await wait_until(is_plugin_loaded)
    scripted_model.script = lambda turn: turn.hang()
    runtime = missiond.OpenCode(server.url, server.password)
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        mission = await start_mission(await kernel.open_workspace(project_directory))
        with trio.fail_after(30):
            await scripted_model.wait_for_open(1)
        assert get_receipt(await mission.pause()).suspended == 1
    assert plugin_file.get_status() == "current"
