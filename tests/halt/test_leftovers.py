"""What an ended mission has left running."""

import pytest
import trio

from missiond_protocol.api.leftovers import StopLeftovers


@pytest.fixture
async def jobs(kernel, mission, coordinator):
    """The shell and the process that outlive the final report."""
    jobs = coordinator.start_shell("npm run dev"), coordinator.launch().start_process("make watch")
    await kernel.call_tool(
        coordinator.id, "report", {"final": True, "outcome": "completed", "summary": "Done."}
    )
    await trio.sleep(5)
    coordinator.finish()
    await trio.sleep(600)
    return jobs


async def list_commands(mission):
    return [leftover.command for leftover in (await mission.activity()).leftovers]


async def stop_leftovers(kernel, workspace):
    reply = await kernel.perform(StopLeftovers(workspace_id=workspace.id))
    return [(each.mission_id, each.shells, each.processes, each.complete) for each in reply.stopped]


async def test_leftovers_are_listed_and_stopped_after_a_restart(kernel, mission_workspace, mission, jobs):
    await kernel.restart()
    assert await list_commands(mission) == ["npm run dev", "make watch"]

    assert await stop_leftovers(kernel, mission_workspace) == [(mission.id, 1, 1, True)]

    assert [job.running for job in jobs] == [False, False]
    assert (await mission.snapshot()).status == "completed"
    assert (await list_commands(mission), await stop_leftovers(kernel, mission_workspace)) == ([], [])


@pytest.mark.parametrize("successor", ["person", "mission"])
async def test_the_work_of_a_successor_in_the_same_session_is_excluded(
    kernel, mission_workspace, mission, coordinator, jobs, successor
):
    if successor == "person":
        coordinator.say("Start the database.")
    else:
        await (await mission_workspace.create_mission("Next", coordinator_session_id=coordinator.id)).play()
    later_jobs = coordinator.start_shell("postgres"), coordinator.start_process("redis-server")
    await trio.sleep(1)
    assert await list_commands(mission) == ["npm run dev", "make watch"]

    assert await stop_leftovers(kernel, mission_workspace) == [(mission.id, 1, 1, True)]

    assert [job.running for job in (*jobs, *later_jobs)] == [False, False, True, True]
    assert coordinator.active


async def test_a_last_turn_that_is_still_running_is_stopped(kernel, mission_workspace, mission, coordinator):
    await kernel.call_tool(
        coordinator.id, "report", {"final": True, "outcome": "completed", "summary": "Done."}
    )
    await trio.sleep(5)

    assert await stop_leftovers(kernel, mission_workspace) == [(mission.id, 0, 0, True)]
    assert not coordinator.active
