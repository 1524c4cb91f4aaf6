"""Short ways to say what a coordinator does, for tests on the simulator."""

from contextlib import asynccontextmanager

import pytest
from trio.testing import wait_all_tasks_blocked

from missiond import MissionError

INDEPENDENT = {"kind": "independent", "reason": "lifetime", "explanation": "It runs long."}


def make_contract(key, **more):
    return {"key": key, "title": key.title(), "brief": f"Do {key}.", "role": "specialist", **more}


class Coordinator:
    def __init__(self, kernel, mission):
        self.kernel = kernel
        self.mission = mission
        self.id = mission.coordinator

    async def call(self, tool, **arguments):
        return await self.kernel.call_tool(self.id, tool, arguments)

    async def delegate(self, key, **more):
        terms = make_contract(key, **more)
        return await self.call("delegate", taskKey=terms.pop("key"), **terms)

    async def dispatch(self, key, **more):
        """Returns the specialist's session id."""
        return (await self.delegate(key, executionMode=INDEPENDENT, **more))["tasks"][0]["actorSessionId"]

    async def report_subagent_task(self, key, outcome="completed", summary="Done.", **more):
        return await self.call("report", taskKey=key, outcome=outcome, summary=summary, **more)

    async def revise(self, **changes):
        revision = (await self.mission.snapshot()).revision
        defaults = {"expectedRevision": revision, "requestID": f"at-{revision}", "reason": "Things changed."}
        return await self.call("revise", **defaults | changes)

    async def retire(self, *keys):
        return await self.revise(retireTasks=[{"taskKey": key} for key in keys])

    async def finish(self, outcome="completed"):
        return await self.call("report", final=True, outcome=outcome, summary="All done.")

    async def get_statuses(self):
        return {task.key: task.status for task in (await self.mission.snapshot()).tasks}

    @asynccontextmanager
    async def expect_rejection(self, code, message=None):
        """The block is refused with this code, and this very text if one is given, and writes nothing."""
        await wait_all_tasks_blocked()
        before = await self.mission.snapshot()
        with pytest.raises(MissionError) as refusal:
            yield
        assert refusal.value.code == code, refusal.value.message
        assert refusal.value.message == (message or refusal.value.message)
        assert await self.mission.snapshot() == before


async def report_as(kernel, session_id, outcome="completed", summary="Specialist done.", **more):
    return await kernel.call_tool(session_id, "report", {"outcome": outcome, "summary": summary, **more})


async def start_mission(kernel, workspace, objective="Port the parser", **options):
    mission = await workspace.create_mission(objective, **options)
    await mission.play()
    await wait_all_tasks_blocked()
    return Coordinator(kernel, mission)


def expect_error(code):
    return pytest.raises(MissionError, check=lambda error: error.code == code)
