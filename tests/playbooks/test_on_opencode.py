"""Every playbook on the real OpenCode. Only the model is scripted."""

import json
import re
from contextlib import asynccontextmanager

import pytest
import trio

import missiond
from missiond.rules.prompts import parse_header
from missiond.runtime.opencode import OpenCode
from missiond.testing import Call, IsolatedOpenCode
from missiond_protocol.errors import MissionError
from missiond_protocol.selection import Execution, ModelRef, Profiles
from tests.playbooks.harness import (
    ARTIFACTS,
    DEBUG_CHAIN,
    FINAL,
    INDEPENDENT,
    make_completion,
    make_contract,
    make_reuse_mode,
)

CONTESTANTS = {"model-a": "deep", "model-b": "unpriced"}
PLANS = {
    "custom": [("build", "builder", [])],
    "debug": DEBUG_CHAIN,
    "wayfinder": [("ground", "cartographer", []), ("store", "decision", ["ground"])],
    "delivery": [("request", "business-analyst", []), ("slice", "developer", ["request"])],
    "compare": [
        ("run-a", "model-a", []),
        ("run-b", "model-b", []),
        ("judge", "comparator", ["run-a", "run-b"]),
    ],
}
OPTIONS = [{"label": "SQLite", "description": "One file"}]
QUESTION = Call(
    "question", {"questions": [{"question": "Which store?", "header": "store", "options": OPTIONS}]}
)


@pytest.fixture(scope="module")
def shared_default_server(scripted_model_listener, tmp_path_factory):
    """With OpenCode's own agents, permissions and depth."""
    home, port = tmp_path_factory.mktemp("opencode"), scripted_model_listener.getsockname()[1]
    server = IsolatedOpenCode(home, port, permissive=False)
    trio.run(server.start)
    yield server
    server.kill()


@pytest.fixture
async def default_server(shared_default_server, scripted_model):
    try:
        yield shared_default_server
    finally:
        with trio.fail_after(60, shield=True):
            await shared_default_server.reset()


@asynccontextmanager
async def open_project(server, tmp_path):
    (tmp_path / "project").mkdir(exist_ok=True)
    async with missiond.open_kernel(
        tmp_path / "data", runtime=OpenCode(server.url, server.password)
    ) as kernel:
        yield await kernel.open_workspace(tmp_path / "project")


async def wait_for_question(mission, other_than=None):
    async with mission.signals() as signals:
        while not (items := [item for item in await mission.attention() if item.id != other_than]):
            await anext(signals)
        return items[0]


async def wait_for_final_report(mission, model):
    """Return the final map, once the coordinator has received the result of its final report."""
    await model.wait_for_request(lambda request: '"disposition":"finished"' in request.text)
    return await mission.wait()


async def call_successfully(turn, tool, arguments):
    result = await turn.call(tool, **arguments)
    assert not result.error
    return result.json()


def make_team_script(plan, task_mode):
    """Build a script for the coordinator and all its workers."""
    roles = {key: role for key, role, _ in plan}
    sessions = {}

    async def script(turn):
        if assigned := parse_header(turn.input):
            key = assigned[1]
            sessions[key] = turn.session_id
            if turn.parent_id:
                await turn.say(json.dumps(ARTIFACTS.get(roles[key])))
                return
            for arguments in ({}, {"catalog": True}, {"list": True}, {"taskKey": plan[0][0]}):
                await call_successfully(turn, "mission_inspect", arguments)
            await call_successfully(turn, "mission_report", make_completion(key, ARTIFACTS.get(roles[key])))
            await turn.say("Reported.")
            return
        for step in plan:
            await (run_native if task_mode == "native" else run_independent)(turn, *step)
        await call_successfully(turn, "mission_report", FINAL)

    async def run_native(turn, key, role, after):
        mode = make_reuse_mode("fix" if role == "resolver" else None)
        task = await call_successfully(
            turn, "mission_delegate", make_contract(key, role, after, executionMode=mode)
        )
        artifact = None
        if role == "decision":
            await turn.call_all(QUESTION)
        else:
            continued = {"sessionID": sessions["fix"]} if role == "resolver" else {}
            answer = await turn.call(
                "subagent", prompt=task["assignmentPrompt"], **task["launch"], **continued
            )
            artifact = json.loads(answer.splitlines()[1])
        await call_successfully(turn, "mission_report", make_completion(key, artifact))

    async def run_independent(turn, key, role, after):
        target = {"targetSessionID": sessions["fix"]} if role == "resolver" else {}
        await call_successfully(
            turn, "mission_delegate", make_contract(key, role, after, executionMode=INDEPENDENT, **target)
        )
        await turn.say("Waiting for the report.")
        assert f"task {key}, from " in await turn.listen()

    return script, sessions


