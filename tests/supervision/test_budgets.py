import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond import Budget
from missiond_protocol.mission import Usage
from tests.support.missions import expect_error


async def get_usage(coordinator_client):
    await wait_all_tasks_blocked()
    return (await coordinator_client.mission.snapshot()).usage


async def measure_time_to_pause(coordinator_client):
    began = trio.current_time()
    await coordinator_client.mission.wait(lambda now: now.pause_reason == "budget")
    return trio.current_time() - began


async def test_usage_is_exact_across_repeats_restarts_and_deletions(
    mission_kernel, mission_runtime, coordinator_client
):
    child, grandchild = mission_runtime[coordinator_client.id].grow([1, 1])
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    for session in (child, grandchild, specialist):
        session.spend(cost=0.25, tokens=100)
        session.spend()
    assert await get_usage(coordinator_client) == Usage(cost=0.75, tokens=300, sessions=4)

    mission_kernel.crash()
    grandchild.delete()
    child.spend(cost=1, tokens=1)
    await mission_kernel.restart()
    assert await get_usage(coordinator_client) == Usage(cost=1.75, tokens=301, sessions=4)


async def test_a_finished_mission_keeps_its_usage_with_its_last_turn_and_nothing_later(
    mission_kernel, mission_runtime, coordinator_client
):
    coordinator = mission_runtime[coordinator_client.id]
    await coordinator_client.finish()
    await trio.sleep(5)
    coordinator.spend(cost=1, tokens=10)
    coordinator.finish()
    await trio.sleep(1)
    coordinator.say("Now something else.")
    coordinator.spend(cost=5, tokens=50)
    await mission_kernel.restart()
    await coordinator_client.mission.stop()
    assert (
        await get_usage(coordinator_client)
        == mission_kernel.kernel.stats().usage
        == Usage(cost=1, tokens=10, sessions=1)
    )


async def test_a_preexisting_session_counts_from_when_it_joined(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client
):
    root = mission_runtime.add_session(mission_workspace.directory)
    root.say()
    old = root.launch()
    root.spend(cost=100, tokens=100)
    await trio.sleep(1)
    await coordinator_client.dispatch("docs", targetSessionID=root.id)
    root.spend(cost=1, tokens=1)
    old.spend(cost=100, tokens=100)
    root.launch().spend(cost=2, tokens=2)
    assert await get_usage(coordinator_client) == Usage(cost=3, tokens=3, sessions=3)
    await mission_kernel.restart()
    assert await get_usage(coordinator_client) == Usage(cost=3, tokens=3, sessions=3)


async def test_an_older_child_counts_from_when_the_mission_continues_it(
    mission_runtime, mission_workspace, coordinator_client
):
    root = mission_runtime.add_session(mission_workspace.directory)
    root.say()
    old = root.launch()
    old.spend(cost=100, tokens=100)
    old.finish()
    await trio.sleep(1)
    await coordinator_client.dispatch("docs", targetSessionID=root.id)
    await trio.sleep(1)
    root.launch(child=old)
    await trio.sleep(1)
    old.spend(cost=2, tokens=2)
    assert await get_usage(coordinator_client) == Usage(cost=2, tokens=2, sessions=3)


@pytest.mark.parametrize(("limit", "allowed"), [("cost", 1), ("tokens", 100), ("sessions", 2)])
async def test_crossing_a_budget_pauses_until_a_person_raises_it(
    mission_runtime, start, announcements, limit, allowed
):
    coordinator_client = await start(budget=Budget(**{limit: allowed}))
    coordinator = mission_runtime[coordinator_client.id]
    coordinator.launch().spend(cost=1, tokens=100)
    await wait_all_tasks_blocked()
    assert (await coordinator_client.mission.snapshot()).run_state == "running"

    coordinator.launch().spend(cost=0.01, tokens=1)
    await wait_all_tasks_blocked()
    paused = await coordinator_client.mission.snapshot()
    assert (paused.pause_reason, paused.control.complete, mission_runtime.busy) == ("budget", True, [])
    assert [each.kind for each in announcements] == ["paused"]
    with expect_error("budget-exhausted"):
        await coordinator_client.mission.play()
    await coordinator_client.mission.edit(budget=Budget(**{limit: 1_000}))
    assert (await coordinator_client.mission.play()).pause_reason is None


async def test_by_default_a_runaway_family_is_paused_at_a_thousand_sessions(
    mission_runtime, coordinator_client
):
    mission_runtime[coordinator_client.id].grow([1_000])
    assert (
        await coordinator_client.mission.wait(
            lambda now: now.control.action == "pause" and now.control.complete
        )
    ).pause_reason == "budget"


async def test_minutes_count_only_while_work_goes_on(mission_kernel, mission_runtime, start):
    coordinator_client = await start(budget=Budget(minutes=10))
    await trio.sleep(120)
    await coordinator_client.mission.pause()
    await trio.sleep(5_000)
    await coordinator_client.mission.play()
    await trio.sleep(120)
    form = mission_runtime[coordinator_client.id].ask()
    await trio.sleep(5_000)
    await mission_kernel.restart()
    await trio.sleep(5_000)
    form.reply({"q0": "Go"})
    assert await measure_time_to_pause(coordinator_client) == pytest.approx(360)


async def test_minutes_that_an_edit_adds_count_the_time_already_spent(
    mission_kernel, mission_runtime, coordinator_client
):
    await trio.sleep(100)
    mission_runtime[coordinator_client.id].spend(tokens=1)
    await wait_all_tasks_blocked()
    await mission_kernel.restart()
    await trio.sleep(20)
    form = mission_runtime[coordinator_client.id].ask()
    await trio.sleep(5_000)
    form.reply({"q0": "Go"})
    await trio.sleep(20)
    await coordinator_client.mission.pause()
    await trio.sleep(5_000)
    await coordinator_client.mission.play()
    await trio.sleep(60)
    await coordinator_client.mission.edit(budget=Budget(minutes=5))
    assert await measure_time_to_pause(coordinator_client) == pytest.approx(100)


@pytest.mark.parametrize(("spent_s", "left_s"), [(55, 5), (61, 0)])
async def test_lowered_minutes_run_out_on_time(start, spent_s, left_s):
    coordinator_client = await start(budget=Budget(minutes=10))
    await trio.sleep(10)
    await coordinator_client.mission.pause()
    await trio.sleep(40)
    await coordinator_client.mission.play()
    await trio.sleep(spent_s - 10)
    await coordinator_client.mission.edit(budget=Budget(minutes=1))
    assert await measure_time_to_pause(coordinator_client) == pytest.approx(left_s, abs=0.01)


async def test_a_projects_usage_counts_each_ended_mission_once(mission_kernel, mission_runtime, start):
    coordinator_clients = [await start() for _ in range(5)]
    async with trio.open_nursery() as nursery:
        for coordinator_client in coordinator_clients:
            mission_runtime[coordinator_client.id].spend(cost=1)
            nursery.start_soon(coordinator_client.mission.stop)
    for _ in range(2):
        await trio.sleep(60)
        assert mission_kernel.kernel.stats().usage == Usage(cost=5, sessions=5)
        await mission_kernel.restart()
        await coordinator_clients[0].mission.stop()
