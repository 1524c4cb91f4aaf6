"""Which controls are valid when, what is stored first, and what happens to targets that cannot be reached."""

from functools import partial

import pytest
import trio

from missiond_protocol.api.missions import ControlMission
from tests.halt.support import (
    assert_duration,
    assert_rejected,
    declare,
    dispatch,
    expect_error,
    get_receipt,
    list_sent_messages,
    report,
    wait_until_idle,
)

either_halt = pytest.mark.parametrize("action", ["pause", "stop"])


@pytest.mark.parametrize(
    ("earlier", "action", "outcome"),
    [
        ([], "play", "running"),
        ([], "pause", "paused"),
        ([], "stop", "stopped"),
        (["pause"], "play", "running"),
        (["play"], "play", "control-conflict"),
        (["play", "pause"], "pause", "control-conflict"),
        (["play", "pause"], "stop", "stopped"),
        (["stop"], "play", "mission-finished"),
        (["stop"], "pause", "mission-finished"),
        (["stop"], "stop", "stopped"),
    ],
)
async def test_the_table_of_valid_controls(mission_workspace, earlier, action, outcome):
    mission = await mission_workspace.create_mission("Port the parser")
    for each in earlier:
        await getattr(mission, each)()
    if "-" in outcome:
        await expect_error(outcome, getattr(mission, action))
    else:
        assert (await getattr(mission, action)()).run_state == outcome


async def test_a_stale_revision_refuses_a_control_that_names_one(kernel, mission, coordinator):
    address = {"workspace_id": mission.workspace.id, "mission_id": mission.id}
    with assert_rejected("revision-conflict"):
        await kernel.perform(
            ControlMission(**address, action="stop", request_id="stale", expected_revision=1)
        )
    assert coordinator.active


async def test_pause_keeps_tasks_as_they_are_and_stop_withdraws_the_unreported(mission):
    await declare(mission, "ready")
    await dispatch(mission, "queued")
    await report(mission, (await dispatch(mission, "done")).id)

    paused, stopped = await mission.pause(), await mission.stop()

    assert {task.key: task.status for task in paused.tasks} == {
        "ready": "ready",
        "queued": "queued",
        "done": "completed",
    }
    assert {task.key for task in stopped.tasks if task.status == "withdrawn"} == {"ready", "queued"}
    assert not any(task.outstanding_execution for task in stopped.tasks)
    assert len(stopped.control.receipts) == len(stopped.actors) == 3


@either_halt
async def test_the_request_is_stored_before_the_first_interrupt(runtime, mission, nursery, action):
    hung = runtime.faults.hang("interrupt")
    nursery.start_soon(expect_error, "control-pending", getattr(mission, action))
    await hung.reached()

    control = (await mission.snapshot()).control
    assert (control.action, control.pending) == (action, [mission.coordinator])
    assert [(each.session_id, each.location) for each in control.targets] == [
        (mission.coordinator, mission.workspace.directory)
    ]


async def test_a_replay_of_a_finished_or_superseded_request_has_no_effect(runtime, mission, coordinator):
    await mission.pause(request_id="first")
    playing = await mission.play()
    runtime.calls.clear()

    replayed = await mission.pause(request_id="first")

    assert (replayed.revision, replayed.run_state) == (playing.revision, "running")
    assert coordinator.active
    assert runtime.calls_to("interrupt") == []
    with assert_rejected("request-conflict"):
        await mission.stop(request_id="first")


@either_halt
async def test_a_repeat_handles_only_the_remaining_targets(runtime, mission, coordinator, action):
    specialist = await dispatch(mission, "lexer")
    fault = runtime.faults.fail("interrupt", session=specialist.id)
    halt = partial(getattr(mission, action), request_id="once")
    await expect_error("control-pending", halt)
    assert runtime.busy == [specialist]
    assert (await mission.snapshot()).run_state != "running"
    fault.heal()
    runtime.calls.clear()

    with assert_duration(0):
        halted = await halt()

    assert halted.control.complete
    assert [call.session_id for call in runtime.calls_to("interrupt")] == [specialist.id]


@either_halt
async def test_a_pending_halt_finishes_by_itself_when_the_runtime_is_back(
    runtime, mission, coordinator, action
):
    coordinator.grow([2, 2])
    runtime.go_away()
    with assert_duration(0):
        await expect_error("control-pending", getattr(mission, action))
    await trio.sleep(3_600)

    runtime.come_back()

    with trio.fail_after(3):
        assert (await mission.wait(lambda now: not now.control.pending)).control.complete
    assert runtime.busy == []


