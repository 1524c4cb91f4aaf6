from itertools import count, pairwise

import pytest
import trio

from missiond.testing import DEFAULT_CATALOG
from missiond_protocol.errors import Unavailable
from missiond_protocol.selection import Catalog, Execution, Profiles
from tests.schedules.support import DAY, HOUR, MINUTE, complete, create_schedule, work_forever


async def test_a_failing_start_backs_off_and_is_announced_and_then_clears(schedule, runtime, announcements):
    fault = runtime.faults.fail("read_catalog")
    asked_before = len(runtime.calls_to("read_catalog"))
    await schedule.control("play")
    await trio.sleep(14 * HOUR)
    times = [call.at for call in runtime.calls_to("read_catalog")[asked_before:]]
    waits = [round(later - earlier) for earlier, later in pairwise(times)]
    assert waits == [30, 60, 120, 240, 480, 960, 1_920, 3_600, 3_600, 3_600]
    seen = await schedule.read()
    assert seen.last_error.code == "creation-unavailable"
    assert (seen.pending.state, seen.pending.reason) == ("uncertain", "admission-failing")
    assert [each.kind for each in announcements] == ["failing"]
    fault.heal()
    done = await schedule.wait_until(lambda seen: seen.history and not seen.last_error)
    assert (done.latest_result.id, done.latest_result.outcome) == (seen.pending.id, "completed")


async def test_a_start_whose_reply_was_lost_is_not_sent_again(schedule, runtime):
    runtime.set_script(work_forever)
    runtime.faults.lose_reply("send", times=1)
    await schedule.control("run-now")
    await trio.sleep(MINUTE)
    assert (await schedule.read()).pending.state == "running"
    assert len(runtime.calls_to("send")) == 1


async def test_a_start_that_never_arrived_is_sent_only_once_that_is_proven(schedule, runtime):
    runtime.faults.fail("send", times=1)
    doubt = runtime.faults.fail("was_delivered")
    await schedule.control("run-now")
    await trio.sleep(DAY)
    assert ((await schedule.read()).pending.state, len(runtime.calls_to("send"))) == ("uncertain", 1)
    doubt.heal()
    result = await schedule.wait_for_result()
    assert (result.outcome, runtime[result.coordinator_session_id].turns) == ("completed", 1)


async def test_a_run_that_can_never_start_fails_and_says_why(mission_workspace, runtime, announcements):
    schedule = await create_schedule(
        mission_workspace, profiles=Profiles(coordinator=Execution(agent="worker"))
    )
    runtime.set_catalog(Catalog(agents=[], models=DEFAULT_CATALOG.models))
    await schedule.control("play")
    await trio.sleep(DAY)
    (result,) = (await schedule.read()).history
    assert (result.outcome, result.reason) == ("failed", "not-started")
    assert "agent worker" in result.detail
    assert "could not start. The agent worker" in announcements[0].text


@pytest.mark.parametrize("slow", ["read_catalog", "create_session", "send"])
@pytest.mark.parametrize("action", ["pause", "stop"])
async def test_a_halt_during_the_start_keeps_it_from_starting(schedule, runtime, slow, action):
    fault = runtime.faults.hang(slow)
    await schedule.control("run-now")
    await schedule.control(action)
    fault.heal()
    await trio.sleep(DAY / 4)
    assert runtime.model_requests == 0
    if action == "stop":
        assert (await schedule.wait_for_result()).reason == "not-started"
    else:
        await schedule.control("resume")
        result = await schedule.wait_for_result()
        assert [item.text for item in runtime[result.coordinator_session_id].received] == ["Check the build."]


async def test_stop_reaches_the_agents_with_the_journal_unwritable(schedule, runtime, mission_kernel):
    runtime.set_script(work_forever)
    await schedule.control("run-now")
    mission_kernel.store.refuses_writes = True
    with pytest.raises(Unavailable, match="could not record the schedule's stop"):
        await schedule.control("stop", "stop")
    assert not runtime.busy
    await trio.sleep(HOUR)
    mission_kernel.store.refuses_writes = False
    assert (await schedule.control("stop", "stop")).state == "stopped"
    assert (await schedule.wait_for_result()).outcome == "stopped"


@pytest.mark.parametrize("fault", ["refuses_writes", "loses_acknowledgements"])
async def test_a_failing_journal_delays_a_run_and_does_not_double_it(
    schedule, runtime, mission_kernel, fault
):
    await schedule.control("play")
    setattr(mission_kernel.store, fault, True)
    await trio.sleep(10 * HOUR)
    assert (await schedule.read()).last_error is not None
    setattr(mission_kernel.store, fault, False)
    await trio.sleep(2 * HOUR)
    seen = await schedule.read()
    assert (len(seen.history), seen.last_error, len(runtime.sessions)) == (1, None, 1)


async def test_a_deleted_project_directory_fails_the_run_and_not_the_schedule(schedule, tmp_path):
    (tmp_path / "project").rmdir()
    assert "Cannot open the directory" in (await schedule.run()).detail
    (tmp_path / "project").mkdir()
    assert (await schedule.run()).outcome == "completed"


async def report_after_a_while(turn):
    await trio.sleep(20)
    await complete(turn)


async def say_nothing(turn):
    await trio.sleep(20)


@pytest.mark.parametrize(
    ("script", "outcome"), [(report_after_a_while, "completed"), (say_nothing, "ended-without-report")]
)
async def test_a_crash_after_any_write_leaves_exactly_one_run(
    mission_workspace, mission_kernel, runtime, script, outcome
):
    runtime.set_script(script)
    for fatal_write in count(1):
        schedule = await create_schedule(mission_workspace)
        await schedule.control("play")
        due_in_s = ((await schedule.read()).next_due_at - runtime.clock()) / 1_000
        crashed, writes, sessions_before = trio.Event(), count(1), len(runtime.sessions)

        def crash_in_time(commits, crashed=crashed, writes=writes, fatal_write=fatal_write):
            if next(writes) == fatal_write:
                mission_kernel.crash()
                crashed.set()

        mission_kernel.store.on_commit = crash_in_time
        with trio.move_on_after(due_in_s + HOUR):
            await crashed.wait()
        mission_kernel.store.on_commit = None
        await mission_kernel.restart()
        await trio.sleep(HOUR)
        (result,) = (await schedule.control("stop")).history
        assert (result.outcome, len(runtime.sessions) - sessions_before) == (outcome, 1), fatal_write
        assert len(runtime.calls_to("send", result.coordinator_session_id)) <= 2, (
            "the start, and one recovery"
        )
        assert [item.text for item in runtime[result.coordinator_session_id].received].count(
            "Check the build."
        ) == 1
        assert mission_kernel.kernel.stats().open_missions == 0
        if not crashed.is_set():
            break
    assert fatal_write > 8
