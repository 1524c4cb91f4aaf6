"""An agent with only the mandatory methods, which hangs, floods, crashes or ignores cancellation."""

import pytest
import trio

from missiond import AcpAgent, Budget, Execution, Profiles, Settings
from missiond.common.settings import StallThresholds
from missiond.runtime import events
from missiond.runtime.acp.session import MAX_RESTARTS
from missiond.testing.runtime_conformance.context import build_message
from tests.acp.support import (
    ON_FAKE,
    create_fake_agent,
    is_running,
    list_marked_processes,
    open_runtime_context,
    open_workspace,
    read_prompts,
    wait_until,
)
from tests.support.missions import expect_error


@pytest.fixture
async def workspace(tmp_path, directory):
    runtimes = {
        "fake": create_fake_agent(tmp_path),
        "missing": AcpAgent("missing", tmp_path, ["missing-agent"]),
    }
    async with open_workspace(tmp_path, directory, runtimes) as opened:
        yield opened


async def start_mission(workspace, action, **options):
    mission = await workspace.create_mission(
        f"ACTION {action}\n", profiles=ON_FAKE, environment={}, **options
    )
    await mission.play()
    return mission


async def run_turn(context, session_id, text):
    await context.runtime.send(session_id, build_message(text))
    return await context.wait_for_event(events.TurnEnded, session_id=session_id)


async def test_a_minimal_agent_calls_the_tools_over_standard_input_and_output(workspace):
    finished = await (await start_mission(workspace, "report Bridged.")).wait()
    assert (finished.status, finished.task_mode) == ("completed", "independent")
    assert finished.usage.unreported == ["cost on fake", "tokens on fake"]


@pytest.mark.parametrize("action", ["hang", "flood", "pretend"])
@pytest.mark.parametrize("control", ["pause", "stop"])
async def test_a_halt_ends_an_uncooperative_agent(workspace, directory, action, control):
    mission = await start_mission(workspace, action)
    await wait_until(
        lambda: len(list_marked_processes(mission.coordinator)) == (2 if action == "hang" else 1)
    )
    await wait_until(lambda: read_prompts(directory))

    halted = await getattr(mission, control)()

    assert halted.control.complete
    assert not is_running(read_prompts(directory)[0]["pid"])
    await wait_until(lambda: not list_marked_processes(mission.coordinator))


async def test_an_agent_that_starts_a_turn_without_a_prompt_is_closed(tmp_path, directory):
    async with open_runtime_context(create_fake_agent(tmp_path), directory) as context:
        root = await context.create_idle_root()
        await run_turn(context, root, "ACTION unprompted")

        (directory / "trigger").touch()

        await wait_until(lambda: not list_marked_processes(root))
        assert (await run_turn(context, root, "Again")).outcome == "succeeded"


async def test_a_turn_continues_after_a_crash_with_its_history(tmp_path, directory):
    async with open_runtime_context(create_fake_agent(tmp_path), directory) as context:
        assert (
            await run_turn(context, await context.create_idle_root(), "ACTION exit")
        ).outcome == "succeeded"
    history, notice = read_prompts(directory)[1]["texts"]
    assert ("ACTION exit" in history, "restarted" in notice) == (True, True)


async def test_the_restart_limit_applies_to_each_turn(tmp_path, directory):
    async with open_runtime_context(create_fake_agent(tmp_path), directory) as context:
        root = await context.create_idle_root()
        for _ in range(MAX_RESTARTS + 1):
            assert (await run_turn(context, root, "ACTION exit")).outcome == "succeeded"


async def test_an_agent_that_cannot_start_fails_with_its_output_and_keeps_the_input(tmp_path, directory):
    agent = AcpAgent("broken", tmp_path, ["/bin/sh", "-c", "echo No licence >&2; exit 3"], environment={})
    async with open_runtime_context(agent, directory) as context:
        root = await context.create_idle_root()
        ended = await run_turn(context, root, "Hello")
        assert ended.reason == "broken failed. It exited with status 3. No licence"
        assert [item.text for item in await agent.list_inbox(root)] == ["Hello"]


