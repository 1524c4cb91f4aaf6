"""Families of any shape, created on the real OpenCode by a scripted model."""

import random
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import trio

from missiond.testing.scripted_model import Call, subagent

QUESTION = {"question": "Which?", "header": "Pick", "options": [{"label": "A", "description": "The first"}]}
LAUNCH_INTERVAL_S = 0.5
MAX_FAMILY_SIZE = 500
_CALLS_PER_ANSWER = 50


@dataclass(frozen=True)
class Plan:
    """What one session does: launch its children, and then perform `final_action`."""

    children: tuple[Plan, ...] = ()
    final_action: Literal["generate", "end", "ask", "run", "launch", "await"] = "generate"
    """Keep a model request open, end the turn, ask a question, run a shell, launch continuously, or
    call the children in the foreground."""
    finished_children: int = 0
    background_shell: bool = False
    specialists: tuple[Plan, ...] = ()
    """For a coordinator, the other roots of its mission."""

    def iter_plans(self):
        yield self
        for plan in (*self.children, *self.specialists):
            yield from plan.iter_plans()


def build_tree(*fan_out, parents="generate", leaves="generate", **options):
    if not fan_out:
        return Plan(final_action=leaves, **options)
    return Plan(
        (build_tree(*fan_out[1:], parents=parents, leaves=leaves, **options),) * fan_out[0],
        parents,
        **options,
    )


class Family:
    """The sessions of one plan. One that is woken after `is_complete` keeps a request open, which tests detect."""

    def __init__(self, family_script, plan):
        self.plan = plan
        self.roots = []
        self.sessions = {}
        self.is_complete = False
        self._family_script = family_script
        self._ready_count = 0
        self._all_ready = trio.Event()

    def make_prompt(self, plan=None):
        """Return the prompt that makes a session run `plan`, by default the root's."""
        return self._family_script.make_prompt(self, plan or self.plan)

    @property
    def requests(self):
        return [
            request for request in self._family_script.model.requests if request.session_id in self.sessions
        ]

    @property
    def open_requests(self):
        return [request for request in self.requests if request.closed_at is None]

    async def list_active(self, server):
        return self.sessions.keys() & await server.api("GET", "/api/session/active")

    async def start(self, workspace, server):
        """Return a running mission once it has all the sessions of this family."""
        mission = await workspace.create_mission(self.make_prompt())
        await mission.play()
        await self.wait_until_complete(server)
        return mission

    async def wait_until_complete(self, server):
        await self._all_ready.wait()
        while not await self._is_ready(server):  # noqa: ASYNC110 - read independently of missiond's own stream
            await trio.sleep(0.05)
        self.is_complete = True

    async def wait_for_late_children(self):
        """Return once launches have made the family a quarter larger."""
        planned = len(list(self.plan.iter_plans()))
        await self._family_script.model.wait_for(lambda: len(self.sessions) >= 1.25 * planned)

    async def list_shells(self, server):
        return await self._list_owned(server, "/api/shell", lambda shell: shell["metadata"].get("sessionID"))

    async def list_questions(self, server):
        return await self._list_owned(server, "/api/form", lambda form: form["sessionID"])

    async def _list_owned(self, server, path, get_session_id):
        directory = (await server.api("GET", f"/api/session/{self.roots[0]}"))["location"]["directory"]
        listed = await server.api("GET", path, directory=directory)
        return [each for each in listed if get_session_id(each) in self.sessions]

    async def _is_ready(self, server):
        action_counts = Counter(plan.final_action for plan in self.plan.iter_plans())
        background_shells = sum(plan.background_shell for plan in self.plan.iter_plans())
        return action_counts["launch"] or (
            len(await self.list_active(server)) == action_counts.total() - action_counts["end"]
            and len(self.open_requests) == action_counts["generate"]
            and len(await self.list_questions(server)) == action_counts["ask"]
            and len(await self.list_shells(server)) == action_counts["run"] + background_shells
        )

    async def run_plan(self, turn, plan):
        self.sessions[turn.session_id] = plan
        if turn.parent_id is None:
            self.roots.append(turn.session_id)
        if plan is _FINISHED_CHILD:
            return
        is_in_mission = (
            "mission_delegate" in turn.request.tools
        )  # else the other roots are started from outside
        for number, specialist in enumerate(plan.specialists if is_in_mission else ()):
            task = {"taskKey": f"task-{number}", "title": "Task", "role": "specialist"}
            mode = {"kind": "independent", "reason": "lifetime", "explanation": "It has a root of its own."}
            result = await turn.call(
                "mission_delegate", **task, brief=self.make_prompt(specialist), executionMode=mode
            )
            assert self.is_complete or result.error is None, result.error
        for start_index in range(0, plan.finished_children, _CALLS_PER_ANSWER):
            count = min(_CALLS_PER_ANSWER, plan.finished_children - start_index)
            await turn.call_all(*(subagent(self.make_prompt(_FINISHED_CHILD)) for _ in range(count)))
        if plan.background_shell:
            await turn.call("shell", command="sleep 600", background=True)
        launches = [
            subagent(self.make_prompt(child), background=plan.final_action != "await")
            for child in plan.children
        ]
        if launches and plan.final_action != "await":
            await turn.call_all(*launches)
        if plan is not _LATE_CHILD:
            self._ready_count += 1
            if self._ready_count == sum(1 for _ in self.plan.iter_plans()):
                self._all_ready.set()
        match plan.final_action:
            case "end":
                return
            case "await":
                await turn.call_all(*launches)
            case "ask":
                await turn.call_all(Call("question", {"questions": [QUESTION]}))
            case "run":
                await turn.call("shell", command="sleep 600")
            case "launch":
                await self._all_ready.wait()
                await trio.sleep(LAUNCH_INTERVAL_S * random.Random(turn.session_id).random())
                while len(self.sessions) < MAX_FAMILY_SIZE:
                    await turn.subagent(self.make_prompt(_LATE_CHILD), background=True)
                    await trio.sleep(LAUNCH_INTERVAL_S)
        while self._family_script.chunk_interval_s:
            await turn.stream("More. ")
            await trio.sleep(self._family_script.chunk_interval_s)
        await turn.hang()


_FINISHED_CHILD = Plan(final_action="end")
_LATE_CHILD = Plan()


class FamilyScript:
    """The script of a model that drives several families."""

    def __init__(self, model, chunk_interval_s=0):
        self.chunk_interval_s = chunk_interval_s
        self.model = model
        self._prompts = []
        self._families = {}
        model.script = self._script

    def add_family(self, plan):
        return Family(self, plan)

    def make_prompt(self, family, plan):
        self._prompts.append((family, plan))
        return f"Run plan-{len(self._prompts) - 1}."

    async def _script(self, turn):
        if family := self._families.get(turn.session_id):
            if family.is_complete:
                await turn.hang()
        elif prompt_ids := re.findall(r"plan-(\d+)", turn.input) or re.findall(
            r"plan-(\d+)", turn.request.text
        ):
            family, plan = self._prompts[
                max(map(int, prompt_ids))
            ]  # a specialist also receives the objective
            self._families[turn.session_id] = family
            await family.run_plan(turn, plan)
