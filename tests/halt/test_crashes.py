"""A halt with its journal unwritable, or its daemon killed halfway."""

from contextlib import suppress
from itertools import count

import pytest
import trio

from missiond import Unavailable
from tests.halt.support import (
    assert_rejected,
    dispatch,
    expect_error,
    list_sent_messages,
    report,
    wait_until_idle,
)

either_halt = pytest.mark.parametrize("action", ["pause", "stop"])


@either_halt
@pytest.mark.parametrize("fault", ["refuses_writes", "loses_acknowledgements"])
async def test_a_halt_that_cannot_be_stored_interrupts_and_is_stored_later(
    runtime, kernel, mission, coordinator, action, fault
):
    coordinator.grow([2, 2])
    (await dispatch(mission, "lexer")).launch()
    setattr(kernel.store, fault, True)

    with suppress(Unavailable):
        await getattr(mission, action)()

    assert runtime.busy == []
    setattr(kernel.store, fault, False)
    await trio.sleep(120)
    await kernel.restart()
    control = (await mission.snapshot()).control
    assert (control.action, control.complete) == (action, True)


@either_halt
async def test_an_unrecorded_halt_blocks_sends_and_holds(runtime, kernel, mission, coordinator, action):
    specialist = await dispatch(mission, "lexer")
    unsent = runtime.faults.fail("send")
    await report(mission, specialist.id)
    kernel.store.refuses_writes = True

    await expect_error("control-unrecorded", getattr(mission, action))

    unsent.heal()
    coordinator.receive("A late result.", "subagent-result")
    await trio.sleep(600)
    assert runtime.busy == []
    assert list_sent_messages(coordinator, "report") == []
    with assert_rejected("control-pending"):
        await mission.play()


@pytest.mark.parametrize(
    ("requests", "recorded"),
    [
        (["stop-1", "pause-2"], "stop-1"),
        (["stop-1", "stop-1"], "stop-1"),
        (["pause-1", "stop-2", "pause-3"], "stop-2"),
        (["pause-1", "pause-2"], "pause-1"),
    ],
)
async def test_of_several_unrecorded_halts_the_strongest_is_recorded_as_it_was_asked(
    kernel, mission, requests, recorded
):
    before = (await mission.snapshot()).revision
    kernel.store.refuses_writes = True
    for request_id in requests:
        with assert_rejected("control-unrecorded"):
            await getattr(mission, request_id[:-2])(request_id=request_id)

    kernel.store.refuses_writes = False
    await trio.sleep(60)

    halted = await getattr(mission, recorded[:-2])(request_id=recorded)
    assert (halted.control.request_id, halted.revision) == (recorded, before + 2)
    if recorded.startswith("stop"):
        with assert_rejected("mission-finished"):
            await mission.play()
    else:
        assert (await mission.play()).run_state == "running"


async def test_a_receipt_that_cannot_be_stored_leaves_its_target_pending(runtime, kernel, mission):
    kernel.store.on_commit = lambda _: setattr(kernel.store, "refuses_writes", True)
    await expect_error("control-pending", mission.stop)
    assert runtime.busy == []

    kernel.store.on_commit, kernel.store.refuses_writes = None, False

    with trio.fail_after(60):
        assert (await mission.wait()).control.complete


@either_halt
async def test_a_halt_is_finished_after_a_crash_at_any_call_or_write(
    runtime, kernel, mission_workspace, action
):
    for steps_allowed in count():
        mission = await mission_workspace.create_mission("Port the parser")
        await mission.play()
        runtime[mission.coordinator].grow([2, 1])
        (await dispatch(mission, "lexer")).launch().start_shell()
        await wait_until_idle()
        steps = count()

        def step(*_, steps=steps, steps_allowed=steps_allowed):
            if next(steps) == steps_allowed:
                kernel.crash()

        trigger = runtime.faults.delay(seconds=0, when=lambda step=step: step() or True)
        kernel.store.on_commit = step
        with suppress(Unavailable):
            await getattr(mission, action)()
        trigger.heal()
        kernel.store.on_commit = None
        if kernel.is_up:
            break

        await kernel.restart()
        await trio.sleep(30)
        control = (await mission.snapshot()).control
        assert (control.action, control.complete, runtime.busy) == (action, True, []), steps_allowed
        await mission.stop()
    assert steps_allowed > 8


@either_halt
async def test_a_halt_is_finished_although_daemon_and_runtime_both_restart(
    runtime, kernel, mission, coordinator, action
):
    coordinator.grow([2, 2])
    runtime.go_away()
    await expect_error("control-pending", getattr(mission, action))
    await kernel.restart()
    await trio.sleep(100)

    runtime.restart(resume=True)
    runtime.come_back()

    await trio.sleep(5)
    assert (await mission.snapshot()).control.complete
    assert runtime.busy == []


async def test_a_second_stop_survives_a_crash_after_an_unconfirmed_archiving(runtime, kernel, mission):
    finalizing = runtime.faults.hang("set_context")
    await mission.stop()
    await finalizing.reached()
    kernel.store.loses_acknowledgements = True
    finalizing.heal()
    await wait_until_idle()
    kernel.store.loses_acknowledgements = False
    kernel.store.on_commit = lambda _: kernel.crash()
    await expect_error("daemon-down", mission.stop)
    kernel.store.on_commit = None

    await kernel.restart()

    await trio.sleep(5)
    assert (await mission.snapshot()).control.complete