@pytest.mark.parametrize("task_mode", ["native", "independent"])
@pytest.mark.parametrize("template", PLANS)
async def test_a_playbook_runs_to_completion_under_the_default_agents(
    default_server, scripted_model, tmp_path, template, task_mode
):
    scripted_model.script, sessions = make_team_script(PLANS[template], task_mode)
    models = {
        role: Execution(model=ModelRef(provider_id="scripted", id=id)) for role, id in CONTESTANTS.items()
    }
    async with open_project(default_server, tmp_path) as workspace:
        mission = await workspace.create_mission(
            "Is deep better than unpriced?",
            notes="My money is on deep.",
            template=template,
            task_mode=task_mode,
            profiles=Profiles(roles=models) if template == "compare" else None,
        )
        await mission.play()
        if (template, task_mode) == ("wayfinder", "native"):
            await workspace.answer((await wait_for_question(mission)).id, {"q0": "SQLite"})
        ended = await wait_for_final_report(mission, scripted_model)

    assert ended.status == "completed"
    assert {task.key: task.status for task in ended.tasks} == {
        key: "completed" for key, _, _ in PLANS[template]
    }
    if template == "debug":
        assert [ended.task(key).report.artifact for key, _, _ in DEBUG_CHAIN] == list(ARTIFACTS.values())[:6]
        assert sessions["resolve"] == sessions["fix"]
        assert len(set(sessions.values())) == 5
    if template == "compare":
        check_fair_and_blind({key: scripted_model.requests_of(session) for key, session in sessions.items()})


def check_fair_and_blind(requests):
    assert [{each.model for each in requests[key]} for key in ("run-a", "run-b")] == [{"deep"}, {"unpriced"}]
    a, b = (requests[key][0].input.partition("\n")[2] for key in ("run-a", "run-b"))
    assert "<brief>\nDo it.\n</brief>" in a
    assert a.replace("run-a", "run-b").replace("model-a", "model-b") == b
    assert requests["judge"]
    for request in requests["judge"]:
        assert re.findall(r".{0,40}\b(?:deep|unpriced|money)\b.{0,40}", json.dumps(request.body)) == []


async def test_a_subagents_question_can_prove_the_decision(opencode_server, scripted_model, tmp_path):
    async def script(turn):
        if turn.parent_id:
            await turn.call_all(QUESTION)
            return
        task = await call_successfully(turn, "mission_delegate", make_contract("store", "decision"))
        await turn.subagent(task["assignmentPrompt"])
        await call_successfully(turn, "mission_report", make_completion("store"))
        await call_successfully(turn, "mission_report", FINAL)

    scripted_model.script = script
    async with open_project(opencode_server, tmp_path) as workspace:
        mission = await workspace.create_mission("Choose a store", template="wayfinder")
        await mission.play()
        question = await wait_for_question(mission)
        await workspace.answer(question.id, {"q0": "Something else"})
        proof = (await wait_for_final_report(mission, scripted_model)).task("store").report.artifact

    assert (proof["question"], proof["answer"]) == ("Which store?", "Something else")
    assert proof["provenance"]["sessionID"] == question.session_id != mission.coordinator
    assert proof["provenance"]["nativeCall"]["parentSessionID"] == mission.coordinator


async def test_only_an_answer_through_missiond_decides_and_it_outlasts_restarts(
    default_server, scripted_model, tmp_path
):
    async def ask_twice(turn):
        await call_successfully(turn, "mission_delegate", make_contract("store", "decision"))
        for _ in range(2):
            await turn.call("question", **QUESTION.arguments)
        await turn.say("I have the answer.")

    async def assert_report_rejected(workspace, mission):
        before = (await mission.snapshot()).revision
        with pytest.raises(MissionError, match="No person has answered task store in missiond") as raised:
            await workspace.backend.call_tool(mission.coordinator, "report", make_completion("store"))
        assert (raised.value.code, (await mission.snapshot()).revision) == ("policy-unqualified", before)

    def count_read_answers():
        return sum(
            "User has answered" in result for result in scripted_model.requests[-1].tool_results.values()
        )

    scripted_model.script = ask_twice
    async with open_project(default_server, tmp_path) as workspace:
        mission = await workspace.create_mission("Choose a store", template="wayfinder")
        await mission.play()
        first = await wait_for_question(mission)
        await assert_report_rejected(workspace, mission)

        reply_path = f"/api/session/{mission.coordinator}/form/{first.id}/reply"
        await default_server.api("POST", reply_path, {"answer": {"q0": "A model's guess"}})
        second = await wait_for_question(mission, other_than=first.id)
        await assert_report_rejected(workspace, mission)

        await workspace.answer(second.id, {"q0": "SQLite"})
        await scripted_model.wait_for(lambda: count_read_answers() == 2)

    async def file_reports(turn):
        await call_successfully(turn, "mission_report", make_completion("store"))
        await call_successfully(turn, "mission_report", FINAL)

    await default_server.restart()
    scripted_model.script = file_reports
    async with open_project(default_server, tmp_path) as workspace:
        mission = await workspace.mission(mission.id)
        await mission.say("Carry on.")
        proof = (await wait_for_final_report(mission, scripted_model)).task("store").report.artifact

    assert (proof["answer"], proof["provenance"]["formID"]) == ("SQLite", second.id)
