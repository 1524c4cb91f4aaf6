"""The gate on the real OpenCode, with an embedded kernel."""

import json

import pytest
import trio

import missiond
from missiond.display.display_text import describe_session
from missiond.testing.scripted_model import Call, subagent
from missiond_protocol.api.missions import ControlMission
from tests.gate.support import (
    get_receipt,
    is_stopped,
    launch_forever,
    prompt_as_user,
    spend_forever,
    start_mission,
    wait_for_budget_pause,
    wait_until,
)
from tests.opencode.families import QUESTION


async def test_play_repeats_a_cut_request_unchanged_and_keeps_streamed_text(real_workspace, scripted_model):
    async def script(turn):
        if turn.input == "Stream.":
            await turn.stream("The first half")
        elif not turn.parent_id:
            await turn.call_all(subagent("Stream."), subagent("Think."))
        await turn.hang()

    scripted_model.script = script
    mission = await start_mission(real_workspace)
    streaming = await scripted_model.wait_for_request(lambda request: request.input == "Stream.")
    thinking = await scripted_model.wait_for_request(lambda request: request.input == "Think.")

    async def has_streamed_text():
        transcript = await mission.conversation(streaming.session_id)
        return any(message.role == "assistant" for message in transcript.messages)

    await wait_until(has_streamed_text)
    paused = await mission.pause()
    receipt = get_receipt(paused)
    assert (receipt.complete, receipt.suspended, receipt.interrupted) == (True, 3, 0)
    await scripted_model.wait_for_open(0)
    assert [actor.state for actor in (await mission.activity()).actors] == ["suspended"]
    assert [describe_session(each).text for each in (await mission.activity()).sessions] == ["Suspended"] * 3
    assert (await mission.snapshot()).usage.tokens > 0, "cut requests are counted"
    assert {row.model for row in await real_workspace.get_usage()} == {"scripted/m"}
    assert len(scripted_model.requests) == 3

    await mission.play()
    await scripted_model.wait_for_open(2)
    assert not any(each.suspended for each in (await mission.activity()).sessions)
    assert scripted_model.requests_of(thinking.session_id)[1].body == thinking.body
    assert "The first half" in scripted_model.requests_of(streaming.session_id)[1].text

    assert (await mission.stop()).control.complete
    assert len(scripted_model.requests) == 5, "neither Play nor Stop woke the coordinator"
    await scripted_model.wait_for_open(0)


async def test_one_step_survives_more_pauses_than_opencode_has_retries(real_workspace, scripted_model):
    started = trio.Semaphore(0)

    async def script(turn):
        await turn.stream("More")
        await trio.sleep(0.05)
        started.release()
        await turn.hang()

    scripted_model.script = script
    mission = await start_mission(real_workspace)
    for _ in range(13):
        await started.acquire()
        assert get_receipt(await mission.pause()).suspended == 1
        await mission.play()
    await started.acquire()
    assert not any("resumed" in text.lower() for text in scripted_model.requests[-1].inputs)


async def test_pause_suspends_commands_and_their_timeouts_and_keeps_questions(
    real_workspace, scripted_model, project_directory, jobs
):
    results = []

    async def script(turn):
        wait = f"{jobs.build_command('foreground')}; until [ -e go ]; do sleep 0.05; done; echo finished"
        await turn.call("shell", command=jobs.build_command("detached", "setsid {} &"), background=True)
        calls = (
            Call("shell", {"command": wait, "timeout": 5_000}),
            Call("question", {"questions": [QUESTION]}),
        )
        results.extend(await turn.call_all(*calls))
        results.append(await turn.call("shell", command="echo partial; sleep 600", timeout=200))
        await turn.hang()

    scripted_model.script = script
    mission = await start_mission(real_workspace)
    await wait_until(lambda: jobs.list_running() == {"foreground", "detached"})
    await wait_until(mission.attention)

    receipt = get_receipt(await mission.pause())
    assert (receipt.complete, receipt.interrupted) == (True, 0)
    assert receipt.suspended_processes >= 3
    await wait_until(lambda: all(map(is_stopped, jobs.processes.values())))
    (question,) = await mission.attention()
    assert question.state == "open"
    await real_workspace.answer(question.id, {"q0": "A"})
    (project_directory / "go").touch()
    await trio.sleep(5.1)  # The command's timeout.
    assert not results

    await mission.play()
    await wait_until(lambda: len(results) == 3)
    assert results[0].strip() == "finished"
    assert '"A"' in results[1]
    assert "partial" in results[2]
    assert "timeout of 200 ms" in results[2]
    assert not any(map(is_stopped, jobs.processes.values()))

    await mission.pause()
    assert (await mission.stop()).control.complete
    assert not jobs.list_running()


