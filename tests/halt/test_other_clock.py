"""A runtime on another machine dates messages, sessions and shells by a clock that can be far off."""

import time

import pytest
import trio

from missiond.runtime.index.clock_offset import compare_clocks
from missiond.runtime.index.session_index import SessionIndex
from missiond.runtime.opencode import OpenCode
from missiond.testing.runtime_conformance.context import ConformanceContext
from tests.halt.support import dispatch


@pytest.fixture(params=[-300.4, 0, 300.7])
async def mission_runtime(request, mission_runtime):
    mission_runtime.is_local = False
    mission_runtime.set_clock_ahead(request.param)
    return mission_runtime


async def test_only_a_message_from_after_the_halt_releases(runtime, kernel, mission, coordinator):
    await trio.sleep(5)
    before, after = coordinator.grow([2])
    before.say("Before.")
    await trio.sleep(0.5)
    await mission.pause()
    await trio.sleep(0.5)
    kernel.crash()
    after.say("After.")
    before.receive("Late.", "shell-result")
    await kernel.restart()
    await trio.sleep(5)
    assert runtime.busy == [after]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_preexisting_session_keeps_its_past_and_no_more(runtime, kernel, mission, restart):
    root = runtime.add_session(mission.workspace.directory)
    root.say()
    old, old_shell = root.launch(), root.start_shell()
    await trio.sleep(1)
    await dispatch(mission, "docs", targetSessionID=root.id)
    await trio.sleep(1)
    new, new_shell = root.launch(), root.start_shell()
    new.spend(cost=1)
    await trio.sleep(1)
    if restart:
        await kernel.restart()

    stopped = await mission.stop()

    assert (runtime.busy, old_shell.running, new_shell.running) == ([old], True, False)
    assert stopped.usage.cost == 1


async def test_the_lead_of_the_real_opencode_is_measured(opencode_server, monkeypatch):
    monkeypatch.setattr(OpenCode, "is_local", False)
    real = OpenCode(opencode_server.url, opencode_server.password)
    index = SessionIndex(lambda: time.time_ns() // 1_000_000 - 300_000)
    async with real.attach(ConformanceContext):
        await compare_clocks(real, index)
    assert index.clock_offset == pytest.approx(300_000, abs=2_000)
