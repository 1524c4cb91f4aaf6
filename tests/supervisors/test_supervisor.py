"""The supervisor's restart, retry and shutdown policies, on the virtual clock."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond.common.concurrency import Signal, open_background_nursery
from missiond.common.errors import CrashError, make_crash_error
from missiond.common.settings import RestartPolicy
from missiond.common.supervision import Backoff, ChildSpec
from missiond.supervisors.supervisor import NurserySupervisor
from missiond_protocol.errors import Conflict, Unavailable

JOB = ChildSpec("job")
RETRIED = ChildSpec("retried job", backoff=Backoff((Unavailable,), initial_delay_s=1, max_delay_s=4))


@pytest.fixture
async def supervisor(nursery):
    return NurserySupervisor(nursery, RestartPolicy)


class ScriptedJob:
    """Raises each of `errors` in turn, then returns "done"."""

    def __init__(self, *errors, duration_s=0):
        self.errors, self.duration_s, self.start_times = list(errors), duration_s, []

    async def __call__(self):
        self.start_times.append(trio.current_time())
        await trio.sleep(self.duration_s)
        if self.errors:
            raise self.errors.pop(0)
        return "done"


async def test_callers_with_one_key_share_one_child(autojump_clock, supervisor):
    job = ScriptedJob(duration_s=1)
    futures = [supervisor.start(JOB, job, key) for key in ("a", "a", "b")]
    assert [await future.result() for future in futures] == ["done"] * 3
    assert job.start_times == [0, 0]
    assert supervisor.find(JOB, "a") is None


async def test_reruns_during_one_run_coalesce(autojump_clock, supervisor):
    job = ScriptedJob(duration_s=1)
    supervisor.start(JOB, job)
    await wait_all_tasks_blocked()
    for _ in range(3):
        supervisor.start(JOB, job, rerun=True)
    await trio.sleep(10)
    assert job.start_times == [0, 1]


async def test_an_expected_error_goes_to_the_waiter_or_else_to_the_log(autojump_clock, supervisor, caplog):
    with pytest.raises(Conflict):
        await supervisor.start(JOB, ScriptedJob(Conflict("code", "awaited"))).result()
    supervisor.start(JOB, ScriptedJob(Conflict("code", "not awaited")), "a")
    await trio.sleep(1)
    assert caplog.messages == ["The job a failed: not awaited"]
    assert supervisor.restart_count == 0


async def test_backoff_retries_only_the_listed_errors(autojump_clock, supervisor):
    job = ScriptedJob(*[Unavailable(None, "later")] * 4, Conflict("code", "final"))
    with pytest.raises(Conflict):
        await supervisor.start(RETRIED, job).result()
    assert job.start_times == [0, 1, 3, 7, 11]


@pytest.mark.parametrize("uses_wakeup", [True, False])
async def test_a_wakeup_or_a_rerun_ends_the_backoff_delay(autojump_clock, supervisor, uses_wakeup):
    job, wakeup = ScriptedJob(Unavailable(None, "later")), Signal()
    future = supervisor.start(RETRIED, job, wakeup=wakeup if uses_wakeup else None)
    await trio.sleep(0.5)
    wakeup.notify() if uses_wakeup else supervisor.start(RETRIED, job, rerun=True)
    await future.result()
    assert job.start_times == [0, 0.5]


@pytest.mark.parametrize(("restart", "run_count"), [("temporary", 1), ("transient", 2), ("permanent", 6)])
async def test_restart_policies(autojump_clock, supervisor, restart, run_count):
    job = ScriptedJob(ZeroDivisionError())
    with pytest.raises(CrashError):
        await supervisor.start(ChildSpec("job", restart=restart), job).result()
    await trio.sleep(1)
    assert len(job.start_times) == run_count


async def test_a_child_over_the_restart_limit_is_reported_and_suspended(autojump_clock, supervisor):
    failures, job = [], ScriptedJob(*[ZeroDivisionError()] * 6)
    supervisor.on_failing = lambda *failure: failures.append(failure)
    mission = supervisor.create_child("msn_1")
    mission.start(JOB, job)
    await trio.sleep(59)
    assert failures == [("msn_1", "job of msn_1", "ZeroDivisionError")]
    assert supervisor.failing == mission.failing == {"job of msn_1": "ZeroDivisionError"}
    assert (mission.get_failure(JOB), supervisor.restart_count) == ("ZeroDivisionError", 6)
    await trio.sleep(2)
    assert job.start_times == [0] * 6 + [60]
    assert supervisor.failing == mission.failing == {}


async def test_a_child_whose_dependency_keeps_crashing_is_failing_until_it_succeeds(
    autojump_clock, supervisor
):
    future = supervisor.start(RETRIED, ScriptedJob(*[make_crash_error()] * 40))
    await trio.sleep(120)
    assert list(supervisor.failing) == ["retried job"]
    await future.result()
    assert supervisor.failing == {}


async def test_shut_down_cancels_one_missions_children_as_their_specs_say(autojump_clock, supervisor):
    first, second = supervisor.create_child("msn_1"), supervisor.create_child("msn_2")
    job = ScriptedJob(duration_s=5)
    cancelled = first.start(JOB, job)
    others = [first.start(ChildSpec("request", shutdown="wait"), job), second.start(JOB, job)]
    await wait_all_tasks_blocked()
    first.shut_down()
    restarted = first.start(JOB, job)
    with pytest.raises(Unavailable, match="no longer serves"):
        await cancelled.result()
    assert [await future.result() for future in (*others, restarted)] == ["done"] * 3


async def test_a_missions_nursery_is_open_only_while_it_has_children(autojump_clock, nursery):
    mission = NurserySupervisor(nursery, RestartPolicy).create_child("msn_1")
    for _ in range(2):
        futures = [mission.start(JOB, ScriptedJob(duration_s=1), key) for key in "ab"]
        await wait_all_tasks_blocked()
        assert [task.name for task in nursery.child_tasks] == ["msn_1"]
        await futures[1].result()
        await wait_all_tasks_blocked()
        assert not nursery.child_tasks


async def test_a_closed_supervisor_rejects_children():
    async with open_background_nursery() as nursery:
        supervisor = NurserySupervisor(nursery, RestartPolicy)
    for each in (supervisor, supervisor.create_child("msn_1")):
        with pytest.raises(Unavailable, match="shutting down"):
            each.start(JOB, ScriptedJob())
