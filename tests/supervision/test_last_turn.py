"""The turn that a final report excludes is watched until it ends."""

import pytest
import trio

from missiond import Budget
from tests.supervision.test_budgets import get_usage
from tests.supervision.test_questions import list_waiting
from tests.supervision.test_stalls import get_stall_causes
from tests.support.missions import expect_error


@pytest.fixture
async def coordinator_client(start):
    coordinator_client = await start(budget=Budget(cost=1, minutes=120))
    await coordinator_client.finish()
    await trio.sleep(600)
    return coordinator_client


@pytest.fixture
async def coordinator(mission_runtime, coordinator_client):
    return mission_runtime[coordinator_client.id]


@pytest.mark.parametrize("restart", [False, True])
async def test_it_is_interrupted_at_the_budget_and_its_shells_are_not(
    mission_kernel, mission_runtime, coordinator_client, coordinator, restart
):
    shell, child = coordinator.start_shell(), coordinator.launch()
    if restart:
        await mission_kernel.restart()
    coordinator.spend(cost=1)
    await trio.sleep(5)
    assert mission_runtime.busy == [coordinator, child]

    child.spend(cost=0.5)
    await trio.sleep(5)
    assert (mission_runtime.busy, shell.running, (await get_usage(coordinator_client)).cost) == (
        [],
        True,
        1.5,
    )
    assert (await coordinator_client.mission.snapshot()).status == "completed"


async def test_its_minutes_run_out(coordinator, announcements):
    await trio.sleep(7_200 - 600 - 1)
    assert coordinator.active
    await trio.sleep(2)
    assert not coordinator.active
    assert announcements[-1].text.endswith("worked on and crossed the budget. It was interrupted.")


async def test_a_turn_that_its_subagents_result_brings_on_is_watched_too(mission_runtime, coordinator):
    child = coordinator.launch()
    coordinator.finish()
    await trio.sleep(60)
    child.finish()
    await trio.sleep(60)
    assert coordinator.active
    coordinator.spend(cost=2)
    await trio.sleep(5)
    assert mission_runtime.busy == []


async def test_a_loop_is_announced_and_then_interrupted(coordinator_client, coordinator, announcements):
    coordinator.use_tool(times=20)
    assert (await get_stall_causes(coordinator_client, after=599), coordinator.active) == (["loop"], True)
    assert (await get_stall_causes(coordinator_client, after=2), coordinator.active) == ([], False)
    assert [each.kind for each in announcements[-2:]] == ["stalled", "stalled"]


@pytest.mark.parametrize("restart", [False, True])
async def test_its_question_is_listed_and_answered(mission_kernel, mission_workspace, coordinator, restart):
    form = coordinator.ask("Shall I push?")
    await trio.sleep(86_400)
    if restart:
        await mission_kernel.restart()
    assert await list_waiting(mission_workspace) == [("form", "open")]
    await mission_workspace.answer(form.id, {"q0": "No"})
    assert (form.answer, await list_waiting(mission_workspace)) == ({"q0": "No"}, [])


async def test_a_question_that_the_runtime_drops_is_not_kept(mission_runtime, mission_workspace, coordinator):
    coordinator.ask()
    assert await list_waiting(mission_workspace) == [("form", "open")]
    mission_runtime.restart()
    assert await list_waiting(mission_workspace) == []


async def test_what_a_person_takes_over_is_theirs(mission_workspace, coordinator_client, coordinator):
    coordinator.say("Now something else.")
    await trio.sleep(1)
    coordinator.spend(cost=5)
    coordinator.ask()
    assert (
        await list_waiting(mission_workspace),
        coordinator.active,
        (await get_usage(coordinator_client)).cost,
    ) == ([], True, 0)


@pytest.mark.parametrize("restart", [False, True])
async def test_once_it_is_over_only_a_person_sets_the_coordinator_to_work(
    mission_kernel, coordinator, restart
):
    first, second = coordinator.start_shell(), coordinator.start_shell()
    coordinator.finish()
    await trio.sleep(5)
    if restart:
        await mission_kernel.restart()
    first.exit()
    await trio.sleep(5)
    assert (coordinator.active, second.running) == (False, True)

    coordinator.say("Tell me when the other one ends.")
    coordinator.finish()
    second.exit()
    await trio.sleep(5)
    assert coordinator.active


async def test_its_project_is_not_closed_under_it(mission_workspace, coordinator):
    with expect_error("workspace-busy"):
        await mission_workspace.close()
    coordinator.finish()
    await trio.sleep(1)
    await mission_workspace.close()
