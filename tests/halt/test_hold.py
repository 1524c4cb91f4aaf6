"""A halt holds: whatever wakes without a person's message is interrupted again."""

from functools import partial

import pytest
import trio

from missiond_protocol.errors import Conflict
from tests.halt.support import dispatch, drop_event_stream, expect_error, list_sent_messages, wait_until_idle


@pytest.fixture(params=["pause", "stop", "delete"])
async def halt(request, mission):
    return getattr(mission, request.param)


@pytest.fixture(params=["daemon up", "daemon restarted", "daemon down meanwhile", "stream down meanwhile"])
async def disturb(request, runtime, kernel):
    """Make something happen in the runtime, and give the kernel a few seconds to answer it."""

    async def disturb(happen):
        await trio.sleep(1)
        if request.param == "daemon restarted":
            await kernel.restart()
            await wait_until_idle()
        elif request.param == "daemon down meanwhile":
            kernel.crash()
        elif request.param == "stream down meanwhile":
            await drop_event_stream(runtime)
        happen()
        runtime.faults.heal()
        if not kernel.is_up:
            await kernel.restart()
        await trio.sleep(5)

    return disturb


async def test_a_late_result_is_interrupted(runtime, coordinator, halt, disturb):
    child, _ = coordinator.grow([1, 1])
    await halt()

    await disturb(lambda: [each.receive("Late.", "subagent-result") for each in (coordinator, child)])

    assert (coordinator.turns, runtime.busy) == (2, [])


async def test_what_a_woken_member_launches_is_held_too(runtime, coordinator, halt, disturb):
    await halt()

    def wake_and_launch():
        coordinator.receive("Late.", "shell-result")
        coordinator.grow([2, 2])

    await disturb(wake_and_launch)
    assert runtime.busy == []


async def test_a_persons_message_releases_a_session_and_what_it_then_launches(
    runtime, coordinator, halt, disturb
):
    older = coordinator.launch()
    await halt()

    def write_and_launch():
        coordinator.say("Let us talk.")
        coordinator.grow([1, 1])
        older.receive("Late.", "shell-result")

    await disturb(write_and_launch)
    newer = coordinator.children[1]
    assert runtime.busy == [coordinator, *newer.family]

    coordinator.finish()
    await disturb(newer.finish)
    assert coordinator.active


async def test_a_message_to_a_child_does_not_release_its_parent(runtime, coordinator, halt, disturb):
    child = coordinator.launch()
    await halt()

    await disturb(lambda: (child.say("Just you."), coordinator.receive("Late.", "shell-result")))

    assert runtime.busy == [child]


async def test_a_released_session_may_continue_an_older_child(runtime, coordinator, halt, disturb):
    child = coordinator.launch()
    await halt()
    await disturb(lambda: (coordinator.say("Go on with it."), coordinator.launch(child=child)))
    assert runtime.busy == [coordinator, child]


async def test_a_message_from_before_the_halt_releases_nothing(runtime, coordinator, halt, disturb):
    coordinator.say("Read before.")
    coordinator.step()
    coordinator.say("Still queued.", delivery="queue")
    await trio.sleep(1)
    await halt()

    await disturb(lambda: coordinator.receive("Late.", "shell-result"))

    assert runtime.busy == []


async def test_the_next_halt_ends_a_release(runtime, mission, coordinator, disturb):
    await mission.pause()
    await disturb(coordinator.say)
    await mission.stop()
    await disturb(lambda: coordinator.receive("Late.", "shell-result"))
    assert runtime.busy == []


async def test_a_release_is_seen_although_the_hold_last_read_the_session_with_the_stream_down(
    runtime, mission, coordinator
):
    await mission.pause()
    slow = runtime.faults.delay("list_active_sessions", seconds=1, times=1)
    coordinator.receive("Late.", "shell-result")
    await slow.reached()
    down = await drop_event_stream(runtime)
    await trio.sleep(10)

    coordinator.say("Let us talk.")
    down.heal()

    await trio.sleep(30)
    assert coordinator.active


async def test_writing_through_missiond_sets_no_paused_coordinator_to_work(mission, coordinator):
    await mission.pause()
    with pytest.raises(Conflict, match="Play it first"):
        await mission.say("What is the state of things?")
    await trio.sleep(30)
    assert not coordinator.active


async def test_a_shell_that_ends_during_a_pause_wakes_its_owner_only_for_an_instant(
    runtime, mission, coordinator
):
    shell = coordinator.launch().start_shell()
    await mission.pause()
    await trio.sleep(60)
    shell.exit()
    assert runtime.busy == [shell.owner]
    await wait_until_idle()
    assert runtime.busy == []


async def test_a_send_that_lands_late_is_interrupted(runtime, mission, halt, nursery):
    late = runtime.faults.land_late("send", seconds=20)
    nursery.start_soon(expect_error, "mission-not-running", partial(dispatch, mission, "lexer"))
    await late.reached()
    await halt()

    await trio.sleep(21)

    assert [each.turns for each in runtime.sessions.values()] == [1, 1]
    assert runtime.busy == []


