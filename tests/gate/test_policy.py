"""Admission, budgets and suspension on the simulator."""

import pytest
import trio

import missiond
from missiond.common.settings import Limits
from missiond.rules.reservations import Amount, Reservations
from missiond.testing import SimulatedRuntime, open_simulated_daemon
from missiond_protocol.api.missions import ControlMission
from tests.gate.support import get_receipt, start_mission, wait_for_budget_pause
from tests.support.missions import INDEPENDENT


@pytest.fixture
async def mission_runtime(mission_clock):
    return SimulatedRuntime(clock=mission_clock, gate=True)


@pytest.fixture
async def open_daemon(tmp_path, mission_runtime):
    return lambda **settings: open_simulated_daemon(
        tmp_path / "data", mission_runtime, settings=missiond.Settings(**settings)
    )


async def spend_in_parallel(turn):
    if not turn.session.parent:
        turn.session.spend(1, 1_000)
        turn.session.grow([9])
    while True:
        await turn.think(1, cost=1, tokens=1_000)


async def delegate(kernel, mission, key="task"):
    terms = {
        "taskKey": key,
        "title": key,
        "brief": "Do it.",
        "role": "specialist",
        "executionMode": INDEPENDENT,
    }
    return (await kernel.call_tool(mission.coordinator, "delegate", terms))["tasks"][0]["actorSessionId"]


@pytest.mark.parametrize(("name", "unit"), [("cost", 1), ("tokens", 1_000)])
async def test_a_budget_stops_before_the_spending_and_can_be_raised(
    mission_workspace, mission_runtime, name, unit
):
    mission_runtime.set_script(spend_in_parallel)
    mission = await start_mission(mission_workspace, budget=missiond.Budget(**{name: 25 * unit}))
    assert getattr((await wait_for_budget_pause(mission)).usage, name) == 25 * unit
    with pytest.raises(missiond.Conflict, match=f"{name} budget"):
        await mission.play()

    await mission.edit(budget=missiond.Budget(**{name: 47 * unit}))
    await mission.play()
    assert getattr((await wait_for_budget_pause(mission)).usage, name) == 47 * unit
    assert mission_runtime.model_requests == 47
    assert [len(session.received) for session in mission_runtime.busy] == [1] * 10


async def test_a_specialist_does_not_pass_the_sessions_budget(
    mission_kernel, mission_workspace, mission_runtime
):
    mission = await start_mission(mission_workspace, budget=missiond.Budget(sessions=2))
    await delegate(mission_kernel, mission, "first")
    with pytest.raises(missiond.Conflict, match="sessions budget"):
        await delegate(mission_kernel, mission, "second")
    await wait_for_budget_pause(mission)
    assert len(mission_runtime.sessions) == 2


async def test_the_daily_budget_covers_all_projects_survives_a_restart_and_resets(
    open_daemon, mission_runtime, tmp_path
):
    mission_runtime.set_script(spend_in_parallel)
    async with open_daemon(daily_cost=40) as daemon:
        missions = []
        for name in ("first", "second"):
            (tmp_path / name).mkdir()
            missions.append(await start_mission(await daemon.open_workspace(tmp_path / name)))
        assert sum([(await wait_for_budget_pause(each)).usage.cost for each in missions]) == 40

        await daemon.restart()
        await missions[0].play()
        await wait_for_budget_pause(missions[0])
        assert mission_runtime.model_requests == 40

        await trio.sleep(86_400)
        await missions[0].play()
        await wait_for_budget_pause(missions[0])
        assert mission_runtime.model_requests == 80


async def test_the_cap_on_concurrent_requests_is_shared_fairly(open_daemon, mission_runtime, tmp_path):
    mission_runtime.set_script(spend_in_parallel)
    async with open_daemon(limits=Limits(model_requests=3)) as daemon:
        workspace = await daemon.open_workspace(tmp_path)
        missions = [await start_mission(workspace, objective) for objective in ("First", "Second")]
        for _ in range(30):
            await trio.sleep(0.7)
            assert sum(not session.is_gated for session in mission_runtime.busy) == 3
        assert min([(await each.snapshot()).usage.cost for each in missions]) >= 20


