"""The two halts that a coordinator causes: by its final report, and by `mission_interrupt`."""

from functools import partial

import pytest
import trio

from tests.halt.support import (
    assert_duration,
    assert_rejected,
    declare,
    dispatch,
    drop_event_stream,
    expect_error,
    get_receipt,
    list_sent_messages,
    report,
    retire,
)


@pytest.fixture
async def interrupt(kernel, mission):
    return lambda key: kernel.call_tool(mission.coordinator, "interrupt", {"taskKey": key})


async def launch_task(mission, parent, key, **terms):
    return parent.launch((await declare(mission, key, **terms))["assignmentPrompt"])


async def finish(mission, outcome="failed"):
    await report(mission, mission.coordinator, outcome=outcome, final=True)
    return await mission.wait()


async def test_a_final_report_halts_all_but_the_coordinators_turn_and_background_shells(
    runtime, mission, coordinator
):
    specialist = await dispatch(mission, "lexer")
    specialist.grow([2, 2])
    shells = [coordinator.start_shell(), coordinator.launch().start_shell()]

    finished = await finish(mission)
    await trio.sleep(30)

    assert runtime.busy == [coordinator]
    assert all(shell.running for shell in shells)
    assert finished.control.complete
    assert get_receipt(finished, specialist).descendants.interrupted == 6


async def test_the_results_of_what_a_final_report_halted_start_no_further_turn(runtime, mission, coordinator):
    coordinator.grow([2])
    await finish(mission)
    coordinator.end_turn("That was all.")
    await trio.sleep(5)
    assert (runtime.busy, coordinator.turns) == ([], 1)


async def test_a_finished_missions_descendants_stay_held(runtime, mission, coordinator):
    shell = coordinator.launch().start_shell()
    await finish(mission)
    coordinator.finish()
    shell.exit()
    await trio.sleep(5)
    assert runtime.busy == []


async def test_a_person_can_go_on_with_a_finished_missions_coordinator(runtime, mission, coordinator):
    await finish(mission)
    coordinator.finish()
    coordinator.say("One more thing.")
    coordinator.launch()
    await trio.sleep(30)
    assert runtime.busy == coordinator.family


async def test_the_halt_of_a_final_report_is_finished_after_a_crash(runtime, kernel, mission, coordinator):
    await dispatch(mission, "lexer")
    kernel.store.on_commit = lambda _: kernel.crash()
    await expect_error("daemon-down", partial(finish, mission))
    kernel.store.on_commit = None

    await kernel.restart()

    assert (await mission.wait()).control.complete
    assert runtime.busy == [coordinator]


async def test_stop_after_a_final_report_keeps_the_outcome_and_excludes_nothing(
    runtime, mission, coordinator
):
    shell = coordinator.start_shell()
    await finish(mission, "completed")
    stopped = await mission.stop()
    assert (stopped.status, stopped.run_state) == ("completed", "stopped")
    assert (runtime.busy, shell.running) == ([], False)


async def test_interrupt_halts_one_retired_native_task_and_nothing_else(
    runtime, mission, coordinator, interrupt
):
    old, other = [await launch_task(mission, coordinator, key) for key in ("old", "other")]
    shell = old.grow([2])[0].start_shell()
    old.say("Queued.", delivery="queue")
    await retire(mission, "old")
    plan = (await mission.snapshot()).tasks

    result = await interrupt("old")

    assert runtime.busy == [coordinator, other]
    assert (shell.running, old.inbox) == (False, [])
    (session,) = result["sessions"]
    assert (session["sessionID"], session["interrupted"], session["settled"]) == (old.id, True, True)
    assert (session["descendants"]["interrupted"], result["complete"]) == (2, True)
    assert (await mission.snapshot()).tasks == plan

    again = await interrupt("old")
    assert (again["complete"], again["sessions"][0]["interrupted"]) == (True, False)


async def test_interrupt_clears_a_specialists_outstanding_execution(runtime, mission, coordinator, interrupt):
    (await dispatch(mission, "old")).grow([2])
    await retire(mission, "old")
    await expect_error("outstanding-execution", partial(finish, mission))

    assert (await interrupt("old"))["complete"]

    assert runtime.busy == [coordinator]
    assert (await finish(mission)).status == "failed"


