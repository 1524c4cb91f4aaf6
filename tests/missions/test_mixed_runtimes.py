"""One mission on two simulated runtimes."""

from contextlib import asynccontextmanager

import pytest
import trio

import missiond
from missiond import Execution, Profiles
from missiond.testing import SimulatedRuntime
from missiond_protocol.ids import compute_fingerprint
from tests.support.missions import INDEPENDENT, Coordinator, expect_error

ON_SECOND = Execution(runtime="second")


@pytest.fixture
async def runtimes(autojump_clock):
    return SimulatedRuntime(), SimulatedRuntime()


@pytest.fixture
def open_workspace(tmp_path, runtimes):
    (tmp_path / "project").mkdir()

    @asynccontextmanager
    async def open_kernel_and_workspace():
        first, second = runtimes
        async with missiond.open_kernel(tmp_path, runtime=first, runtimes={"second": second}) as kernel:
            yield await kernel.open_workspace(tmp_path / "project")

    return open_kernel_and_workspace


async def start_mission(workspace, profiles):
    mission = await workspace.create_mission("Port the parser", profiles=profiles)
    await mission.play()
    return Coordinator(workspace.backend, mission)


def test_an_execution_without_a_runtime_keeps_its_fingerprint():
    assert compute_fingerprint(Execution(agent="build")) == compute_fingerprint({"agent": "build"})


async def test_a_role_on_another_runtime_becomes_a_root_that_stop_reaches_after_a_restart(
    open_workspace, runtimes
):
    first, second = runtimes
    async with open_workspace() as workspace:
        coordinator = await start_mission(workspace, Profiles(roles={"specialist": ON_SECOND}))
        specialist_id = (await coordinator.delegate("lexer"))["tasks"][0]["actorSessionId"]
        assert (specialist_id in first, second[specialist_id].active) == (False, True)

    async with open_workspace() as workspace:
        stopped = await (await workspace.mission(coordinator.mission.id)).stop()

    assert [actor.runtime for actor in stopped.actors] == [None, "second"]
    assert (stopped.control.complete, first.busy, second.busy) == (True, [], [])


async def test_a_report_crosses_runtimes(open_workspace, runtimes):
    first, second = runtimes
    async with open_workspace() as workspace:
        profiles = Profiles(coordinator=ON_SECOND, roles={"specialist": Execution(runtime="opencode")})
        coordinator = await start_mission(workspace, profiles)
        specialist_id = await coordinator.dispatch("lexer")
        second[coordinator.id].end_turn("Waiting.")

        await first[specialist_id].call("report", {"outcome": "completed", "summary": "Ported."})
        await trio.sleep(1)

        assert "Ported." in second[coordinator.id].received[-1].text


async def test_a_task_inherits_the_runtime_of_its_coordinator(open_workspace, runtimes):
    async with open_workspace() as workspace:
        coordinator = await start_mission(workspace, Profiles(coordinator=ON_SECOND))
        assert await coordinator.dispatch("lexer") in runtimes[1]


async def test_a_model_cannot_choose_a_runtime_that_no_profile_names(open_workspace):
    async with open_workspace() as workspace:
        coordinator = await start_mission(workspace, None)
        async with coordinator.expect_rejection("invalid-execution"):
            await coordinator.delegate("lexer", execution={"runtime": "second"}, executionMode=INDEPENDENT)
        with expect_error("invalid-execution"):
            profiles = {"roles": {"specialist": {"runtime": "second"}}}
            await coordinator.call("prepare", requestID="one", objective="More", profiles=profiles)


async def test_an_unknown_runtime_is_rejected_at_creation(open_workspace):
    async with open_workspace() as workspace:
        with expect_error("unknown-runtime"):
            await start_mission(workspace, Profiles(roles={"specialist": Execution(runtime="third")}))
        assert (await workspace.snapshot()).missions == []