async def test_play_sends_no_message_unless_a_turn_was_lost(
    mission_kernel, mission_workspace, mission_runtime
):
    mission = await start_mission(mission_workspace)
    coordinator, specialist = (
        mission_runtime[mission.coordinator],
        mission_runtime[await delegate(mission_kernel, mission)],
    )
    coordinator.finish()
    child, process = specialist.launch(), specialist.start_process()

    await mission.pause()
    assert process.is_stopped
    await mission.play()
    assert not process.is_stopped
    assert [len(each.received + each.inbox) for each in (coordinator, specialist, child)] == [1, 1, 1]

    await mission.pause()
    child.interrupt()
    await mission.play()
    assert [item.origin for item in specialist.inbox] == ["subagent-result", "mission"]
    assert not coordinator.active


async def test_a_session_that_the_gate_does_not_know_is_interrupted(mission_workspace, mission_runtime):
    mission_runtime.gate.uninstall()
    mission = await start_mission(mission_workspace)
    coordinator = mission_runtime[mission.coordinator]
    unknown = coordinator.launch()
    mission_runtime.gate.install()
    await trio.sleep(1)
    coordinator.step()

    receipt = get_receipt(await mission.pause())
    assert (receipt.complete, receipt.suspended, receipt.sessions) == (True, 1, [unknown.id])
    assert mission_runtime.busy == [coordinator]


async def test_a_permission_stays_open_but_is_granted_only_after_play(mission_workspace, mission_runtime):
    mission = await start_mission(mission_workspace)
    request = mission_runtime[mission.coordinator].ask_permission()
    await mission.pause()
    with pytest.raises(missiond.Conflict, match="Play it"):
        await mission_workspace.decide(request.id, "once")
    await mission.play()
    await mission_workspace.decide(request.id, "once")
    assert request.decision == "once"


async def test_the_processes_of_a_deleted_session_do_not_stay_suspended(mission_workspace, mission_runtime):
    mission = await start_mission(mission_workspace)
    coordinator = mission_runtime[mission.coordinator]
    child = coordinator.launch()
    processes = [coordinator.start_process(), child.start_process()]
    await mission.pause()
    child.delete()
    await trio.sleep(1)
    assert [process.is_stopped for process in processes] == [True, False]


async def test_a_crash_after_the_commit_of_play_still_resumes_processes(
    open_daemon, mission_runtime, tmp_path
):
    async with open_daemon() as daemon:
        mission = await start_mission(await daemon.open_workspace(tmp_path))
        process = mission_runtime[mission.coordinator].start_process()
        await mission.pause()
        daemon.store.on_commit = lambda _: daemon.crash()
        with pytest.raises(missiond.Unavailable):
            await mission.play()
        daemon.store.on_commit = lambda _: None
        assert process.is_stopped

        await daemon.restart()
        await trio.sleep(1)
        assert not process.is_stopped


@pytest.mark.parametrize("restarts_runtime", [False, True])
async def test_a_launch_environment_is_restored_or_its_loss_is_announced(
    open_daemon, mission_runtime, tmp_path, restarts_runtime
):
    async with open_daemon() as daemon:
        workspace = await daemon.open_workspace(tmp_path)
        mission = await workspace.create_mission("Work")
        address = {"workspace_id": workspace.id, "mission_id": mission.id}
        await daemon.perform(
            ControlMission(**address, action="start", request_id="1", environment={"STAGE": "1"})
        )
        await mission.pause()
        mission_runtime[mission.coordinator].interrupt()
        daemon.crash()
        if restarts_runtime:
            mission_runtime.restart()
        await daemon.restart()

        async with mission.signals() as changes:
            await mission.play()
            assert ("STAGE" in mission_runtime[mission.coordinator].environment) != restarts_runtime
            texts = []
            with trio.move_on_after(1):
                async for change in changes:
                    texts += [change.announcement.text] if change.announcement else []
        assert any("lost its launch environment" in text for text in texts) == restarts_runtime


def test_estimates_follow_the_largest_request_and_cuts_the_latest():
    reservations = Reservations()
    reservations.reserve(1, "a", "model", 400)
    assert reservations.awaits_first_sample("model")
    assert reservations.cut(1) == Amount(0, 100)

    for key, amount in ((2, Amount(8, 100)), (3, Amount(2, 120))):
        reservations.reserve(key, "a", "model", 400)
        reservations.settle("a", amount)
    assert reservations.estimate("model", 100) == Amount(8, 120)
    reservations.reserve(4, "a", "model", 800)
    reservations.complete(4)
    assert reservations.get_total() == Amount(16, 240)
    assert reservations.cut(4) == Amount(4, 240)
    assert reservations.get_total() == Amount()
