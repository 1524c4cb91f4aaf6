"""The gate when the daemon or OpenCode is killed, and when the plugin is removed."""

import pytest

from missiond.runtime.opencode.gate.installer import PluginFile
from missiond_protocol.api.missions import ControlMission
from tests.gate.support import (
    build_job_script,
    get_receipt,
    is_stopped,
    prompt_as_user,
    start_mission,
    wait_until,
)
from tests.support.daemon import Daemon


@pytest.fixture
async def daemon(opencode_server, tmp_path):
    async with Daemon(tmp_path / "data", opencode_server) as daemon:
        yield daemon


async def test_with_the_daemon_down_only_the_missions_own_work_waits(
    daemon, opencode_server, scripted_model, project_directory
):
    outputs = []

    async def script(turn):
        if turn.input == "Hello?":
            outputs.append((await turn.call("shell", command="echo user")).strip())
        elif turn.parent_id:
            await turn.call(
                "shell", command="touch started; until [ -e go ]; do sleep 0.05; done; touch ended"
            )
            outputs.append((await turn.call("shell", command="echo $STAGE")).strip())
        elif not turn.request.tool_results:
            await turn.subagent("Work.", background=True)
            await turn.hang()

    scripted_model.script = script
    async with daemon.client() as client:
        workspace = await client.open_workspace(project_directory)
        mission = await workspace.create_mission("Work")
        address = {"workspace_id": workspace.id, "mission_id": mission.id}
        await client.perform(
            ControlMission(**address, action="start", request_id="play", environment={"STAGE": "launch"})
        )
    await wait_until((project_directory / "started").exists)
    await scripted_model.wait_for_open(1)

    daemon.kill()
    (project_directory / "go").touch()
    await wait_until((project_directory / "ended").exists)
    await prompt_as_user(opencode_server, "Hello?", directory=project_directory)
    await prompt_as_user(opencode_server, "Hello?", session_id=mission.coordinator)
    await wait_until(lambda: len(outputs) == 2)
    assert outputs == ["user", "user"]
    assert sum(request.parent_id is not None for request in scripted_model.requests) == 1

    await daemon.start()
    await wait_until(lambda: len(outputs) == 3)
    assert outputs[2] == "launch"


async def test_a_pause_survives_a_daemon_restart(daemon, scripted_model, project_directory, jobs):
    scripted_model.script = build_job_script(jobs)
    async with daemon.client() as client:
        mission = await start_mission(await client.open_workspace(project_directory))
        cut = await scripted_model.wait_for_request(lambda request: request.tool_results)
        assert jobs.list_running()
        await mission.pause()

        await daemon.restart()

        async def is_suspended():
            return (await mission.activity()).actors[0].state == "suspended"

        await wait_until(is_suspended)
        assert is_stopped(jobs.processes["job"])
        assert len(scripted_model.requests) == 2
        await mission.play()
        await scripted_model.wait_for_open(1)
        assert scripted_model.requests[-1].body == cut.body
        assert not is_stopped(jobs.processes["job"])


async def test_play_falls_back_to_a_message_after_a_runtime_restart_or_a_removal(
    private_opencode_server, scripted_model, project_directory, tmp_path, jobs
):
    scripted_model.script = build_job_script(jobs)
    async with Daemon(tmp_path / "data", private_opencode_server) as daemon, daemon.client() as client:
        mission = await start_mission(await client.open_workspace(project_directory))
        await scripted_model.wait_for_request(lambda request: request.tool_results)
        assert jobs.list_running()
        assert daemon.log.count("installed its OpenCode plugin") == 1
        await mission.pause()

        await private_opencode_server.restart()
        assert is_stopped(jobs.processes["job"])
        await mission.play()
        await scripted_model.wait_for_request(lambda request: len(request.inputs) == 2)
        assert not is_stopped(jobs.processes["job"])

        PluginFile(private_opencode_server.environment).remove(opt_out=True)
        await wait_until(lambda: "The plugin was removed" in daemon.log)
        receipt = get_receipt(await mission.pause())
        assert (receipt.complete, receipt.suspended) == (True, 0)
        assert "missiond plugin install" in receipt.gate_unavailable
        await scripted_model.wait_for_open(0)
