"""Stop and detached processes, on the simulator."""

from signal import SIGKILL, SIGTERM

import trio

from missiond.display import display_text
from missiond.runtime.halt.processes import KILL_DELAY_S


async def test_stop_terminates_the_processes_of_the_family_and_no_other(runtime, mission, coordinator):
    child = coordinator.launch()
    processes = [coordinator.start_process(), child.start_process()]
    child.finish()
    unrelated = runtime.add_session(coordinator.directory).start_process()

    await mission.pause()
    assert [process.received_signals for process in processes] == [[], []]
    [receipt] = (await mission.stop()).control.receipts

    assert [process.received_signals for process in processes] == [[SIGTERM], [SIGTERM]]
    assert unrelated.received_signals == []
    assert (receipt.descendants.processes, receipt.descendants.complete) == (2, True)
    assert "2 processes terminated" in display_text.describe_receipt(receipt).text


async def test_a_process_that_ignores_sigterm_is_killed_after_the_delay(mission, coordinator):
    process = coordinator.start_process()
    process.ignored_signals = {SIGTERM}
    started_at = trio.current_time()

    assert (await mission.stop()).control.complete
    assert process.received_signals == [SIGTERM, SIGKILL]
    assert KILL_DELAY_S <= trio.current_time() - started_at < KILL_DELAY_S + 2


async def test_a_process_that_cannot_be_killed_is_named_in_an_incomplete_receipt(mission, coordinator):
    process = coordinator.start_process()
    process.ignored_signals = {SIGTERM, SIGKILL}

    [receipt] = (await mission.stop()).control.receipts

    found = receipt.descendants
    assert (found.complete, found.processes, found.unconfirmed_pids) == (False, 0, [process.pid])
    assert f"pid {process.pid}" in display_text.describe_receipt(receipt).text


async def test_the_receipt_says_when_processes_cannot_be_inspected(runtime, mission, coordinator):
    runtime.processes_visible = False
    assert (await mission.pause()).control.complete

    control = (await mission.stop()).control

    assert (control.complete, control.only_processes_unverified) == (False, True)
    assert "Detached jobs may still run" in display_text.describe_control(control).text
    coordinator.receive("A late result.", "shell-result")
    await trio.sleep(60)
    call_count = len(runtime.calls)
    await trio.sleep(600)
    assert (runtime.busy, len(runtime.calls)) == ([], call_count)


async def test_a_preexisting_session_keeps_the_processes_that_it_started_before_joining(
    runtime, mission_workspace
):
    session = runtime.add_session(mission_workspace.directory)
    earlier = session.start_process()
    await trio.sleep(1)
    mission = await mission_workspace.create_mission("Port the parser", coordinator_session_id=session.id)
    await mission.play()
    later = session.start_process()

    assert (await mission.stop()).control.complete
    assert (earlier.running, later.running) == (True, False)


async def test_processes_of_idle_descendants_are_found_without_the_event_stream(
    kernel, runtime, mission, coordinator
):
    runtime.faults.fail("events")
    await kernel.restart()
    child = coordinator.launch()
    process = child.start_process()
    child.finish()

    assert (await mission.stop()).control.complete
    assert not process.running
