import pytest
import trio

from missiond_protocol.errors import Conflict
from missiond_protocol.spec import Budget
from tests.schedules.support import DAY, HOUR, MINUTE, complete, create_schedule
from tests.support.missions import Coordinator, report_as

COMPLETED = {"final": True, "outcome": "completed", "summary": "All is well."}


async def start(schedule, runtime):
    """A run whose coordinator is in its first turn, for the test to play."""
    runtime.set_script(None)
    return runtime[(await schedule.control("run-now")).pending.coordinator_session_id]


async def get_state_after(schedule, seconds):
    await trio.sleep(seconds)
    pending = (await schedule.read()).pending
    return pending and pending.state


async def test_a_final_report_is_not_enough(schedule, runtime):
    coordinator = await start(schedule, runtime)
    assert await get_state_after(schedule, MINUTE) == "running"
    await coordinator.call("report", COMPLETED)
    assert await get_state_after(schedule, 5 * MINUTE) == "settling"
    coordinator.fail_turn()
    assert (await schedule.wait_for_result()).outcome == "completed"


async def test_a_final_report_of_failure_is_announced_once(schedule, runtime, announcements):
    coordinator = await start(schedule, runtime)
    await coordinator.call("report", COMPLETED | {"outcome": "failed"})
    coordinator.finish()
    assert (await schedule.wait_for_result()).outcome == "failed"
    assert [each.kind for each in announcements] == ["finished"]


async def test_a_run_with_no_report_is_announced_and_made_terminal(schedule, runtime, announcements):
    coordinator = await start(schedule, runtime)
    passage = await schedule.get_run_mission()
    coordinator.finish()
    result = await schedule.wait_for_result()
    assert (result.outcome, result.reason) == ("ended-without-report", None)
    assert [(each.kind, each.mission_id) for each in announcements] == [("finished", passage.id)]
    assert "ended without a final report" in announcements[0].text
    with pytest.raises(Conflict, match="has ended"):
        await passage.play()


async def test_a_failed_turn_fails_the_run_with_its_reason(schedule, runtime):
    (await start(schedule, runtime)).fail_turn("The key is not valid.")
    result = await schedule.wait_for_result()
    assert (result.outcome, result.detail) == ("failed", "The key is not valid.")


async def test_an_interrupted_turn_is_notified_apart(schedule, runtime):
    (await start(schedule, runtime)).interrupt()
    result = await schedule.wait_for_result()
    assert (result.outcome, result.reason) == ("ended-without-report", "interrupted")


async def test_a_deleted_coordinator_ends_the_run(schedule, runtime):
    (await start(schedule, runtime)).delete()
    assert "no longer exists" in (await schedule.wait_for_result()).detail


async def test_a_background_subagent_keeps_it_pending(schedule, runtime):
    coordinator = await start(schedule, runtime)
    child = coordinator.launch()
    coordinator.finish()
    assert await get_state_after(schedule, DAY) == "running"
    child.finish()
    assert await get_state_after(schedule, MINUTE) == "running"
    await coordinator.call("report", COMPLETED)
    coordinator.finish()
    assert (await schedule.wait_for_result()).outcome == "completed"


async def test_a_shell_keeps_it_pending_until_ten_minutes_after_the_report(schedule, runtime):
    coordinator = await start(schedule, runtime)
    shell = coordinator.start_shell()
    await trio.sleep(HOUR)
    await coordinator.call("report", COMPLETED)
    coordinator.finish()
    assert (await get_state_after(schedule, 10 * MINUTE - 1), shell.running) == ("settling", True)
    assert (await get_state_after(schedule, 30), shell.running) == (None, False)
    assert (await schedule.read()).latest_result.outcome == "completed"
    assert not runtime.busy


async def test_a_kept_question_holds_it_back_until_it_is_dismissed(schedule, runtime, announcements):
    coordinator = await start(schedule, runtime)
    coordinator.ask("Which branch?")
    await trio.sleep(1)
    runtime.unload_location(coordinator.directory)
    coordinator.interrupt()
    assert await get_state_after(schedule, DAY + MINUTE) == "running"
    assert announcements[0].kind == "needs-you"
    (item,) = await schedule.workspace.attention()
    await schedule.workspace.decide(item.id, "reject")
    assert await get_state_after(schedule, 10) is None


async def test_nudges_are_used_up_first(mission_workspace, runtime):
    async def idle(turn):
        return "Nothing."

    runtime.set_script(idle)
    result = await (await create_schedule(mission_workspace, nudges=2)).run()
    assert (result.outcome, runtime[result.coordinator_session_id].turns) == ("ended-without-report", 3)