async def test_a_users_message_to_a_suspended_session_is_answered(
    real_workspace, scripted_model, opencode_server
):
    async def script(turn):
        if turn.input == "Status?":
            await turn.call("shell", command="true")
        elif not turn.parent_id and "Status?" not in turn.request.inputs:
            await turn.subagent("Think.")
        else:
            await turn.hang()

    scripted_model.script = script
    mission = await start_mission(real_workspace)
    await scripted_model.wait_for_request(lambda request: request.parent_id)
    await mission.pause()

    await prompt_as_user(opencode_server, "Status?", session_id=mission.coordinator)
    await scripted_model.wait_for_request(lambda request: len(request.tool_results) == 2)

    await mission.play()
    await scripted_model.wait_for_request(lambda request: "Status?" in request.inputs[:-1])


async def test_the_sessions_budget_is_exact_and_raising_it_loses_nothing(
    real_workspace, scripted_model, opencode_server
):
    scripted_model.script = launch_forever
    mission = await start_mission(real_workspace, budget=missiond.Budget(sessions=6))
    for limit in (6, 11):
        paused = await wait_for_budget_pause(mission)
        assert (get_receipt(paused).complete, get_receipt(paused).interrupted) == (True, 0)
        assert len(await opencode_server.api("GET", "/api/session")) == paused.usage.sessions == limit
        with pytest.raises(missiond.Conflict, match="sessions budget"):
            await mission.play()
        if limit == 6:
            await mission.edit(budget=missiond.Budget(sessions=11))
            await mission.play()


async def test_the_cost_budget_is_passed_by_five_percent_at_most(real_workspace, scripted_model):
    scripted_model.script = spend_forever
    mission = await start_mission(real_workspace, budget=missiond.Budget(cost=0.05))
    await wait_for_budget_pause(mission)
    assert 0.045 <= 0.002 * len(scripted_model.requests) <= 0.0525


async def test_subagents_get_their_own_missions_environment_and_no_mission_tools(
    real_kernel, real_workspace, scripted_model, opencode_server, project_directory
):
    outputs = {}

    async def script(turn):
        name = next(name for name in ("first", "second", "unrelated") if f"stage-{name}" in turn.request.text)
        if turn.parent_id:
            outputs[name] = (await turn.call("shell", command="echo [$STAGE]")).strip()
        else:
            await turn.subagent(f"stage-{name}")

    scripted_model.script = script
    for name in ("first", "second"):
        mission = await real_workspace.create_mission(f"stage-{name}")
        await real_kernel.perform(
            ControlMission(
                workspace_id=real_workspace.id,
                mission_id=mission.id,
                action="start",
                request_id=name,
                environment={"STAGE": name},
            )
        )
    unrelated_id = await prompt_as_user(opencode_server, "stage-unrelated", directory=project_directory)
    await wait_until(lambda: len(outputs) == 3)

    assert outputs == {"first": "[first]", "second": "[second]", "unrelated": "[]"}
    for request in scripted_model.requests:
        tools = [tool for tool in request.tools if tool.startswith("mission_")]
        if request.session_id == unrelated_id:
            assert tools == ["mission_inspect"]
        else:
            assert len(tools) == (0 if request.parent_id else 7)


async def test_a_pause_outlasts_the_providers_timeouts_and_a_reload(
    real_workspace, scripted_model, opencode_server, project_directory
):
    settings = {"headerTimeout": 4_000, "chunkTimeout": 4_000}
    (project_directory / "opencode.json").write_text(
        json.dumps({"providers": {"scripted": {"settings": settings}}})
    )
    is_resumed, reported = False, []

    async def script(turn):
        if not turn.parent_id:
            reported.extend(await turn.call_all(subagent("Stream."), subagent("Think.")))
        elif not is_resumed:
            await (turn.stream("Half") if turn.input == "Stream." else turn.listen())
            await turn.hang()

    scripted_model.script = script
    mission = await start_mission(real_workspace)
    await scripted_model.wait_for(lambda: len(scripted_model.requests) == 3)
    await mission.pause()
    await opencode_server.api("POST", "/api/location/reload", directory=project_directory)
    await trio.sleep(5.5)  # Past both timeouts, and past the plugin's grace period after an unload.
    assert len(scripted_model.requests) == 3

    is_resumed = True
    await mission.play()
    await wait_until(lambda: reported)
    assert all('state="completed"' in result for result in reported)


async def test_provider_errors_reach_opencode_unchanged(real_workspace, scripted_model):
    async def script(turn):
        await turn.fail(429, "Slow down")
        await turn.fail(400, "The model is unknown")

    scripted_model.script = script
    mission = await start_mission(real_workspace)

    async def list_errors():
        return [
            each.error for each in (await mission.conversation(mission.coordinator)).messages if each.error
        ]

    assert await wait_until(list_errors) == ["The model is unknown (HTTP 400)"]
    assert len(scripted_model.requests) == 2
