"""Missions on the real Claude Code and Codex, with a scripted model."""

import os
import signal
from uuid import uuid4

import pytest
import trio

from missiond import Budget, Execution, ModelRef, Profiles, Unavailable
from missiond.runtime import events
from missiond.runtime.acp import endpoint
from missiond.testing.runtime_conformance.context import MARKER, build_message
from tests.acp.support import AGENTS, list_marked_processes, open_runtime_context, open_workspace, wait_until
from tests.support.missions import expect_error

MODEL_BY_AGENT = {"claude": "haiku", "codex": "gpt-5.5", "gemini": "gemini-2.5-flash"}
# With 70, the call outlasts the agents' 60 s timeout, at the default keep-alive interval.
TOOL_DURATION_S = float(os.environ.get("TEST_TOOL_DURATION_S", 0.7))


@pytest.mark.parametrize("name", AGENTS)
async def test_a_killed_agent_resumes_its_own_history_and_a_slow_tool_call_is_streamed(
    agents, scripted_model, tmp_path, directory, monkeypatch, name
):
    monkeypatch.setattr(endpoint, "KEEP_ALIVE_INTERVAL_S", TOOL_DURATION_S / 7)
    results = []

    async def script(turn):
        if "restarted" not in turn.input:
            await turn.call("mission_echo", word="before")
            await turn.hang()
        results.append(await turn.call("mission_echo", word="after"))

    scripted_model.script = script
    async with open_runtime_context(await agents.create_runtime(name, tmp_path), directory) as context:
        call_tool = context.call_tool

        async def call_tool_slowly(session_id, tool, arguments, **options):
            await trio.sleep(TOOL_DURATION_S if arguments["word"] == "after" else 0)
            return await call_tool(session_id, tool, arguments, **options)

        context.call_tool = call_tool_slowly
        model = ModelRef(
            provider_id=name, id=MODEL_BY_AGENT[name], variant="low" if name == "codex" else None
        )
        root = f"ses_{uuid4().hex}"
        await context.runtime.create_session(
            root, directory=str(directory), title="Root", execution=Execution(model=model), marker=MARKER
        )
        await context.runtime.send(root, build_message("Remember the heron."))
        await context.wait_for_event(events.ToolCalled, session_id=root)
        await scripted_model.wait_for(lambda: len(scripted_model.requests) == 2)
        await wait_until(lambda: any(b"heron" in path.read_bytes() for path in agents.home.rglob("*.jsonl")))

        os.killpg(list_marked_processes(root)[0].pid, signal.SIGKILL)

        assert await context.wait_for_turn_end(root) == "succeeded"
        messages = (await context.runtime.read_transcript(root, limit=20)).messages
    assert [call.name for message in messages for call in message.tool_calls] == ["mission_echo"] * 2
    assert all(model.id in request.model for request in scripted_model.requests)
    request = scripted_model.requests[-1]
    assert ("Remember the heron." in request.text, "earlier-conversation" in request.text) == (True, False)
    assert "after" in results[0]
    assert not {"Agent", "Workflow", "spawn_agent", "invoke_agent"} & set(request.tools)


async def test_a_permission_request_reaches_the_inbox_and_a_cost_budget_pauses_claude(
    agents, scripted_model, tmp_path, directory
):
    async def script(turn):
        await turn.call("shell", command="touch ../approved")

    scripted_model.script = script
    runtimes = {name: await agents.create_runtime(name, tmp_path) for name in ("claude", "codex")}
    async with open_workspace(tmp_path, directory, runtimes) as workspace:
        options = {"budget": Budget(cost=0.0001), "environment": agents.environment}
        with expect_error("invalid-execution"):
            await workspace.create_mission(
                "Go", profiles=Profiles(coordinator=Execution(runtime="codex")), **options
            )
        haiku = Execution(agent="default", model=ModelRef(provider_id="claude", id="haiku"))
        mission = await workspace.create_mission("Go", profiles=Profiles(coordinator=haiku), **options)
        async with workspace.backend.changes() as changes:
            await mission.play()
            while not (items := await workspace.attention()):
                await anext(changes)
            assert (items[0].action, items[0].resources) == ("shell", ["touch ../approved"])
            assert not (tmp_path / "approved").exists()

            await workspace.decide(items[0].id, "once")

            while not (snapshot := await mission.snapshot()).pause_reason:
                await anext(changes)
    assert (snapshot.pause_reason, (tmp_path / "approved").exists()) == ("budget", True)
    assert "haiku" in scripted_model.requests[0].model
    assert "mission-context" in scripted_model.requests[0].system


if "gemini" in AGENTS:

    async def test_gemini_is_rejected_in_a_directory_that_it_does_not_trust(agents, tmp_path, directory):
        variables = {"GEMINI_CLI_TRUST_WORKSPACE": "false"}
        runtimes = {"gemini": await agents.create_runtime("gemini", tmp_path, variables=variables)}
        async with open_workspace(tmp_path, directory, runtimes) as workspace:
            with pytest.raises(Unavailable, match="trust it"):
                await workspace.create_mission(
                    "Go", profiles=Profiles(coordinator=Execution(runtime="gemini"))
                )
