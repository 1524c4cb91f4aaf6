"""A mission's shells have the environment of the Play that last started it."""

import os

from missiond_protocol.api.missions import ControlMission
from tests.missions.test_on_opencode import finish, open_kernel_on
from tests.support.missions import expect_error


async def send_play(workspace, mission, request_id, value, **fields):
    environment = value and {"PATH": os.environ["PATH"], "DATABASE_URL": value}
    request = ControlMission(
        workspace_id=workspace.id,
        mission_id=mission.id,
        action="start",
        request_id=request_id,
        environment=environment,
        **fields,
    )
    await workspace.backend.perform(request)


async def test_only_an_accepted_play_with_an_environment_replaces_it(mission_runtime, mission_workspace):
    mission = await mission_workspace.create_mission(
        "Migrate", environment={"DATABASE_URL": "old", "OLD": "1"}
    )
    coordinator = mission_runtime[mission.coordinator]
    await send_play(mission_workspace, mission, "first", "new")
    assert (coordinator.environment["DATABASE_URL"], "OLD" in coordinator.environment) == ("new", False)

    with expect_error("control-conflict"):
        await send_play(mission_workspace, mission, "while-running", "refused")
    await mission.pause()
    await send_play(mission_workspace, mission, "first", "replayed")
    with expect_error("revision-conflict"):
        await send_play(mission_workspace, mission, "stale", "refused", expected_revision=1)
    await send_play(mission_workspace, mission, "from-dashboard", None)
    assert coordinator.environment["DATABASE_URL"] == "new"


async def test_on_opencode_a_resumed_mission_has_the_new_value(opencode_server, scripted_model, tmp_path):
    async def script(turn):
        await turn.call("shell", command="echo $DATABASE_URL >> values")
        await (finish(turn) if len(turn.request.tool_results) == 2 else turn.hang())

    scripted_model.script = script
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        workspace = await kernel.open_workspace(tmp_path)
        mission = await workspace.create_mission("Migrate")
        await send_play(workspace, mission, "first", "old")
        await scripted_model.wait_for(lambda: len(scripted_model.requests) == 2)
        await mission.pause()
        await send_play(workspace, mission, "second", "new")
        await mission.wait()
    assert (tmp_path / "values").read_text().split() == ["old", "new"]
