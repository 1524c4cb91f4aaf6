"""Selections are checked against what will really run, and when it will."""

import trio
from msgspec.structs import replace

from missiond import Budget
from missiond.testing.simulator.catalog import DEFAULT_CATALOG
from missiond_protocol.selection import Execution, ModelRef
from tests.support.missions import INDEPENDENT, expect_error, report_as

FREE = ModelRef(provider_id="simulated", id="free")
LARGE = {"model": {"providerID": "simulated", "id": "large"}}


async def test_a_blocked_tasks_model_is_checked_again_when_it_is_sent(mission_runtime, coordinator_client):
    await coordinator_client.delegate("lexer")
    terms = {"blockedBy": ["lexer"], "execution": LARGE}
    await coordinator_client.delegate("docs", executionMode=INDEPENDENT, **terms)
    await coordinator_client.report_subagent_task("lexer")
    mission_runtime.set_catalog(replace(DEFAULT_CATALOG, models=DEFAULT_CATALOG.models[:1]))
    async with coordinator_client.expect_rejection("invalid-execution"):
        await coordinator_client.dispatch("docs", **terms)


async def test_a_cost_budget_refuses_a_preexisting_session_on_a_model_with_no_price(
    mission_runtime, mission_workspace, start
):
    root = mission_runtime.add_session(mission_workspace.directory, execution=Execution(model=FREE))
    with expect_error("invalid-execution"):
        await start(budget=Budget(cost=1), coordinator_session_id=root.id)
    coordinator_client = await start(budget=Budget(cost=1))
    async with coordinator_client.expect_rejection("invalid-execution"):
        await coordinator_client.dispatch("docs", targetSessionID=root.id)


async def test_a_cost_budget_added_later_takes_in_the_open_tasks(coordinator_client):
    await coordinator_client.delegate("lexer", execution={"model": {"providerID": "simulated", "id": "free"}})
    async with coordinator_client.expect_rejection("invalid-execution"):
        await coordinator_client.mission.edit(budget=Budget(cost=1))
    await coordinator_client.report_subagent_task("lexer")
    assert (await coordinator_client.mission.edit(budget=Budget(cost=1))).budget.cost == 1


async def test_a_creation_replays_after_its_coordinator_has_moved(mission_runtime, mission_workspace):
    mission = await mission_workspace.create_mission("Port the parser", request_id="once")
    mission_runtime[mission.coordinator].move("/elsewhere")
    assert (await mission_workspace.create_mission("Port the parser", request_id="once")).id == mission.id


async def test_a_root_that_moves_on_before_its_mission_is_finalized_gets_its_tools_back(
    mission_kernel, mission_runtime, start
):
    coordinator_client = await start()
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    await report_as(mission_kernel, specialist.id)
    slow = mission_runtime.faults.fail("interrupt", session=coordinator_client.id)
    with expect_error("control-pending"):
        await coordinator_client.mission.stop()
    await start(coordinator_session_id=specialist.id)
    slow.heal()
    await trio.sleep(120)
    assert not specialist.hidden_tools
