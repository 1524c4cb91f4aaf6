"""Play after a Pause: who is woken, in which order, and what they receive."""

from functools import partial

import pytest
import trio

from missiond import Execution
from tests.halt.support import (
    declare,
    dispatch,
    expect_error,
    get_receipt,
    list_sent_messages,
    report,
    retire,
    wait_until_idle,
)


def get_resume_text(session):
    return list_sent_messages(session, "lifecycle")[-1].text


async def test_play_wakes_those_with_work_and_the_coordinator_last(runtime, mission, coordinator):
    working, done, retired = [await dispatch(mission, key) for key in ("working", "done", "retired")]
    await report(mission, done.id)
    await retire(mission, "retired")
    paused = await mission.pause()
    runtime.calls.clear()

    playing = await mission.play()

    woken = [call.session_id for call in runtime.calls_to("send")]
    assert (set(woken[:2]), woken[2:]) == ({working.id, retired.id}, [coordinator.id])
    assert {receipt.disposition for receipt in playing.control.receipts} == {"start-admitted"}
    assert playing.tasks == paused.tasks
    assert [item.marker.kind for item in list_sent_messages(working)] == ["assignment", "lifecycle"]


async def test_what_was_queued_before_a_pause_runs_after_play(mission, coordinator):
    queued = coordinator.say("Also this.", delivery="queue")
    await mission.pause()
    await trio.sleep(600)
    assert coordinator.inbox == [queued]
    await mission.play()
    coordinator.finish()
    assert queued in coordinator.received


async def test_the_coordinator_learns_what_the_last_pause_interrupted(mission, coordinator):
    earlier = coordinator.launch()
    await mission.pause()
    await mission.play()
    worker = coordinator.launch((await declare(mission, "lexer"))["assignmentPrompt"])
    helper, by_hand, carried_on, deleted = coordinator.grow([4])
    by_hand.interrupt()
    await mission.pause()
    carried_on.say("Finish it.")
    carried_on.finish()
    deleted.delete()

    await mission.play()

    text = get_resume_text(coordinator)
    assert f"- {worker.id} (task lexer)\n- {helper.id}" in text
    assert not any(each.id in text for each in (earlier, by_hand, carried_on, deleted))
    assert "could not confirm" not in text
    assert not worker.active


async def test_the_first_turn_after_play_reads_why_its_subagents_were_cancelled(mission, coordinator):
    coordinator.grow([2])
    await mission.pause()
    await mission.play()
    assert [item.origin for item in coordinator.received[1:]] == ["subagent-result"] * 2 + ["mission"]
    assert coordinator.turns == 2


async def test_the_list_stops_at_32_and_counts_the_rest(kernel, mission, coordinator):
    coordinator.grow([100])
    await mission.pause()
    await kernel.restart()
    await mission.play()
    assert get_resume_text(coordinator).count("- ses_") == 32
    assert "- 68 that are not listed" in get_resume_text(coordinator)


async def test_an_incomplete_pause_adds_a_warning(mission, coordinator):
    coordinator.launch().ignores_interrupts = True
    await mission.pause()
    await mission.play()
    assert "could not confirm" in get_resume_text(coordinator)


@pytest.mark.parametrize(
    "upset",
    [
        lambda session: session.delete(),
        lambda session: session.move("/elsewhere"),
        lambda session: setattr(session, "execution", Execution(agent="build")),
    ],
    ids=["missing", "moved", "other agent"],
)
async def test_play_names_a_specialist_that_is_unavailable(mission, coordinator, upset):
    specialist = await dispatch(mission, "lexer", execution={"agent": "worker"})
    await mission.pause()
    upset(specialist)

    playing = await mission.play()

    assert get_receipt(playing, specialist).disposition == "target-unavailable"
    assert specialist.turns == 1
    assert "could not be resumed: lexer" in get_resume_text(coordinator)


async def test_play_names_a_task_left_dispatching_and_does_not_send_it(
    runtime, mission, coordinator, nursery
):
    hung = runtime.faults.hang("send", times=1)
    nursery.start_soon(expect_error, "mission-not-running", partial(dispatch, mission, "lexer"))
    await hung.reached()
    await mission.pause()

    playing = await mission.play()

    assert playing.task("lexer").status == "dispatching"
    assert "may not have reached their specialist: lexer" in get_resume_text(coordinator)
    assert runtime.busy == [coordinator]
    assert len(list_sent_messages(await dispatch(mission, "lexer"))) == 1


@pytest.mark.parametrize("fault", ["fail", "lose_reply"])
async def test_a_pending_play_waits_for_a_person_and_sends_once(runtime, kernel, mission, coordinator, fault):
    specialist = await dispatch(mission, "lexer")
    await mission.pause()
    getattr(runtime.faults, fault)("send", session=specialist.id, times=1)
    await expect_error("control-pending", partial(mission.play, request_id="play"))
    await kernel.restart()
    await trio.sleep(600)
    assert (await mission.snapshot()).control.pending == [specialist.id]
    await expect_error("control-pending", partial(mission.play, request_id="another"))
    await expect_error("control-pending", partial(declare, mission, "parser"))

    assert (await mission.play(request_id="play")).control.pending == []

    assert len(list_sent_messages(specialist, "lifecycle")) == 1
    assert len(list_sent_messages(coordinator, "lifecycle")) == 2


async def test_pause_supersedes_a_pending_play(runtime, mission, coordinator):
    await mission.pause()
    runtime.faults.lose_reply("send", times=1)
    await expect_error("control-pending", partial(mission.play, request_id="play"))

    assert (await mission.pause()).control.complete

    assert (await mission.play(request_id="play")).run_state == "paused"
    assert not coordinator.active


async def test_a_tool_call_during_play_waits_for_it(runtime, mission, nursery):
    await mission.pause()
    slow = runtime.faults.delay_reply("send", seconds=3)
    nursery.start_soon(mission.play)
    await slow.reached()
    assert (await declare(mission, "lexer"))["disposition"] == "declared"


async def test_a_report_filed_during_a_pause_reaches_the_coordinator_once_after_play(mission, coordinator):
    specialist = await dispatch(mission, "lexer")
    await declare(mission, "parser", blockedBy=["lexer"])
    await mission.pause()

    await report(mission, specialist.id)
    await trio.sleep(3_600)

    assert (await mission.snapshot()).frontier == ["parser"]
    assert (coordinator.turns, list_sent_messages(coordinator, "report")) == (1, [])
    await mission.play()
    await wait_until_idle()
    assert len(list_sent_messages(coordinator, "report")) == 1


async def test_a_first_play_after_a_pause_that_is_repeated_sends_one_message(runtime, mission_workspace):
    mission = await mission_workspace.create_mission("Port the parser")
    await mission.pause()
    runtime.faults.lose_reply("send", times=1)
    await expect_error("control-pending", partial(mission.play, request_id="once"))

    await mission.play(request_id="once")

    assert len(list_sent_messages(runtime[mission.coordinator], "lifecycle")) == 1