async def test_a_budget_pause_is_announced_and_holds_until_the_budget_is_raised(
    mission_workspace, runtime, announcements
):
    schedule = await create_schedule(mission_workspace, budget=Budget(tokens=100))
    coordinator = await start(schedule, runtime)
    coordinator.spend(tokens=101)
    assert await get_state_after(schedule, 2 * DAY) == "paused"
    assert [each.kind for each in announcements] == ["paused"]
    with pytest.raises(Conflict, match="tokens budget"):
        await schedule.control("resume")
    await (await schedule.get_run_mission()).edit(budget=Budget(tokens=500))
    await schedule.control("resume")
    assert coordinator.active


@pytest.mark.parametrize("ending", ["stop", "delete"])
async def test_ending_the_run_itself_leaves_the_schedule_running(schedule, runtime, ending):
    await schedule.control("play")
    await start(schedule, runtime)
    await getattr(await schedule.get_run_mission(), ending)()
    assert (await schedule.wait_for_result()).outcome == "stopped"
    assert (await schedule.read()).state == "running"


async def test_a_run_that_a_person_paused_is_left_paused(schedule, runtime, mission_kernel):
    await schedule.control("play")
    await start(schedule, runtime)
    await (await schedule.get_run_mission()).pause()
    await mission_kernel.restart()
    assert await get_state_after(schedule, 2 * DAY) == "paused"
    assert not runtime.busy


async def test_nothing_settles_while_the_runtime_is_unavailable(schedule, runtime):
    coordinator = await start(schedule, runtime)
    runtime.go_away()
    coordinator.finish()
    await trio.sleep(HOUR)
    pending = (await schedule.read()).pending
    assert (pending.state, pending.reason) == ("uncertain", "not-observed")
    runtime.come_back()
    assert await get_state_after(schedule, MINUTE) == "running"
    assert coordinator.turns == 2, "its turn may have been cut short, so it gets one recovery message"
    coordinator.finish()
    assert (await schedule.wait_for_result()).outcome == "ended-without-report"


async def test_a_lagging_stream_does_not_end_a_run_that_is_at_work(schedule, runtime):
    runtime.faults.event_delay_s = 100
    coordinator = await start(schedule, runtime)
    assert await get_state_after(schedule, 10 * MINUTE) == "running"
    assert coordinator.active


async def test_a_specialist_and_its_unsent_notification_keep_it_pending(schedule, runtime):
    coordinator = await start(schedule, runtime)
    mode = {"kind": "independent", "reason": "lifetime", "explanation": "It takes long."}
    task = {"taskKey": "look", "title": "Look", "brief": "Look around.", "role": "developer"}
    await coordinator.call("delegate", task | {"executionMode": mode})
    coordinator.finish()
    assert await get_state_after(schedule, HOUR) == "running"
    (specialist,) = runtime.busy
    unsent = runtime.faults.fail("send")
    await specialist.call("report", {"taskKey": "look", "outcome": "completed", "summary": "Seen."})
    specialist.finish()
    assert await get_state_after(schedule, 10 * MINUTE) == "running"
    runtime.set_script(complete)
    unsent.heal()
    assert (await schedule.wait_for_result()).outcome == "completed"


async def test_a_run_that_a_runtime_restart_cut_short_goes_on(schedule, runtime):
    await start(schedule, runtime)
    await trio.sleep(MINUTE)
    runtime.set_script(complete)
    runtime.restart()
    assert (await schedule.wait_for_result()).outcome == "completed"


@pytest.mark.parametrize("linger", [lambda root: root.ask("Anything else?"), lambda root: None])
async def test_a_turn_that_goes_on_after_the_report_is_ended_after_ten_minutes(schedule, runtime, linger):
    coordinator = await start(schedule, runtime)
    await coordinator.call("report", COMPLETED)
    linger(coordinator)
    assert await get_state_after(schedule, 10 * MINUTE - 1) == "settling"
    assert (await get_state_after(schedule, 30), runtime.busy) == (None, [])
    assert (await schedule.read()).latest_result.outcome == "completed"


async def test_a_turn_that_a_person_asked_for_after_the_report_is_left_alone(schedule, runtime):
    coordinator = await start(schedule, runtime)
    await coordinator.call("report", COMPLETED)
    await trio.sleep(1)
    coordinator.say("Tell me more.")
    assert (await get_state_after(schedule, HOUR), runtime.busy) == ("settling", [coordinator])


async def test_a_report_to_a_deleted_coordinator_does_not_hold_it_for_good(mission_kernel, schedule, runtime):
    coordinator = await start(schedule, runtime)
    specialist = runtime[await Coordinator(mission_kernel, await schedule.get_run_mission()).dispatch("docs")]
    coordinator.delete()
    await report_as(mission_kernel, specialist.id)
    specialist.finish()
    assert await get_state_after(schedule, MINUTE) is None
