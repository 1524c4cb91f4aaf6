"""Whole missions on the real OpenCode. Only the model is scripted."""

import json
import re

import pytest
import trio

import missiond
from missiond import Budget, OpenCode
from missiond.testing.scripted_model import Call, subagent
from tests.support.missions import make_contract

TOOLS = {
    f"mission_{name}"
    for name in ("inspect", "delegate", "revise", "report", "briefing", "interrupt", "prepare")
}


def open_kernel_on(server, tmp_path, **options):
    return missiond.open_kernel(tmp_path / "data", runtime=OpenCode(server.url, server.password, **options))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
async def workspace(opencode_server, tmp_path, project):
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        yield await kernel.open_workspace(project)


async def play(workspace, objective="Port the parser", **options):
    mission = await workspace.create_mission(objective, **options)
    await mission.play()
    return mission


async def declare(turn, key, **more):
    terms = make_contract(key, **more)
    return (await turn.call("mission_delegate", taskKey=terms.pop("key"), **terms)).json()


def finish(turn):
    return turn.call("mission_report", final=True, outcome="completed", summary="The parser is ported.")


async def wait_for_activity(mission, condition):
    async with mission.signals() as signals:
        while not condition(activity := await mission.activity()):
            await anext(signals)
    return activity


async def test_parallel_tasks_a_grandchild_a_dependent_task_and_a_final_report(
    scripted_model, workspace, project
):
    active_sessions, may_answer, all_reported, may_finish = set(), trio.Event(), trio.Event(), trio.Event()
    all_active = trio.Event()
    frontiers = []

    async def worker(turn):
        name = re.search(r"task=(\w+)|(grandchild)", turn.input).group().removeprefix("task=")
        if name == "lexer":
            return await turn.subagent("Be a grandchild.")
        active_sessions.add(name)
        if active_sessions == {"grandchild", "tokens"}:
            all_active.set()
        await may_answer.wait()
        await turn.call("shell", command=f"touch {name}")
        return f"{name} is done."

    async def script(turn):
        if turn.parent_id:
            return await worker(turn)
        plan = {key: await declare(turn, key) for key in ("lexer", "tokens")}
        plan["parser"] = await declare(turn, "parser", blockedBy=["lexer", "tokens"])
        for wave in (["lexer", "tokens"], ["parser"]):
            answers = await turn.call_all(*(subagent(plan[key]["assignmentPrompt"]) for key in wave))
            frontiers.append((await turn.call("mission_inspect")).json()["mission"]["frontier"])
            for key, answer in zip(wave, answers, strict=True):
                await turn.call("mission_report", taskKey=key, outcome="completed", summary=answer)
        all_reported.set()
        await may_finish.wait()
        await finish(turn)
        return "Finished."

    scripted_model.script = script
    mission = await workspace.create_mission("Port the parser")
    assert ((await mission.snapshot()).run_state, scripted_model.requests) == ("prepared", [])
    await mission.play()

    await all_active.wait()
    activity = await wait_for_activity(mission, lambda now: len(now.sessions) == 4 and len(now.tasks) == 2)
    assert {key: (task.active, task.usage.sessions) for key, task in activity.tasks.items()} == {
        "lexer": (True, 2),
        "tokens": (True, 1),
    }
    may_answer.set()
    await all_reported.wait()
    every_task_done = await mission.snapshot()
    assert ({task.status for task in every_task_done.tasks}, every_task_done.status) == (
        {"completed"},
        "active",
    )
    assert frontiers == [["lexer", "tokens"], ["parser"]]

    may_finish.set()
    ended = await mission.wait()
    assert (ended.status, ended.summary, ended.control.complete) == (
        "completed",
        "The parser is ported.",
        True,
    )
    assert "grandchild is done." in ended.task("lexer").report.summary
    assert {path.name for path in project.iterdir()} == {"grandchild", "tokens", "parser"}


