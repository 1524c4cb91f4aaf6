"""The recoveries that nobody asks for go to the right session, once, and say what is true."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.supervision.test_activity import list_recoveries
from tests.support.missions import report_as


async def test_a_persons_interrupt_still_holds_after_a_restart(mission_kernel, mission_runtime, start):
    coordinator_client = await start(nudges=2)
    mission_runtime[coordinator_client.id].interrupt()
    await trio.sleep(1)
    await mission_kernel.restart()
    await trio.sleep(600)
    assert list_recoveries(mission_runtime[coordinator_client.id]) == []


async def test_a_coordinator_cut_short_is_recovered_while_a_specialist_works(
    mission_runtime, coordinator_client
):
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    await wait_all_tasks_blocked()
    mission_runtime.restart()
    await trio.sleep(30)
    for session in (mission_runtime[coordinator_client.id], specialist):
        (message,) = list_recoveries(session)
        assert "A restart" in message.text


async def test_one_that_ended_its_turn_while_the_daemon_was_down_is_left_to_wait(
    mission_kernel, mission_runtime, coordinator_client
):
    await coordinator_client.dispatch("docs")
    await wait_all_tasks_blocked()
    mission_kernel.crash()
    mission_runtime[coordinator_client.id].finish()
    await mission_kernel.restart()
    await trio.sleep(600)
    assert list_recoveries(mission_runtime[coordinator_client.id]) == []


async def test_a_nudge_whose_reply_is_lost_is_not_sent_twice(mission_runtime, start):
    coordinator_client = await start(nudges=1)
    coordinator = mission_runtime[coordinator_client.id]
    coordinator.finish()
    await mission_runtime.faults.lose_reply("send", times=1).reached()
    await wait_all_tasks_blocked()
    coordinator.finish()
    await trio.sleep(600)
    assert len(list_recoveries(coordinator)) == 1


@pytest.mark.parametrize("settle", ["report", "retire"])
async def test_a_delayed_nudge_is_dropped_once_no_report_is_owed(
    mission_kernel, mission_runtime, start, settle
):
    coordinator_client = await start(nudges=1)
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    specialist.finish()
    fault = mission_runtime.faults.fail("list_shells")
    await trio.sleep(70)
    await (
        report_as(mission_kernel, specialist.id) if settle == "report" else coordinator_client.retire("docs")
    )
    fault.heal()
    await trio.sleep(60)
    assert list_recoveries(specialist) == []


async def test_a_turn_whose_start_was_never_seen_is_recovered(mission_kernel, mission_runtime, start):
    unseen = mission_runtime.faults.drop_events()
    coordinator_client = await start()
    mission_kernel.crash()
    unseen.heal()
    mission_runtime.restart()
    await mission_kernel.restart()
    await trio.sleep(10)
    assert len(list_recoveries(mission_runtime[coordinator_client.id])) == 1


async def test_a_slow_send_is_not_taken_for_a_turn_cut_short(mission_runtime, mission_workspace):
    async def answer_at_once(turn):
        return "Nothing to do."

    mission_runtime.set_script(answer_at_once)
    mission_runtime.faults.delay("list_children", seconds=1)
    mission_runtime.faults.delay("send", seconds=20, times=1)
    mission = await mission_workspace.create_mission("Port the parser")
    await mission.play()
    await trio.sleep(600)
    assert list_recoveries(mission_runtime[mission.coordinator]) == []
