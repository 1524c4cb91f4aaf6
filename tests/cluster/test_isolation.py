"""One project's failure, or one runtime's, stays its own."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import missiond
from missiond.handlers.halt_priority import CONCURRENCY_THRESHOLD, MAX_DELAY_S
from missiond.services.supervision.stall_monitor import StallMonitor
from missiond.testing import SimulatedRuntime
from tests.support.missions import start_mission


async def test_a_service_that_crashes_on_an_event_does_not_take_the_observer_down(
    start, mission_kernel, mission_runtime, monkeypatch, caplog
):
    broken, healthy = await start(), await start()
    await wait_all_tasks_blocked()

    def on_runtime_event(_service, mission, _family, _event):
        if mission.id == broken.mission.id:
            raise ZeroDivisionError

    monkeypatch.setattr(StallMonitor, "on_runtime_event", on_runtime_event)
    for coordinator in (broken, healthy):
        mission_runtime[coordinator.id].spend(cost=2)
    await wait_all_tasks_blocked()

    assert [(await each.mission.snapshot()).usage.cost for each in (broken, healthy)] == [2, 2]
    assert f"The StallMonitor service of {broken.mission.id} crashed" in caplog.text
    assert mission_kernel.kernel.stats().restarts == 1
    assert [call.operation for call in mission_runtime.calls].count("events") == 1


async def test_a_hung_runtime_delays_no_project_on_another(autojump_clock, tmp_path, project):
    near, far = SimulatedRuntime(), SimulatedRuntime()
    async with missiond.open_kernel(tmp_path / "data", runtime=near, runtimes={"far": far}) as kernel:
        stuck = await start_mission(kernel, await kernel.open_workspace(project, runtime="far"))
        assert (stuck.id in far, stuck.id in near) == (True, False)
        hang = far.faults.hang()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stuck.mission.stop)
            await hang.reached()
            began = trio.current_time()
            free = await start_mission(kernel, await kernel.open_workspace(tmp_path))
            stopped = await free.mission.stop()
            assert stopped.control.receipts[0].descendants.complete
            assert trio.current_time() - began < 1
            hang.heal()


async def test_a_tool_call_right_after_a_restart_finds_its_mission(autojump_clock, tmp_path, project):
    runtime = SimulatedRuntime()
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        coordinator_client = await start_mission(kernel, await kernel.open_workspace(project))
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        assert (await kernel.call_tool(coordinator_client.id, "inspect", {}))["mission"][
            "id"
        ] == coordinator_client.mission.id


@pytest.mark.parametrize(
    ("others", "halt_s", "held_s"),
    [
        (CONCURRENCY_THRESHOLD - 1, 0.1, 0),
        (CONCURRENCY_THRESHOLD, 0.1, 0.1),
        (CONCURRENCY_THRESHOLD, 20, MAX_DELAY_S),
    ],
)
async def test_tool_calls_give_way_to_a_stop_only_in_a_burst_and_not_for_long(
    start, mission_runtime, others, halt_s, held_s
):
    stopped, working = await start(), await start()
    await wait_all_tasks_blocked()
    mission_runtime.faults.delay("read_catalog", seconds=1)
    mission_runtime.faults.delay("interrupt", seconds=halt_s, times=1)
    async with trio.open_nursery() as nursery:
        for _ in range(others):
            nursery.start_soon(lambda: working.call("inspect", catalog=True))
        await wait_all_tasks_blocked()
        nursery.start_soon(stopped.mission.stop)
        await wait_all_tasks_blocked()
        began = trio.current_time()
        await working.delegate("lex")
        assert trio.current_time() - began == pytest.approx(held_s, abs=0.03)
