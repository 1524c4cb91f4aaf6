"""An overloaded runtime acknowledges an interrupt long before the turn ends, and its stream lags."""

import pytest
import trio

from tests.halt.support import wait_until_idle


@pytest.mark.parametrize("action", ["pause", "stop"])
async def test_the_receipt_waits_for_the_result_of_a_turn_that_was_slow_to_end(
    runtime, mission, coordinator, nursery, monkeypatch, action
):
    child = coordinator.launch()
    await wait_until_idle()
    child.ignores_interrupts = True
    runtime.faults.event_delay_s = 0.5
    receive, result_sent = coordinator.receive, trio.Event()

    async def end_slowly():
        held_back = []
        monkeypatch.setattr(coordinator, "receive", lambda *given, **named: held_back.append((given, named)))
        await trio.sleep(0.9)
        child.ignores_interrupts = False
        child.interrupt()
        await trio.sleep(0.4)
        ((given, named),) = held_back
        receive(*given, **named)
        result_sent.set()

    nursery.start_soon(end_slowly)
    control = (await getattr(mission, action)()).control

    assert (control.complete, result_sent.is_set(), runtime.busy) == (True, True, [])


async def test_a_slow_interrupt_keeps_its_place_while_the_runtime_answers_others(
    runtime, mission, coordinator
):
    for seconds in (1.5, 3, 4.5):
        runtime.faults.land_late("interrupt", seconds=seconds, session=coordinator.launch().id)
    await wait_until_idle()

    assert (await mission.pause()).control.complete
    assert (trio.current_time(), coordinator.turns) == (4.5, 1)