async def test_an_incomplete_interrupt_clears_nothing(mission, interrupt):
    (await dispatch(mission, "old")).launch().ignores_interrupts = True
    await retire(mission, "old")

    with assert_duration(50):
        result = await interrupt("old")

    assert (result["complete"], result["sessions"][0]["settled"]) == (False, False)
    assert (await mission.snapshot()).task("old").outstanding_execution


async def test_interrupt_refuses_an_unknown_or_live_task(mission, coordinator, interrupt):
    worker = await launch_task(mission, coordinator, "live")
    await expect_error("task-not-found", partial(interrupt, "nothing"))
    await expect_error("task-not-retired", partial(interrupt, "live"))
    assert worker.active


async def test_interrupt_refuses_a_specialist_that_has_another_open_task(mission, interrupt):
    specialist = await dispatch(mission, "old")
    await dispatch(mission, "new", targetSessionID=specialist.id)
    await retire(mission, "old")
    await expect_error("task-reused", partial(interrupt, "old"))
    assert specialist.active
    assert len(list_sent_messages(specialist)) == 2


async def test_interrupt_excludes_a_conversation_that_has_moved_on_to_another_task(
    mission, coordinator, interrupt
):
    worker = await launch_task(mission, coordinator, "old")
    worker.finish()
    await retire(mission, "old")
    coordinator.launch((await declare(mission, "new"))["assignmentPrompt"], child=worker)
    await trio.sleep(1)

    assert (await interrupt("old"))["sessions"] == []
    assert worker.active


async def test_interrupt_refuses_when_an_open_task_works_inside_that_family(mission, coordinator, interrupt):
    old = await launch_task(mission, coordinator, "old")
    inner = await launch_task(mission, old, "inner")
    await retire(mission, "old")
    await expect_error("task-reused", partial(interrupt, "old"))
    assert inner.active


async def test_interrupt_never_guesses_a_conversation(mission, coordinator, interrupt):
    await declare(mission, "old")
    lookalike = coordinator.launch("Do old.", title="old")
    await retire(mission, "old")

    result = await interrupt("old")

    assert result["sessions"] == []
    assert "cannot be seen" in result["note"]
    assert lookalike.active


async def test_interrupt_finds_a_conversation_from_before_a_restart(kernel, mission, coordinator, interrupt):
    old = await launch_task(mission, coordinator, "old")
    await retire(mission, "old")
    await kernel.restart()
    assert (await interrupt("old"))["complete"]
    assert not old.active


async def test_interrupt_lists_200_sessions_and_halts_them_all(runtime, mission, coordinator, interrupt):
    prompt = (await declare(mission, "old"))["assignmentPrompt"]
    for _ in range(205):
        coordinator.launch(prompt)
    await retire(mission, "old")
    assert len((await interrupt("old"))["sessions"]) == 200
    assert runtime.busy == [coordinator]


async def test_interrupt_says_when_it_has_no_means(runtime, mission, coordinator, interrupt):
    await launch_task(mission, coordinator, "old")
    await retire(mission, "old")
    runtime.faults.fail("interrupt")
    with assert_rejected("interrupt-unavailable"):
        await interrupt("old")


@pytest.mark.parametrize("stream", ["down", "late"])
async def test_interrupt_finds_what_the_stream_has_not_notified(
    runtime, mission, coordinator, interrupt, stream
):
    prompt = (await declare(mission, "old"))["assignmentPrompt"]
    await retire(mission, "old")
    if stream == "down":
        await drop_event_stream(runtime)
    runtime.faults.event_delay_s = 30
    old = coordinator.launch(prompt)

    assert (await interrupt("old"))["complete"]
    assert not old.active


async def test_interrupt_claims_nothing_while_it_cannot_see(runtime, mission, interrupt):
    await declare(mission, "old")
    await retire(mission, "old")
    runtime.go_away()
    await expect_error("interrupt-unavailable", partial(interrupt, "old"))


async def test_interrupt_after_the_mission_has_ended_is_harmless(mission, coordinator, interrupt):
    old = await launch_task(mission, coordinator, "old")
    await retire(mission, "old")
    await finish(mission)
    await trio.sleep(1)
    (session,) = (await interrupt("old"))["sessions"]
    assert (session["sessionID"], session["interrupted"]) == (old.id, False)