async def test_a_missing_command_is_rejected_at_creation(workspace):
    with expect_error("creation-unavailable"):
        await workspace.create_mission("Go", profiles=Profiles(coordinator=Execution(runtime="missing")))


async def test_at_the_process_limit_a_turn_waits_and_an_idle_process_is_closed(tmp_path, directory):
    async with open_runtime_context(create_fake_agent(tmp_path, max_processes=1), directory) as context:
        idle, busy, waiting = [await context.create_idle_root() for _ in range(3)]
        await run_turn(context, idle, "Hello")
        await context.runtime.send(busy, build_message("ACTION pretend"))
        await context.wait_for_event(events.ToolCalled, session_id=busy)
        await context.runtime.send(waiting, build_message("Hello"))
        await context.wait_for_earlier_events()
        assert [process.marker for process in list_marked_processes(idle, busy, waiting)] == [busy]

        await context.runtime.interrupt(busy)

        assert await context.wait_for_turn_end(waiting) == "succeeded"


async def test_an_idle_process_is_closed_after_its_timeout(tmp_path, directory):
    async with open_runtime_context(create_fake_agent(tmp_path, idle_timeout_s=0.01), directory) as context:
        root = await context.create_idle_root()
        await run_turn(context, root, "Remember the heron")
        await wait_until(lambda: not list_marked_processes(root))
        await run_turn(context, root, "Again")
    assert "heron" in read_prompts(directory)[1]["texts"][0]


@pytest.mark.parametrize("budget", [Budget(cost=5), Budget(tokens=5_000)])
async def test_a_limit_on_unreported_usage_is_rejected(workspace, budget):
    with expect_error("invalid-execution"):
        await workspace.create_mission("Go", profiles=ON_FAKE, budget=budget)
    mission = await workspace.create_mission("Go", profiles=ON_FAKE, budget=Budget(minutes=5))
    with expect_error("invalid-execution"):
        await mission.edit(budget=budget)


async def test_a_daily_cost_limit_rejects_an_agent_without_a_cost(workspace):
    workspace.backend.update_settings(Settings(daily_cost=10))
    with expect_error("invalid-execution"):
        await workspace.create_mission("Go", profiles=ON_FAKE)


async def test_a_token_budget_ends_a_turn_that_never_reports_exact_usage(tmp_path, directory):
    runtimes = {"fake": create_fake_agent(tmp_path, reports=["tokens"])}
    async with open_workspace(tmp_path, directory, runtimes) as workspace:
        mission = await start_mission(workspace, "spend", budget=Budget(tokens=5_000))
        while not ((snapshot := await mission.snapshot()).pause_reason and snapshot.control.complete):  # noqa: ASYNC110
            await trio.sleep(0.02)
        assert (snapshot.pause_reason, list_marked_processes(mission.coordinator)) == ("budget", [])
        assert snapshot.usage.tokens > 5_000


async def test_a_follow_up_continues_the_conversation_with_its_own_environment(workspace, directory):
    first = await start_mission(workspace, "report First.")
    await first.wait()
    await first.stop()

    second = await workspace.create_mission(
        "More", parent_mission_id=first.id, environment={"SHELL": "second"}
    )
    await second.play()

    await wait_until(lambda: len(read_prompts(directory)) == 2)
    assert (second.coordinator, read_prompts(directory)[1]["shell"]) == (first.coordinator, "second")


async def test_an_idle_agent_that_owes_a_report_is_nudged(workspace, directory):
    workspace.backend.update_settings(Settings(stalls=StallThresholds(idle_s=0.05)))
    await start_mission(workspace, "answer", nudges=1)
    await wait_until(lambda: len(read_prompts(directory)) == 2)
    assert "gone quiet" in read_prompts(directory)[1]["texts"][-1]


async def test_play_resumes_a_paused_agent_in_a_new_process(workspace, directory):
    mission = await start_mission(workspace, "pretend")
    await wait_until(lambda: read_prompts(directory))
    await mission.pause()

    await mission.play()

    await wait_until(lambda: len(read_prompts(directory)) == 2)
    first, second = read_prompts(directory)
    assert (first["pid"] != second["pid"], "earlier-conversation" in second["texts"][0]) == (True, True)
