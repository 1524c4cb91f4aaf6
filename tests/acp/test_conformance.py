"""The runtime conformance suite on the real Claude Code, Codex and Gemini CLI."""

import pytest

from missiond.testing import RuntimeConformance
from tests.acp.support import AGENTS
from tests.kit import test_opencode_conformance as opencode


class AgentStage(opencode.ScriptedStage):
    def __init__(self, name, runtime, model, directory):
        super().__init__(runtime, model, directory)
        self._name = name

    async def fail(self, session_id):
        async def fail_every_attempt(turn):
            input_count = len(turn.request.inputs)
            while len(turn.request.inputs) == input_count:
                await turn.fail(400, retry=False)
                await turn.listen()

        await self._act(session_id, fail_every_attempt)

    async def ask_permission(self, session_id):
        escalation = {"sandbox_permissions": "require_escalated", "justification": "It writes a file."}
        options = escalation if self._name == "codex" else {}
        await self._act(session_id, lambda turn: turn.call("shell", command="touch ../outside", **options))


class TestAgents(RuntimeConformance):
    missing_capabilities = ("subagents", "shells", "forms", "depth", "gate")

    @pytest.fixture(params=AGENTS)
    async def stage(self, request, agents, scripted_model, tmp_path):
        (directory := tmp_path / "project").mkdir()
        variables = {"INITIAL_AGENT_MODE": "workspace-write"}
        runtime = await agents.create_runtime(request.param, tmp_path, variables=variables)
        return AgentStage(request.param, runtime, scripted_model, directory)