async def test_tools_are_there_on_the_first_turn_and_after_a_reload(
    opencode_server, scripted_model, workspace, project
):
    read = []

    async def script(turn):
        read.append((await turn.call("mission_inspect")).json()["mission"]["id"])

    scripted_model.script = script
    mission = await play(workspace)
    await wait_for_activity(mission, lambda now: read and now.actors[0].state == "idle-without-report")
    await opencode_server.api("POST", "/api/location/reload", directory=project)
    await mission.say("Look again.")
    await scripted_model.wait_for(lambda: len(scripted_model.requests) == 4)
    await wait_for_activity(mission, lambda now: now.actors[0].state == "idle-without-report")
    assert read == [mission.id] * 2
    assert all(
        set(request.tools) >= TOOLS and mission.id in request.system for request in scripted_model.requests
    )


async def test_a_subagent_a_unrelated_session_and_malformed_input_are_refused(
    opencode_server, scripted_model, workspace, tmp_path
):
    error_codes = {}
    done = trio.Event()

    async def script(turn):
        if turn.parent_id or "stranger" in turn.input:
            who = "child" if turn.parent_id else "stranger"
            error_codes[who] = (await turn.call("mission_inspect", missionID=mission.id)).error
            if who == "stranger":
                done.set()
            return
        await turn.subagent("Try the tools.")
        error_codes["unknown"] = (
            await turn.call("mission_delegate", taskKey="ab", title="T", brief="B", role="rr", budget=1)
        ).error
        error_codes["blank"] = (
            await turn.call("mission_delegate", taskKey="ab", title="T", brief=" ", role="rr")
        ).error

    scripted_model.script = script
    mission = await workspace.create_mission("Port the parser")
    revision = (await mission.play()).revision
    await wait_for_activity(mission, lambda now: "blank" in error_codes)
    (tmp_path / "other").mkdir()
    neighbour = await (await workspace.backend.open_workspace(tmp_path / "other")).create_mission("Other")
    await opencode_server.api(
        "POST", f"/api/session/{neighbour.coordinator}/prompt", {"text": "You are a stranger."}
    )
    await done.wait()

    assert "mission_inspect" in error_codes.pop("child"), "a subagent is not offered the tool"
    codes = {who: json.loads(error)["code"] for who, error in error_codes.items()}
    assert codes == {
        "stranger": "mission-not-found",
        "unknown": "invalid-input",
        "blank": "invalid-input",
    }
    assert "`budget`" in error_codes["unknown"]
    assert "`brief`" in error_codes["blank"]
    assert (await mission.snapshot()).revision == revision


async def read_whole(turn, first):
    pages = [first.json()]
    for numbers in (
        range(start, min(start + 25, pages[0]["pages"] + 1)) for start in range(2, pages[0]["pages"] + 1, 25)
    ):
        pages += [
            result.json()
            for result in await turn.call_all(*(Call("mission_inspect", {"page": n}) for n in numbers))
        ]
    return json.loads("".join(page["text"] for page in pages))


async def test_the_largest_contract_and_the_largest_map_reach_the_model_whole(scripted_model, workspace):
    widest, seen, done = "&" * 20_000, {}, trio.Event()

    async def script(turn):
        if turn.request.session_id != mission.coordinator:
            seen["assignment"] = turn.input
            return
        declared = await turn.call(
            "mission_delegate", taskKey="widest", title="&" * 240, brief=widest, role="specialist"
        )
        seen["contract"] = await read_whole(turn, declared)
        independent = {"kind": "independent", "reason": "lifetime", "explanation": "Long."}
        await declare(turn, "sent", brief=widest, executionMode=independent)
        for number in range(94):
            terms = {
                "taskKey": f"task-{number}",
                "title": "T" * 240,
                "brief": "é" * 20_000,
                "role": "specialist",
            }
            await workspace.backend.call_tool(mission.coordinator, "delegate", terms)
        seen["map"] = await read_whole(turn, await turn.call("mission_inspect"))
        done.set()

    scripted_model.script = script
    mission = await workspace.create_mission(widest, notes=widest)
    await mission.play()
    await done.wait()
    assert seen["contract"]["assignmentPrompt"].count("&amp;" * 20_000) == 2
    assert seen["assignment"].count("&amp;" * 20_000) == 2
    assert [task["brief"] for task in seen["map"]["mission"]["tasks"]] == [
        task.brief for task in (await mission.snapshot()).tasks
    ]
    assert len(seen["map"]["mission"]["tasks"]) == 96


