"""Supervision on the real OpenCode. Only the model is scripted."""

import trio

from missiond import Budget
from tests.missions.test_on_opencode import declare, finish, open_kernel_on, play, wait_for_activity
from tests.support.missions import INDEPENDENT

BUDGET = 5_000
"""Room for four scripted answers, so that the last turn outlives its question."""


async def test_a_coordinator_and_its_specialist_both_resume_after_the_runtime_restarts(
    private_opencode_server, scripted_model, tmp_path
):
    resumed = []

    async def script(turn):
        if "A restart" in turn.input:
            resumed.append(turn.session_id)
            if "Resume task docs" in turn.input:
                await scripted_model.wait_for(lambda: len(scripted_model.requests) >= 5)
                await turn.call("mission_report", outcome="completed", summary="Written.")
        elif "A report in mission" in turn.input:
            await finish(turn)
        else:
            if "<mission-task" not in turn.input:
                await declare(turn, "docs", executionMode=INDEPENDENT)
            await turn.hang()

    scripted_model.script = script
    (tmp_path / "project").mkdir()
    async with open_kernel_on(private_opencode_server, tmp_path) as kernel:
        mission = await play(await kernel.open_workspace(tmp_path / "project"))
        await scripted_model.wait_for(lambda: len(scripted_model.requests) == 3)
        await private_opencode_server.restart()
        finished = await mission.wait()
    assert finished.status == "completed"
    assert sorted(resumed) == sorted(actor.session_id for actor in finished.actors)


async def test_the_reason_of_a_turn_that_asked_no_model_outlasts_the_daemon(opencode_server, tmp_path):
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        mission = await (await kernel.open_workspace(tmp_path)).create_mission("Port the parser")
        model = {"model": {"providerID": "scripted", "id": "withdrawn"}}
        await opencode_server.api("POST", f"/api/session/{mission.coordinator}/model", model)
        await mission.play()
        await wait_for_activity(mission, lambda activity: activity.sessions and activity.sessions[0].failure)
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        mission = await (await kernel.open_workspace(tmp_path)).mission(mission.id)
        activity = await wait_for_activity(mission, lambda activity: activity.actors[0].state != "unknown")
    assert "scripted/withdrawn" in activity.sessions[0].failure


async def test_the_last_turn_is_asked_about_a_link_and_then_ended_by_its_budget(
    opencode_server, scripted_model, tmp_path
):
    may_spend = trio.Event()

    async def script(turn):
        await finish(turn)
        await may_spend.wait()
        while True:
            await turn.call("mission_inspect")

    scripted_model.script = script
    (tmp_path / "project").mkdir()
    async with open_kernel_on(opencode_server, tmp_path, gate=False) as kernel:
        workspace = await kernel.open_workspace(tmp_path / "project")
        mission = await play(workspace, budget=Budget(tokens=BUDGET))
        await scripted_model.wait_for(lambda: len(scripted_model.requests) == 2)  # The closing halt is over.
        field = {"key": "login", "type": "external", "url": "https://example.invalid/login"}
        form = {"title": "Sign in", "fields": [field]}
        await opencode_server.api("POST", f"/api/session/{mission.coordinator}/form", form)
        await wait_for_activity(mission, lambda activity: activity.needs_you)
        (item,) = await workspace.attention()
        assert item.fields[0].url == field["url"]
        await workspace.answer(item.id, {"login": True})

        may_spend.set()
        await wait_for_activity(mission, lambda activity: activity.actors[0].state == "idle")
        ended = await mission.snapshot()
    assert (ended.status, ended.usage.tokens > BUDGET) == ("completed", True)
