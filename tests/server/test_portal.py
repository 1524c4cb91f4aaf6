import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import missiond
from missiond.api import portal
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.workspaces import ListWorkspaces

FINAL = {"outcome": "completed", "summary": "All done.", "final": True}


@pytest.fixture(autouse=True)
def no_loop_is_left_running():
    yield
    assert [thread.name for thread in threading.enumerate() if "portal" in thread.name] == []


@pytest.mark.parametrize(
    ("original", "blocking"),
    [
        (missiond.Mission, portal.BlockingMission),
        (missiond.Workspace, portal.BlockingWorkspace),
        (missiond.Kernel, portal.BlockingKernel),
        (missiond.Kernel, portal.AsyncioKernel),
    ],
)
def test_no_method_is_missing_behind_the_portal(original, blocking):
    public = {name for name in dir(original) if not name.startswith("_")}
    assert public - set(dir(blocking)) <= {"tool_specs", "perform_here"}  # for runtimes and for peers


def test_a_mission_from_synchronous_code(tmp_path, project):
    with missiond.open_blocking_kernel(tmp_path, runtime=SimulatedRuntime()) as kernel:
        workspace = kernel.open_workspace(project)
        mission = workspace.create_mission("Port the parser", title="Parser")
        with mission.signals() as signals:
            mission.play()
            assert next(signals).mission_id == mission.id
        with pytest.raises(TimeoutError):
            mission.wait(timeout_s=0.01)
        with pytest.raises(missiond.Conflict, match="running"):
            mission.play()
        assert kernel.stats().running_missions == 1

        maps = mission.changes()
        assert next(maps).status == "active"
        kernel.call_tool(mission.coordinator, "report", FINAL)
        assert list(maps)[-1].summary == "All done."
        assert kernel.workspaces()[0].mission(mission.id).wait().title == "Parser"
    with pytest.raises(missiond.Unavailable):
        mission.snapshot()


def test_many_threads_share_a_kernel_and_leaving_ends_their_waits(tmp_path, project):
    waiting = threading.Event()
    with ThreadPoolExecutor(8) as pool:
        with missiond.open_blocking_kernel(tmp_path, runtime=SimulatedRuntime()) as kernel:
            missions = list(pool.map(kernel.open_workspace(project).create_mission, "abcdefgh"))
            assert len({mission.id for mission in missions}) == 8
            endless_wait = pool.submit(missions[0].wait, lambda _: waiting.set())
            waiting.wait()
        with pytest.raises(missiond.Unavailable):
            endless_wait.result()


def test_errors_cross_the_portal_as_themselves(tmp_path):
    with pytest.raises(KeyError), missiond.open_blocking_kernel(tmp_path, runtime=SimulatedRuntime()):
        raise KeyError
    with (
        pytest.raises(missiond.Unavailable, match="No daemon"),
        missiond.open_blocking_client(data_dir=tmp_path),
    ):
        pass


def test_a_mission_from_asyncio(tmp_path, project):
    async def main():
        async with missiond.open_asyncio_kernel(tmp_path, runtime=SimulatedRuntime()) as kernel:
            mission = await (await kernel.open_workspace(project)).create_mission("Port the parser")
            async with mission.signals() as signals:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(mission.wait(), 0.01)
                await mission.play()
                assert (await anext(signals)).mission_id == mission.id
            assert (await kernel.stats()).running_missions == 1
            ended, _ = await asyncio.gather(
                mission.wait(), kernel.call_tool(mission.coordinator, "report", FINAL)
            )
            with pytest.raises(missiond.Conflict):
                await mission.play()
            return ended

    assert asyncio.run(main()).summary == "All done."


@pytest.mark.parametrize("moment", ["opening", "open"])
def test_cancelling_an_asyncio_task_closes_its_kernel(tmp_path, moment):
    async def host(reached):
        reached["opening"].set()
        async with missiond.open_asyncio_kernel(tmp_path, runtime=SimulatedRuntime()):
            reached["open"].set()
            await asyncio.Future()

    async def main():
        reached = {"opening": asyncio.Event(), "open": asyncio.Event()}
        task = asyncio.create_task(host(reached))
        await reached[moment].wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        async with missiond.open_asyncio_kernel(tmp_path, runtime=SimulatedRuntime()) as again:
            return await again.perform(ListWorkspaces())

    assert asyncio.run(main()).workspaces == []


async def test_the_client_from_synchronous_code_and_from_asyncio(daemon, project):
    def create():
        with missiond.open_blocking_client(daemon.url, daemon.token) as client:
            mission = client.open_workspace(project).create_mission("Port the parser")
            assert mission.play().run_state == "running"
            return mission.id

    async def stop(mission_id):
        async with missiond.open_asyncio_client(daemon.url, daemon.token) as client:
            mission = await (await client.open_workspace(project)).mission(mission_id)
            return (await asyncio.gather(mission.wait(), mission.stop()))[0]

    mission_id = await trio.to_thread.run_sync(create)
    assert (await trio.to_thread.run_sync(asyncio.run, stop(mission_id))).status == "stopped"
