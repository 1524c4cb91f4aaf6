"""The Compare playbook with two ACP agents as the contestants."""

import json

from missiond import AcpAgent, Execution, Profiles
from tests.acp.support import FAKE_COMMAND, open_workspace, read_prompts, wait_until
from tests.playbooks.harness import ARTIFACTS, FINAL, make_completion, make_contract
from tests.support.missions import INDEPENDENT


async def test_each_side_runs_on_its_own_agent_and_the_judge_sees_neither_name(tmp_path, directory):
    runtimes = {name: AcpAgent(name, tmp_path, FAKE_COMMAND, environment={}) for name in ("alpha", "bravo")}
    roles = {"model-a": Execution(runtime="alpha"), "model-b": Execution(runtime="bravo")}
    async with open_workspace(tmp_path, directory, runtimes) as workspace:
        call_tool = workspace.backend.call_tool
        mission = await workspace.create_mission(
            "alpha or bravo?", template="compare", profiles=Profiles(roles=roles), environment={}
        )
        await mission.play()

        async def delegate_task(key, role, after=()):
            contract = make_contract(key, role, after, executionMode=INDEPENDENT)
            return (await call_tool(mission.coordinator, "delegate", contract))["tasks"][0]["actorSessionId"]

        sides = {
            "run-a": await delegate_task("run-a", "model-a"),
            "run-b": await delegate_task("run-b", "model-b"),
        }
        for key, session_id in sides.items():
            await call_tool(session_id, "report", make_completion(key))
        judge_id = await delegate_task("judge", "comparator", sides)
        judge_view = json.dumps(await call_tool(judge_id, "inspect", {}))
        await call_tool(judge_id, "report", make_completion("judge", ARTIFACTS["comparator"]))
        await wait_until(lambda: len(read_prompts(directory)) == 2)
        for runtime, session_id in zip(runtimes.values(), sides.values(), strict=True):
            await runtime.interrupt(session_id)
        await call_tool(mission.coordinator, "report", FINAL)

        finished = await mission.wait()

    assert (finished.status, [actor.runtime for actor in finished.actors]) == (
        "completed",
        [None, "alpha", "bravo", None],
    )
    assert ("alpha" in judge_view, "bravo" in judge_view) == (False, False)
