"""Editing and deleting schedules, and missed runs."""

import trio
from msgspec.structs import replace

from missiond import Clock
from missiond_protocol.api.schedules import ListSchedules
from tests.schedules.support import DAY, HOUR, work_forever
from tests.support.missions import expect_error


async def test_an_edit_applies_to_later_runs_and_a_new_clock_misses_nothing(
    schedule, mission_workspace, runtime
):
    runtime.set_script(work_forever)
    original = await schedule.control("play")
    await trio.sleep(10 * HOUR)
    first_run = await schedule.get_run_mission()
    spec = replace(original.spec, instructions="Check the docs.", clock=Clock(time="09:30", zone="UTC"))
    edited = await mission_workspace.edit_schedule(schedule.id, spec, request_id="edit")
    assert await mission_workspace.edit_schedule(schedule.id, spec, request_id="edit") == edited
    with expect_error("request-conflict"):
        await mission_workspace.edit_schedule(schedule.id, original.spec, request_id="edit")
    assert (await first_run.stop()).objective == "Check the build."
    await trio.sleep(HOUR)
    assert (await schedule.read()).pending is None
    await trio.sleep(DAY)
    assert (await (await schedule.get_run_mission()).snapshot()).objective == "Check the docs."


async def test_a_paused_schedule_shows_its_missed_run_and_play_can_skip_it(schedule):
    assert (await schedule.read()).missed_due_at is None
    await trio.sleep(10 * HOUR)
    missed_due_at = (await schedule.read()).missed_due_at
    played = await schedule.control("play", skip_missed=True)
    assert (played.pending, played.history, played.next_due_at) == (None, [], missed_due_at + DAY * 1_000)


async def test_deleting_stops_the_open_run_and_keeps_it_readable(
    schedule, mission_workspace, mission_kernel, runtime
):
    runtime.set_script(work_forever)
    await schedule.control("run-now")
    assert (await schedule.control("pause")).pending.state == "paused"
    await schedule.control("resume")
    await schedule.delete()
    await mission_kernel.restart()
    (removed,) = (
        await mission_kernel.perform(ListSchedules(workspace_id=mission_workspace.id, removed=True))
    ).schedules
    run = await mission_workspace.mission(removed.latest_result.mission_id)
    assert ((await run.snapshot()).status, runtime.busy, await mission_workspace.schedules()) == (
        "stopped",
        [],
        [],
    )
