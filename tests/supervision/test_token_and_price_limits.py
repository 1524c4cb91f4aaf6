"""Cached tokens count against a token budget, and a model with no price cannot evade a cost budget."""

import pytest
import trio
from msgspec.structs import replace
from trio.testing import wait_all_tasks_blocked

from missiond import Budget
from missiond.display import display_text
from missiond.runtime.values import Session
from missiond.services.supervision.usage_tracker import SessionUsage
from missiond.testing import SimulatedRuntime
from missiond.testing.scripted_model import Usage as ModelUsage
from missiond.testing.simulator.catalog import DEFAULT_CATALOG
from missiond_protocol.mission import Usage
from missiond_protocol.selection import CatalogAgent, Execution, ModelRef, Profiles
from tests.missions.test_on_opencode import open_kernel_on, play
from tests.support.missions import expect_error

FREE = ModelRef(provider_id="simulated", id="free")


@pytest.fixture
def mission_runtime():
    agents = [*DEFAULT_CATALOG.agents, CatalogAgent(id="local", mode="all", model=FREE)]
    return SimulatedRuntime(catalog=replace(DEFAULT_CATALOG, agents=agents))


async def get_snapshot(coordinator_client):
    await wait_all_tasks_blocked()
    return await coordinator_client.mission.snapshot()


def is_halted(mission):
    return mission.run_state == "paused" and not mission.control.pending


async def test_cached_tokens_of_a_preexisting_session_count_from_when_it_joined(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client
):
    root = mission_runtime.add_session(mission_workspace.directory)
    root.spend(tokens=100, cached_tokens=9_000)
    await trio.sleep(1)
    await coordinator_client.dispatch("docs", targetSessionID=root.id)
    root.spend(tokens=5, cached_tokens=70)
    expected = Usage(tokens=75, cached_tokens=70, sessions=2)
    assert (await get_snapshot(coordinator_client)).usage == expected
    await mission_kernel.restart()
    assert (await get_snapshot(coordinator_client)).usage == expected
    assert display_text.format_usage(expected) == "$0.00 · 75 tokens (70 cached) · 2 sessions"


@pytest.mark.parametrize(("tokens_before", "expected_cached"), [(0, 9_000), (100, 0)])
def test_a_reading_stored_without_cached_tokens_counts_them_unless_preexisting(
    tokens_before, expected_cached
):
    session = Session(id="ses_a", directory="/", tokens=150, cached_tokens=9_000)
    reading = SessionUsage(tokens=150, tokens_before=tokens_before).update_from(session)
    assert reading.to_usage().cached_tokens == expected_cached


@pytest.mark.parametrize(
    "profiles",
    [
        Profiles(coordinator=Execution(agent="local")),
        Profiles(roles={"specialist": Execution(agent="local")}),
    ],
)
async def test_creation_is_refused_for_an_agent_whose_model_has_no_price(start, profiles):
    with expect_error("invalid-execution") as refused:
        await start(budget=Budget(cost=1), profiles=profiles)
    assert "simulated/free has no price" in refused.value.message


async def test_delegation_is_refused_for_such_an_agent_unless_it_gets_a_priced_model(start):
    coordinator_client = await start(budget=Budget(cost=1))
    async with coordinator_client.expect_rejection("invalid-execution"):
        await coordinator_client.delegate("lexer", execution={"agent": "local"})
    priced = {"agent": "local", "model": {"providerID": "simulated", "id": "small"}}
    assert (await coordinator_client.delegate("lexer", execution=priced))["disposition"] == "declared"


async def test_an_unpriced_subagent_pauses_the_mission_until_a_token_budget_bounds_it(
    mission_kernel, mission_runtime, start
):
    coordinator_client = await start(budget=Budget(cost=1))
    for _ in range(2):
        mission_runtime[coordinator_client.id].launch(model=FREE)
        assert ((await get_snapshot(coordinator_client)).pause_reason, mission_runtime.busy) == (
            "unpriced",
            [],
        )
        await mission_kernel.restart()
        assert (await coordinator_client.mission.play()).usage.unpriced_models == ["simulated/free"]

    await coordinator_client.mission.edit(budget=Budget(tokens=1_000))
    child = mission_runtime[coordinator_client.id].launch(model=FREE)
    assert (await get_snapshot(coordinator_client)).run_state == "running"
    child.spend(tokens=1_001)
    assert (await get_snapshot(coordinator_client)).pause_reason == "budget"


async def test_a_cost_budget_added_later_applies_to_a_running_unpriced_subagent(
    mission_runtime, coordinator_client, announcements
):
    child = mission_runtime[coordinator_client.id].launch(model=FREE)
    assert (await get_snapshot(coordinator_client)).run_state == "running"
    await coordinator_client.mission.edit(budget=Budget(cost=1))
    child.spend(tokens=1)
    assert (await get_snapshot(coordinator_client)).pause_reason == "unpriced"
    assert "cannot hold for simulated/free" in announcements[0].text


async def test_on_opencode_cached_tokens_cross_the_token_budget(opencode_server, scripted_model, tmp_path):
    async def script(turn):
        turn.usage = ModelUsage(input_tokens=60_000, output_tokens=100, cached_tokens=59_000)
        await turn.call("mission_inspect")
        await turn.call("mission_inspect")
        await turn.hang()

    scripted_model.script = script
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        mission = await play(await kernel.open_workspace(tmp_path), budget=Budget(tokens=100_000))
        paused = await mission.wait(is_halted)
    assert (paused.pause_reason, paused.usage.tokens, paused.usage.cached_tokens) == (
        "budget",
        120_200,
        118_000,
    )


async def test_on_opencode_an_agents_own_unpriced_model_is_refused_or_pauses(
    opencode_server, scripted_model, tmp_path
):
    async def script(turn):
        if not turn.parent_id:
            await turn.subagent("Work.", agent="local")
        while True:
            await turn.call("shell", command="true")

    scripted_model.script = script
    (tmp_path / "opencode.json").write_text(
        '{"agents": {"local": {"mode": "all", "description": "Local", "model": "scripted/unpriced"}}}'
    )
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        workspace = await kernel.open_workspace(tmp_path)
        with expect_error("invalid-execution") as refused:
            await play(
                workspace, budget=Budget(cost=1), profiles=Profiles(coordinator=Execution(agent="local"))
            )
        assert "scripted/unpriced has no price" in refused.value.message
        paused = await (await play(workspace, budget=Budget(cost=1))).wait(is_halted)
    assert (paused.pause_reason, paused.usage.unpriced_models) == ("unpriced", ["scripted/unpriced"])
