from datetime import UTC, datetime

import pytest
import trio

from missiond.rules import schedules
from missiond.rules.schedules import OpenDueRun
from missiond_protocol.api.preferences import SetPreference
from missiond_protocol.errors import Conflict, InvalidInput, NotFound, Unavailable
from missiond_protocol.selection import Execution, Profiles
from tests.schedules.support import (
    DAY,
    HOUR,
    MINUTE,
    Schedule,
    create_schedule,
    list_schedules,
    to_epoch_ms,
    work_forever,
)


async def test_a_new_schedule_is_paused_and_starts_nothing(mission_workspace, runtime):
    schedule = await create_schedule(mission_workspace, "Check the build\nand say what broke.")
    await trio.sleep(3 * DAY)
    seen = await schedule.read()
    assert (seen.state, seen.revision, seen.next_due_at, seen.title) == ("paused", 0, None, "Check the build")
    assert seen.actions == ["play", "pause", "stop", "run-now"]
    assert not runtime.sessions


async def test_a_running_schedule_runs_each_day_with_a_new_coordinator(schedule, runtime, mission_workspace):
    assert (await schedule.control("play")).next_due_at == to_epoch_ms("2030-01-01T09:00Z")
    await trio.sleep(2 * DAY)
    history = (await schedule.read()).history
    assert [(run.due_at, run.trigger, run.outcome) for run in history] == [
        (to_epoch_ms("2030-01-02T09:00Z"), "due", "completed"),
        (to_epoch_ms("2030-01-01T09:00Z"), "due", "completed"),
    ]
    for run in history:
        assert [(item.text, item.created_at) for item in runtime[run.coordinator_session_id].received] == [
            ("Check the build.", run.due_at)
        ]
        assert (await (await mission_workspace.mission(run.mission_id)).snapshot()).summary == "All is well."
    assert (await mission_workspace.snapshot()).missions == []


async def test_between_runs_the_runtime_is_asked_nothing(schedule, runtime, mission_kernel):
    await schedule.control("play")
    await trio.sleep(10 * HOUR)
    calls, revision = len(runtime.calls), (await schedule.read()).revision
    await trio.sleep(22 * HOUR)
    assert (len(runtime.calls), (await schedule.read()).revision) == (calls, revision)
    assert mission_kernel.kernel.stats().open_missions == 0


async def test_missed_days_make_one_run(schedule):
    await trio.sleep(5 * DAY)
    await schedule.control("play")
    await trio.sleep(HOUR)
    assert [run.due_at for run in (await schedule.read()).history] == [to_epoch_ms("2030-01-05T09:00Z")]


async def test_a_suspended_machine_catches_up_within_the_hour(schedule, mission_clock):
    await schedule.control("play")
    mission_clock.set(datetime(2030, 1, 9, 12, tzinfo=UTC))
    await trio.sleep(HOUR + MINUTE)
    assert [run.due_at for run in (await schedule.read()).history] == [to_epoch_ms("2030-01-09T09:00Z")]


async def test_setting_the_clock_back_repeats_nothing(schedule, mission_clock):
    await schedule.control("play")
    await trio.sleep(2 * DAY)
    mission_clock.set(datetime(2029, 12, 31, tzinfo=UTC))
    assert (await schedule.read()).next_due_at == to_epoch_ms("2030-01-03T09:00Z")
    await trio.sleep(3 * DAY)
    assert len((await schedule.read()).history) == 2


async def test_a_pending_run_holds_back_the_next(schedule, runtime):
    runtime.set_script(None)
    await schedule.control("play")
    await trio.sleep(3 * DAY)
    (coordinator,) = runtime.sessions.values()
    with pytest.raises(Conflict, match="takes no run-now"):
        await schedule.control("run-now")
    coordinator.finish()
    seen = await schedule.wait_until(lambda seen: seen.history and seen.pending)
    assert (seen.latest_result.due_at, seen.pending.due_at) == (
        to_epoch_ms("2030-01-01T09:00Z"),
        to_epoch_ms("2030-01-03T09:00Z"),
    )


async def test_run_now_changes_neither_the_state_nor_what_is_due(schedule):
    await trio.sleep(10 * HOUR)
    assert (await schedule.run()).trigger == "manual"
    assert (await schedule.read()).state == "paused"
    await schedule.control("play")
    assert (await schedule.wait_for_result()).due_at == to_epoch_ms("2030-01-01T09:00Z")


async def test_history_keeps_the_newest_thirty(schedule):
    results = [await schedule.run() for _ in range(32)]
    assert (await schedule.read()).history == results[:1:-1]


async def test_pause_halts_the_family_and_resume_sends_no_second_start(schedule, runtime):
    runtime.set_script(work_forever)
    coordinator = runtime[(await schedule.control("run-now")).pending.coordinator_session_id]
    coordinator.grow([2, 2])
    paused = await schedule.control("pause")
    assert not runtime.busy
    assert paused.actions == ["resume", "pause", "stop", "check"]
    await trio.sleep(2 * DAY)
    assert (await schedule.control("check")).pending.id == paused.pending.id
    assert not runtime.busy
    assert (await schedule.control("resume")).state == "running"
    assert coordinator.active
    told = [item.text for item in (*coordinator.received, *coordinator.inbox)]
    assert told.count("Check the build.") == 1
    assert any("running again after a pause" in text for text in told)


