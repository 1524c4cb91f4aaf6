import math
from collections import defaultdict

import pytest
import trio

from missiond.runtime.opencode import OpenCode
from missiond.testing import RuntimeConformance


class ScriptedStage:
    """Each session's script takes its next action from a queue."""

    def __init__(self, runtime, model, directory):
        self.runtime = runtime
        self.directory = str(directory)
        self._model = model
        self._actions = defaultdict(lambda: trio.open_memory_channel(math.inf))
        model.script = self._play

    async def _play(self, turn):
        while True:
            await turn.listen()
            action, taken = await self._actions[turn.session_id][1].receive()
            taken.set()
            await action(turn)

    async def _act(self, session_id, action):
        taken = trio.Event()
        self._actions[session_id][0].send_nowait((action, taken))
        await taken.wait()

    async def say(self, session_id, text):
        await self._act(session_id, lambda turn: turn.say(text))

    async def fail(self, session_id):
        await self._act(session_id, lambda turn: turn.fail(400))

    async def call_tool(self, session_id, tool, arguments):
        await self._act(session_id, lambda turn: turn.call(f"mission_{tool}", **arguments))

    async def model_is_asked(self, session_id):
        model = self._model
        await model.wait_for(lambda: any(request.session_id == session_id for request in model.open_requests))


class OpenCodeStage(ScriptedStage):
    def __init__(self, server, model, directory):
        super().__init__(OpenCode(server.url, password=server.password), model, directory)
        self._server = server

    async def launch(self, session_id, prompt, *, background, child_id):
        continued = {"sessionID": child_id} if child_id else {}
        await self._act(session_id, lambda turn: turn.subagent(prompt, background=background, **continued))

    async def start_shell(self, session_id, *, background):
        await self._act(
            session_id, lambda turn: turn.call("shell", command="sleep 170", background=background)
        )

    async def ask(self, session_id, question, options):
        choices = [{"label": option, "description": option} for option in options]
        questions = [{"question": question, "header": "Pick", "options": choices}]
        await self._act(session_id, lambda turn: turn.call("question", questions=questions))

    async def ask_permission(self, session_id):
        rule = {"action": "shell", "resource": "*", "effect": "ask"}
        await self._server.api("PATCH", f"/api/session/{session_id}", {"permissions": [rule]})
        await self._act(session_id, lambda turn: turn.call("shell", command="echo hello"))

    async def unload_location(self):
        await self._server.api("DELETE", "/api/debug/location", directory=self.directory)

    async def restart(self):
        await self._server.restart()


class TestOpenCode(RuntimeConformance):
    @pytest.fixture
    async def stage(self, opencode_server, scripted_model, tmp_path):
        return OpenCodeStage(opencode_server, scripted_model, tmp_path)
