import trio
from trio.testing import wait_all_tasks_blocked

from tests.supervision.test_activity import list_recoveries


async def get_stall_causes(coordinator_client, *, after):
    await trio.sleep(after)
    await wait_all_tasks_blocked()
    return [stall.cause for stall in (await coordinator_client.mission.activity()).stalls]


async def test_a_coordinator_that_ends_its_turn_with_no_final_report_stalls(
    mission_runtime, coordinator_client, announcements
):
    await coordinator_client.delegate("lexer")
    await coordinator_client.report_subagent_task("lexer")
    mission_runtime[coordinator_client.id].finish()
    asked = mission_runtime.model_requests
    assert await get_stall_causes(coordinator_client, after=59) == []
    assert await get_stall_causes(coordinator_client, after=1) == ["idle"]
    assert await get_stall_causes(coordinator_client, after=3_600) == ["idle"]
    assert ([each.kind for each in announcements], mission_runtime.model_requests) == (["stalled"], asked)
    mission_runtime[coordinator_client.id].say()
    assert await get_stall_causes(coordinator_client, after=0) == []


async def test_nudges_are_counted_across_restarts_and_start_again_with_a_report(
    mission_kernel, mission_runtime, start
):
    coordinator_client = await start(nudges=2)
    coordinator = mission_runtime[coordinator_client.id]
    await coordinator_client.delegate("lexer")

    async def idle_for_a_while(times):
        for _ in range(times):
            coordinator.finish()
            await trio.sleep(100)
            await mission_kernel.restart()
            await trio.sleep(1)
        return len(list_recoveries(coordinator))

    assert await idle_for_a_while(4) == 2
    await coordinator_client.report_subagent_task("lexer")
    assert await idle_for_a_while(4) == 4


async def test_an_actor_that_a_person_interrupted_is_not_nudged(mission_runtime, start):
    coordinator_client = await start(nudges=2)
    mission_runtime[coordinator_client.id].interrupt()
    assert await get_stall_causes(coordinator_client, after=600) == ["idle"]
    assert list_recoveries(mission_runtime[coordinator_client.id]) == []


async def test_background_work_is_no_stall_but_its_lost_result_is(mission_runtime, start):
    coordinator_client = await start(nudges=1)
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    child = specialist.launch()
    specialist.finish()
    mission_runtime[coordinator_client.id].finish()
    assert (await get_stall_causes(coordinator_client, after=1_000), list_recoveries(specialist)) == ([], [])

    child.caller = None
    child.finish()
    await trio.sleep(61)
    assert (len(list_recoveries(specialist)), specialist.active) == (1, True)


async def test_a_provider_that_keeps_refusing_shows_at_once_and_stalls_after_five_minutes(
    mission_runtime, coordinator_client, announcements
):
    worker = mission_runtime[coordinator_client.id].launch(
        (await coordinator_client.delegate("lexer"))["assignmentPrompt"]
    )
    for minute in range(5):
        worker.retry_provider("429 Too many requests")
        assert await get_stall_causes(coordinator_client, after=60) == (["provider"] if minute == 4 else [])
        assert (await coordinator_client.mission.activity()).tasks["lexer"].failure == "429 Too many requests"
    assert "429 Too many requests" in announcements[0].text
    worker.use_tool()
    assert await get_stall_causes(coordinator_client, after=0) == []


async def test_a_repeated_call_is_flagged_and_pauses_the_mission_after_ten_minutes(
    mission_runtime, coordinator_client, announcements
):
    worker = mission_runtime[coordinator_client.id].launch()
    worker.use_tool("grep", {"pattern": "x"}, times=19)
    worker.use_tool("grep", {"pattern": "y"}, times=19)
    assert await get_stall_causes(coordinator_client, after=1) == []
    for _ in range(599):
        worker.use_tool("grep", {"pattern": "y"})
        assert await get_stall_causes(coordinator_client, after=1) == ["loop"]
    paused = await coordinator_client.mission.wait(
        lambda now: now.run_state == "paused" and not now.control.pending
    )
    await wait_all_tasks_blocked()
    assert (paused.pause_reason, mission_runtime.busy) == ("loop", [])
    assert [each.kind for each in announcements] == ["stalled", "paused"]


async def test_silence_is_laid_on_the_session_that_is_silent_and_not_on_who_waits_for_it(
    mission_runtime, coordinator_client
):
    child = mission_runtime[coordinator_client.id].launch(background=False)
    await trio.sleep(1_000)
    child.use_tool()
    assert await get_stall_causes(coordinator_client, after=1_799) == []
    assert await get_stall_causes(coordinator_client, after=1) == ["silent"]
    assert (await coordinator_client.mission.activity()).stalls[0].session_id == child.id


async def test_eight_hours_of_waiting_for_a_person_is_no_stall_and_costs_nothing(
    mission_runtime, start, announcements
):
    coordinator_client = await start(nudges=5)
    form = mission_runtime[coordinator_client.id].launch(background=False).ask()
    await trio.sleep(1)
    calls, asked = len(mission_runtime.calls), mission_runtime.model_requests
    await trio.sleep(8 * 3_600)
    assert (len(mission_runtime.calls), mission_runtime.model_requests) == (calls, asked)
    form.reply({"q0": "Go"})
    assert await get_stall_causes(coordinator_client, after=60) == []
    assert [each.kind for each in announcements] == ["needs-you"]


async def test_a_runtime_that_stays_away_is_announced(mission_runtime, coordinator_client, announcements):
    mission_runtime.go_away()
    assert await get_stall_causes(coordinator_client, after=299) == []
    assert await get_stall_causes(coordinator_client, after=1) == ["runtime"]
    mission_runtime.come_back()
    assert (await get_stall_causes(coordinator_client, after=5), [each.kind for each in announcements]) == (
        [],
        ["stalled"],
    )


async def test_a_failed_turn_is_notified_at_once_and_nudged_only_after_the_usual_time(
    mission_runtime, start, announcements
):
    coordinator_client = await start(nudges=1)
    coordinator = mission_runtime[coordinator_client.id]
    coordinator.fail_turn("The key is not valid.")
    assert await get_stall_causes(coordinator_client, after=1) == ["idle"]
    assert "The key is not valid." in announcements[0].text
    assert (await get_stall_causes(coordinator_client, after=58), list_recoveries(coordinator)) == (
        ["idle"],
        [],
    )
    assert (await get_stall_causes(coordinator_client, after=1), len(list_recoveries(coordinator))) == ([], 1)
