"""The three budgets of a halt, at exact virtual times."""

from functools import partial

import pytest
import trio

import missiond
from missiond.common.settings import HaltTimeouts, Settings
from missiond.testing import SimulatedRuntime
from tests.halt.support import (
    assert_duration,
    assert_rejected,
    count_tasks,
    dispatch,
    drop_event_stream,
    expect_error,
    get_receipt,
    wait_until_idle,
)

either_halt = pytest.mark.parametrize("action", ["pause", "stop"])


@either_halt
async def test_a_healthy_halt_never_sleeps(mission, coordinator, action):
    coordinator.grow([4, 3, 3])
    await wait_until_idle()
    with assert_duration(0):
        halted = await getattr(mission, action)()
    assert halted.control.complete


@either_halt
async def test_hung_descendants_end_at_50_s_and_the_root_is_still_interrupted(
    runtime, mission, coordinator, action
):
    descendants = coordinator.grow([4, 3])
    runtime.faults.hang("interrupt", session=[each.id for each in descendants])

    with assert_duration(50):
        halted = await getattr(mission, action)()

    assert not coordinator.active
    summary = get_receipt(halted, coordinator).descendants
    assert (summary.complete, summary.interrupted, summary.unconfirmed) == (False, 0, 16)
    assert set(summary.unconfirmed_sessions) == {each.id for each in descendants}


async def test_the_root_is_interrupted_in_time_however_many_descendants_hang(runtime, mission, coordinator):
    descendants = coordinator.grow([500])
    runtime.faults.hang("interrupt", session={each.id for each in descendants})

    with assert_duration(50):
        stopped = await mission.stop()

    assert not coordinator.active
    summary = get_receipt(stopped, coordinator).descendants
    assert (summary.unconfirmed, len(summary.unconfirmed_sessions)) == (500, 64)


@either_halt
async def test_a_hung_read_after_the_roots_interrupt_ends_at_10_s(runtime, mission, coordinator, action):
    coordinator.grow([2])
    await wait_until_idle()
    runtime.faults.hang("list_active_sessions", when=lambda: not coordinator.active)

    with assert_duration(10):
        halted = await getattr(mission, action)()

    assert runtime.busy == []
    assert halted.control.pending == []
    assert not get_receipt(halted, coordinator).descendants.complete


@pytest.mark.parametrize("read", ["list_active_sessions", "list_shells", "list_inbox", "list_children"])
@pytest.mark.parametrize("fault", ["hang", "fail"])
async def test_no_read_stands_between_a_stop_and_the_roots_interrupt(
    runtime, mission, coordinator, read, fault
):
    await drop_event_stream(runtime)
    coordinator.grow([2])
    getattr(runtime.faults, fault)(read)

    with trio.fail_after(85):
        stopped = await mission.stop()

    assert coordinator.outcome == "interrupted"
    assert not get_receipt(stopped, coordinator).descendants.complete


@either_halt
async def test_a_hung_target_ends_at_85_s_and_holds_up_no_other(
    runtime, mission, coordinator, nursery, action
):
    hung, healthy = await dispatch(mission, "hung"), await dispatch(mission, "healthy")
    healthy.grow([2, 2])
    runtime.faults.hang(session=hung.id)

    async def check_the_others():
        with assert_duration(0):
            meanwhile = await mission.wait(lambda now: now.control.pending == [hung.id])
        assert runtime.busy == [hung]
        assert get_receipt(meanwhile, healthy).descendants.complete

    nursery.start_soon(check_the_others)
    with assert_duration(85), assert_rejected("control-pending"):
        await getattr(mission, action)()

    control = (await mission.snapshot()).control
    assert control.pending == [hung.id]
    assert not control.complete


async def test_eight_hung_targets_share_one_deadline(runtime, mission):
    for number in range(7):
        await dispatch(mission, f"task-{number}")
    runtime.faults.hang()
    with assert_duration(85), assert_rejected("control-pending"):
        await mission.stop()


async def test_a_session_that_ignores_interrupts_is_named_on_time(mission, coordinator):
    unresponsive, responsive = coordinator.grow([2])
    unresponsive.ignores_interrupts = True

    with assert_duration(50):
        stopped = await mission.stop()

    summary = get_receipt(stopped, coordinator).descendants
    assert (summary.complete, summary.unconfirmed_sessions, summary.sessions) == (
        False,
        [unresponsive.id],
        [responsive.id],
    )


async def test_a_root_that_ignores_interrupts_is_unconfirmed(mission, coordinator):
    coordinator.ignores_interrupts = True
    with assert_duration(50):
        stopped = await mission.stop()
    summary = get_receipt(stopped, coordinator).descendants
    assert (summary.complete, summary.unconfirmed_sessions) == (False, [coordinator.id])


async def test_a_slow_runtime_is_waited_for(runtime, mission, coordinator):
    coordinator.grow([2])
    runtime.faults.delay("interrupt", seconds=5)
    stopped = await mission.stop()
    assert stopped.control.complete
    assert runtime.busy == []


async def test_the_budgets_are_settings(runtime, kernel, mission, coordinator):
    await kernel.restart(Settings(halt=HaltTimeouts(passes_s=5, read_s=1, bridge_s=7)))
    runtime.faults.hang("interrupt", session=coordinator.launch().id)
    with assert_duration(5):
        await mission.pause()
    runtime.faults.hang("interrupt")
    with assert_duration(7), assert_rejected("control-pending"):
        await mission.stop()


@pytest.mark.parametrize("hung", ["interrupt", "list_active_sessions", "list_inbox"])
async def test_no_task_is_left_over_once_the_runtime_recovers(runtime, mission, coordinator, hung):
    coordinator.grow([3, 2])
    await wait_until_idle()
    before = count_tasks()
    fault = runtime.faults.hang(hung, when=lambda: hung == "interrupt" or not coordinator.active)

    with trio.move_on_after(5):
        await mission.stop()
    await trio.sleep(200)
    fault.heal()
    await trio.sleep(200)

    assert runtime.busy == []
    assert count_tasks() <= before
    calls = len(runtime.calls)
    await trio.sleep(3_600)
    assert len(runtime.calls) == calls


async def test_a_plain_kernel_is_exact_too_and_closes_at_once_in_a_hung_halt(autojump_clock, tmp_path):
    before = count_tasks()
    runtime = SimulatedRuntime()
    async with (
        trio.open_nursery() as nursery,
        missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel,
    ):
        mission = await (await kernel.open_workspace(tmp_path)).create_mission("Port the parser")
        await mission.play()
        runtime.faults.hang("interrupt")
        await expect_error("control-pending", mission.pause)
        assert trio.current_time() == 85
        nursery.start_soon(partial(expect_error, "control-pending", mission.stop))
        await trio.sleep(1)

    assert trio.current_time() == 86
    assert count_tasks() == before
