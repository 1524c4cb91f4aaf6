"""Any short cycle of tool calls is a loop, unless its results change."""

import pytest
import trio

from missiond.rules.loops import MAX_CYCLE_LENGTH
from tests.missions.test_on_opencode import open_kernel_on, play, wait_for_activity
from tests.supervision.test_stalls import get_stall_causes


@pytest.mark.parametrize("cycle_length", [1, 2, 3, 7, MAX_CYCLE_LENGTH])
async def test_a_cycle_is_flagged_until_a_new_call_breaks_it(
    mission_runtime, coordinator_client, cycle_length
):
    worker = mission_runtime[coordinator_client.id].launch()
    for index in range(cycle_length + 18):
        worker.use_tool("read", {"path": index % cycle_length})
    assert await get_stall_causes(coordinator_client, after=1) == []
    worker.use_tool("read", {"path": (cycle_length + 18) % cycle_length})
    assert await get_stall_causes(coordinator_client, after=1) == ["loop"]
    worker.use_tool("edit")
    assert await get_stall_causes(coordinator_client, after=1) == []


async def test_polling_whose_results_change_is_not_flagged(
    mission_runtime, coordinator_client, announcements
):
    worker = mission_runtime[coordinator_client.id].launch()
    for index in range(120):
        worker.use_tool("shell", {"command": "sleep 10"})
        worker.use_tool("shell", {"command": "tail build.log"}, result=f"{index} files compiled")
        assert await get_stall_causes(coordinator_client, after=10) == []
    assert announcements == []


async def test_on_opencode_polling_passes_and_alternating_calls_are_flagged(
    opencode_server, scripted_model, tmp_path
):
    has_polled, may_loop = trio.Event(), trio.Event()

    async def script(turn):
        for _ in range(22):
            await turn.call("shell", command="echo . >> ticks; wc -l ticks")
        has_polled.set()
        await may_loop.wait()
        for _ in range(12):
            await turn.call("read", path="ticks")
            await turn.call("shell", command="cat ticks")
        await turn.hang()

    scripted_model.script = script
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        mission = await play(await kernel.open_workspace(tmp_path))
        await has_polled.wait()
        await wait_for_activity(mission, lambda activity: activity.sessions[0].tokens >= 22 * 1_100)
        assert (await mission.activity()).stalls == []
        may_loop.set()
        (stall,) = (await wait_for_activity(mission, lambda activity: activity.stalls)).stalls
    assert (stall.cause, stall.detail.endswith("a cycle of 2 calls (read, shell).")) == ("loop", True)