async def test_after_a_compaction_the_coordinator_still_has_its_role(
    opencode_server, scripted_model, workspace
):
    dispositions, compacted, done = [], trio.Event(), trio.Event()

    async def script(turn):
        if turn.parent_id:
            await turn.hang()
        for key in ("one", "two", "three"):
            declared = await declare(turn, key)
            dispositions.append(declared["disposition"])
            if declared["disposition"] == "declared":
                await turn.subagent(declared["assignmentPrompt"], background=True)
        if compacted.is_set():
            done.set()

    scripted_model.script = script
    mission = await play(workspace)
    await wait_for_activity(mission, lambda now: len(now.tasks) == 3 and now.actors[0].state == "background")
    revision = (await mission.snapshot()).revision
    await opencode_server.api("POST", f"/api/session/{mission.coordinator}/compact", {})
    await scripted_model.wait_for_request(lambda request: request.kind == "compaction")
    compacted.set()
    await mission.say("How is it going?")
    await done.wait()
    last = scripted_model.requests_of(mission.coordinator)[-1]
    assert ("Port the parser" in last.system, mission.id in last.system) == (True, True)
    assert (dispositions, (await mission.snapshot()).revision) == (
        ["declared"] * 3 + ["existing"] * 3,
        revision,
    )
    await mission.stop()


async def test_without_the_gate_a_family_that_doubles_is_paused_by_its_budget_and_counted_exactly(
    opencode_server, scripted_model, tmp_path, project
):
    # One answer at a time, so that the family grows at the runtime's pace however loaded the machine is.
    thinking = trio.Lock()

    async def script(turn):
        async with thinking:
            await turn.call_all(*(subagent("Launch two more.", background=True) for _ in range(2)))
        await turn.hang()

    scripted_model.script = script
    async with open_kernel_on(opencode_server, tmp_path, gate=False) as kernel:
        mission = await play(await kernel.open_workspace(project), budget=Budget(sessions=50))
        paused = await mission.wait(lambda now: now.pause_reason == "budget" and not now.control.pending)
        assert paused.control.complete
        await scripted_model.wait_for_open(0)

    sessions = await opencode_server.api("GET", "/api/session?limit=1000")
    assert 50 < len(sessions) < 100
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        mission = await (await kernel.open_workspace(project)).mission(mission.id)
        await wait_for_activity(mission, lambda now: now.actors[0].state == "idle")
        usage = (await mission.snapshot()).usage
    assert usage.sessions == len(sessions)
    assert (
        usage.tokens
        == sum(s["tokens"][kind] for s in sessions for kind in ("input", "output", "reasoning"))
        > 0
    )
    assert usage.cost == pytest.approx(sum(session["cost"] for session in sessions))


async def test_a_mission_outlives_its_runtime_and_so_does_its_question(
    private_opencode_server, scripted_model, tmp_path, project
):
    async def script(turn):
        if "Blue" in turn.input:
            await turn.call("mission_report", taskKey="lexer", outcome="completed", summary="Blue it is.")
            await finish(turn)
        elif len(turn.request.inputs) == 1:
            await declare(turn, "lexer")
            await turn.hang()
        else:
            await turn.call("question", questions=[{"question": "Colour?", "header": "Pick", "options": []}])

    scripted_model.script = script
    async with open_kernel_on(private_opencode_server, tmp_path) as kernel:
        workspace = await kernel.open_workspace(project)
        mission = await play(workspace)
        await scripted_model.wait_for(lambda: len(scripted_model.requests) == 2)
        await private_opencode_server.restart()
        await wait_for_activity(mission, lambda now: now.needs_you)
        await private_opencode_server.restart()
        await wait_for_activity(mission, lambda now: now.actors[0].state == "idle")
        (question,) = await workspace.attention()
        assert question.state == "kept"
        await workspace.answer(question.id, {"q0": "Blue"})
        assert (await mission.wait()).status == "completed"
    assert len(scripted_model.requests[-1].inputs) == 3


async def test_a_refused_turn_shows_the_providers_reason(scripted_model, workspace):
    async def script(turn):
        await turn.fail(401, "That key is not valid.")

    scripted_model.script = script
    activity = await wait_for_activity(
        await play(workspace), lambda now: now.sessions and now.sessions[0].failure
    )
    assert "That key is not valid." in activity.sessions[0].failure