async def test_a_turn_that_the_runtime_resumes_is_interrupted(runtime, coordinator, halt):
    unresponsive = coordinator.launch()
    unresponsive.ignores_interrupts = True
    await halt()

    unresponsive.ignores_interrupts = False
    runtime.restart(resume=True)
    await trio.sleep(5)

    assert unresponsive.received[-1].origin == "runtime"
    assert runtime.busy == []


async def test_what_an_incomplete_halt_left_running_is_tried_again(runtime, coordinator, halt):
    child = coordinator.launch()
    fault = runtime.faults.fail("interrupt", session=child.id)
    await halt()
    await trio.sleep(600)

    fault.heal()

    await trio.sleep(15)
    assert runtime.busy == []


async def test_a_hold_that_fails_is_tried_again(runtime, coordinator, halt):
    await halt()
    runtime.go_away()
    coordinator.receive("Late.", "shell-result")
    runtime.faults.fail("interrupt", times=10)
    await trio.sleep(60)
    runtime.come_back()
    await trio.sleep(120)
    assert runtime.busy == []


async def test_nothing_is_sent_after_a_stop(runtime, kernel, mission_workspace):
    mission = await mission_workspace.create_mission("Port the parser", nudges=3)
    await mission.play()
    coordinator, specialist = runtime[mission.coordinator], await dispatch(mission, "lexer")
    specialist.finish()
    await trio.sleep(59)
    await mission.stop()

    coordinator.receive("Late.", "subagent-result")
    await trio.sleep(3_600)
    await kernel.restart()
    runtime.restart()
    await trio.sleep(3_600)

    assert len(list_sent_messages(coordinator)) == len(list_sent_messages(specialist)) == 1
    assert runtime.busy == []


async def test_play_lifts_the_hold(runtime, mission, coordinator):
    child = coordinator.launch()
    await mission.pause()
    await mission.play()
    child.receive("Late.", "shell-result")
    await trio.sleep(30)
    assert runtime.busy == [coordinator, child]


async def test_a_hold_under_way_does_not_interrupt_what_play_starts(runtime, mission, coordinator):
    await mission.pause()
    slow = runtime.faults.delay("interrupt", seconds=1, times=1)
    coordinator.receive("Late.", "shell-result")
    await slow.reached()
    await mission.play()
    await trio.sleep(30)
    assert coordinator.active


async def test_a_root_that_joins_another_mission_is_released(runtime, mission, coordinator, disturb):
    await mission.stop()
    await trio.sleep(1)
    successor = await mission.workspace.create_mission("Next", coordinator_session_id=coordinator.id)
    await successor.play()
    await disturb(coordinator.launch)
    assert runtime.busy == coordinator.family


async def test_a_stream_that_is_lost_again_at_once_leaves_nothing_stale(runtime, mission, coordinator):
    await mission.pause()
    catching_up = runtime.faults.hang("list_active_sessions")
    runtime.drop_stream()
    await catching_up.reached()
    coordinator.say("A short one.")
    await wait_until_idle()
    runtime.drop_stream()
    coordinator.finish()
    catching_up.heal()

    await trio.sleep(5)

    assert [actor.state for actor in (await mission.activity()).actors] == ["idle"]


async def test_a_message_from_before_the_halt_releases_nothing_however_late_its_event(
    runtime, mission, coordinator
):
    runtime.faults.event_delay_s = 0.2
    coordinator.say()
    await trio.sleep(0.01)
    await mission.pause()
    await trio.sleep(5)

    coordinator.receive("A late result.", "shell-result")
    await trio.sleep(5)
    assert runtime.busy == []


async def test_a_launch_from_before_the_final_report_is_held_however_late_its_event(
    runtime, kernel, mission, coordinator
):
    runtime.faults.event_delay_s = 0.2
    child = coordinator.launch()
    await trio.sleep(0.01)
    await kernel.call_tool(coordinator.id, "report", {"final": True, "outcome": "failed", "summary": "No."})
    await trio.sleep(5)

    child.receive("A late result.", "shell-result")
    await trio.sleep(5)
    assert not child.active


async def test_a_message_that_the_halt_cancelled_releases_nothing(runtime, kernel, coordinator):
    child = coordinator.launch()
    runtime.faults.delay("interrupt", seconds=1)
    final = {"final": True, "outcome": "failed", "summary": "No."}
    async with trio.open_nursery() as nursery:
        nursery.start_soon(kernel.call_tool, coordinator.id, "report", final)
        await trio.sleep(0.5)
        child.say(delivery="queue")
    assert not child.inbox

    child.receive("A late result.", "shell-result")
    await trio.sleep(5)
    assert not child.active