async def test_stop_is_final_and_then_it_can_be_deleted(schedule, runtime, mission_workspace):
    runtime.set_script(work_forever)
    await schedule.control("play")
    await trio.sleep(10 * HOUR)
    stopped = await schedule.control("stop")
    assert (stopped.state, stopped.actions, stopped.latest_result.outcome) == ("stopped", [], "stopped")
    assert not runtime.busy
    await trio.sleep(3 * DAY)
    assert len(runtime.sessions) == 1
    await schedule.delete()
    await schedule.delete()
    assert await list_schedules(mission_workspace) == []


@pytest.mark.parametrize("action", ["resume", "check"])
async def test_a_control_that_does_not_apply_changes_nothing(schedule, action):
    with pytest.raises(Conflict, match="It takes: play, pause, stop, run-now"):
        await schedule.control(action)
    assert (await schedule.read()).revision == 0


async def test_a_repeated_control_has_no_second_effect(schedule, mission_kernel):
    await schedule.control("run-now", "once")
    await schedule.wait_for_result()
    await mission_kernel.restart()
    seen = await schedule.control("run-now", "once", expected_revision=0)
    assert (len(seen.history), seen.pending) == (1, None)
    with pytest.raises(Conflict, match="used for something else"):
        await schedule.control("stop", "once")


async def test_of_two_controls_at_one_revision_one_wins(schedule):
    error_codes = []

    async def attempt(action):
        try:
            await schedule.control(action, expected_revision=0)
        except Conflict as refusal:
            error_codes.append(refusal.code)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(attempt, "play")
        nursery.start_soon(attempt, "stop")
    assert (error_codes, (await schedule.read()).revision) == (["revision-conflict"], 1)


async def test_a_repeated_creation_makes_one_schedule_and_revives_none(mission_workspace, mission_kernel):
    mission_kernel.store.loses_acknowledgements = True
    with pytest.raises(Unavailable) as doubt:
        await create_schedule(mission_workspace, request_id="one")
    assert doubt.value.code == "creation-uncertain"
    mission_kernel.store.loses_acknowledgements = False
    schedule = await create_schedule(mission_workspace, request_id="one")
    assert len(await list_schedules(mission_workspace)) == 1
    with pytest.raises(Conflict, match="used for something else"):
        await create_schedule(mission_workspace, "Another thing.", request_id="one")
    await schedule.control("stop")
    await schedule.delete()
    await mission_kernel.restart()
    with pytest.raises(NotFound, match="was deleted"):
        await create_schedule(mission_workspace, request_id="one")


async def test_the_capacity_holds_under_a_race(mission_workspace):
    error_codes = []

    async def attempt():
        try:
            await create_schedule(mission_workspace)
        except Conflict as refusal:
            error_codes.append(refusal.code)

    async with trio.open_nursery() as nursery:
        for _ in range(schedules.MAX_SCHEDULES + 2):
            nursery.start_soon(attempt)
    assert error_codes == ["recurrence-capacity"] * 2
    assert len(await list_schedules(mission_workspace)) == 64


async def test_an_unknown_agent_is_refused_at_creation(mission_workspace):
    with pytest.raises(InvalidInput, match="agent nobody"):
        await create_schedule(mission_workspace, profiles=Profiles(coordinator=Execution(agent="nobody")))
    assert await list_schedules(mission_workspace) == []


async def test_defaults_are_frozen_at_creation(mission_workspace, mission_kernel, runtime):
    await mission_kernel.perform(SetPreference(path=["defaults", "coordinator"], value={"agent": "worker"}))
    schedule = await create_schedule(mission_workspace)
    before, after = {"coordinator": {"agent": "worker"}}, {"tasks": {"agent": "general"}}
    await mission_kernel.perform(SetPreference(path=["defaults"], expected=before, value=after))
    passage = await mission_workspace.mission((await schedule.run()).mission_id)
    assert (await passage.snapshot()).profiles == Profiles(coordinator=Execution(agent="worker"))


async def test_a_project_cannot_reach_the_schedule_of_another(schedule, mission_kernel, tmp_path):
    other = await mission_kernel.open_workspace(tmp_path)
    with pytest.raises(NotFound):
        await Schedule(other, schedule.id).control("stop")
    assert (await schedule.read()).state == "paused"


async def test_a_project_with_a_running_schedule_is_not_closed(schedule, mission_workspace):
    await schedule.control("play")
    with pytest.raises(Conflict, match="active missions or schedules"):
        await mission_workspace.close()
    await schedule.control("pause")
    await mission_workspace.close()


async def test_a_timer_that_keeps_crashing_is_interrupted_until_resume(schedule, monkeypatch, announcements):
    with monkeypatch.context() as patch:
        patch.setattr(OpenDueRun, "decide", lambda *_: 1 / 0)
        await schedule.control("play")
        await schedule.wait_until(lambda seen: seen.state == "interrupted")
    await trio.sleep(DAY)
    seen = await schedule.read()
    assert (seen.state, seen.next_due_at, seen.history) == ("interrupted", None, [])
    assert [each.kind for each in announcements] == ["failing"]
    await schedule.control("resume")
    assert (await schedule.wait_for_result()).outcome == "completed"