async def test_play_is_refused_while_a_pause_is_pending(runtime, mission):
    runtime.faults.fail("interrupt")
    await expect_error("control-pending", mission.pause)
    await expect_error("control-pending", mission.play)
    assert (await mission.snapshot()).run_state == "paused"


async def test_stop_supersedes_a_pause_that_hangs(runtime, mission, coordinator, nursery):
    coordinator.start_shell()
    hung = runtime.faults.hang("interrupt", times=1)
    nursery.start_soon(mission.pause)
    await hung.reached()

    with assert_duration(0):
        stopped = await mission.stop()

    assert (stopped.control.action, stopped.control.complete) == ("stop", True)
    assert not coordinator.shells


@either_halt
async def test_a_halt_cancels_a_play_that_hangs(runtime, mission, coordinator, nursery, action):
    await mission.pause()
    hung = runtime.faults.hang("send")
    nursery.start_soon(mission.play)
    await hung.reached()

    with assert_duration(0):
        halted = await getattr(mission, action)()

    hung.heal()
    await trio.sleep(600)
    assert halted.control.complete
    assert len(list_sent_messages(coordinator)) == 1


@either_halt
@pytest.mark.parametrize("step", ["create_session", "offer_tools", "set_context", "set_environment", "send"])
async def test_a_halt_never_waits_behind_a_dispatch(runtime, mission, nursery, action, step):
    await wait_until_idle()
    hung = runtime.faults.hang(step)
    nursery.start_soon(expect_error, "mission-not-running", partial(dispatch, mission, "lexer"))
    await hung.reached()

    with trio.fail_after(1):
        halted = await getattr(mission, action)()

    hung.heal()
    await trio.sleep(600)
    assert halted.control.pending == []
    assert runtime.calls_to("send")
    assert [each.turns for each in runtime.sessions.values() if each.id != mission.coordinator] in ([], [0])


@either_halt
async def test_a_deleted_target_is_missing(mission, action):
    specialist = await dispatch(mission, "lexer")
    specialist.delete()
    halted = await getattr(mission, action)()
    assert get_receipt(halted, specialist).disposition == "target-missing"
    assert halted.control.complete


async def test_stop_leaves_alone_a_target_that_works_for_another_mission(runtime, mission, coordinator):
    await mission.stop()
    successor = await mission.workspace.create_mission("Next", coordinator_session_id=coordinator.id)
    await successor.play()
    child = coordinator.launch()

    stopped = await mission.stop()
    await mission.delete()
    await trio.sleep(30)

    assert get_receipt(stopped, coordinator).disposition == "target-reused"
    assert runtime.busy == [coordinator, child]


async def test_a_session_is_not_free_while_a_stop_is_pending_on_it(runtime, mission):
    runtime.faults.fail("interrupt")
    await expect_error("control-pending", mission.stop)
    with assert_rejected("already-member"):
        await mission.workspace.create_mission("Next", coordinator_session_id=mission.coordinator)


async def test_a_halt_excludes_what_a_preexisting_session_did_before_it_joined(runtime, mission):
    preexisting = runtime.add_session(mission.workspace.directory)
    preexisting.say("My own work.")
    old_child, continued = preexisting.grow([2])
    continued.finish()
    old_shell = preexisting.start_shell()
    preexisting.finish()
    await trio.sleep(1)
    await dispatch(mission, "lexer", targetSessionID=preexisting.id)
    preexisting.launch()
    preexisting.launch(child=continued)
    new_shell = preexisting.start_shell()

    stopped = await mission.stop()
    await trio.sleep(30)

    assert runtime.busy == [old_child]
    assert (old_shell.running, new_shell.running) == (True, False)
    summary = get_receipt(stopped, preexisting).descendants
    assert (summary.complete, summary.observed) == (True, 2)


async def test_deletion_waits_for_its_stop(runtime, mission, coordinator):
    coordinator.grow([2])
    fault = runtime.faults.fail("interrupt", session=coordinator.id)
    await expect_error("control-pending", mission.delete)
    assert (await mission.snapshot()).status == "stopped"
    fault.heal()
    assert (await mission.delete()).deleted
    assert runtime.busy == []
