import pytest
import trio

from missiond.testing import RuntimeConformance, SimulatedRuntime


class SimulatedStage:
    directory = "/simulated/project"

    def __init__(self, server, runtime=None):
        self.server = server
        self.runtime = runtime or server

    async def say(self, session_id, text):
        self.server[session_id].spend(0.002, 1_100)
        self.server[session_id].end_turn(text)

    async def fail(self, session_id):
        self.server[session_id].fail_turn()

    async def launch(self, session_id, prompt, *, background, child_id):
        child = child_id and self.server[child_id]
        self.server[session_id].launch(prompt, background=background, child=child)

    async def start_shell(self, session_id, *, background):
        self.server[session_id].start_shell(background=background)

    async def ask(self, session_id, question, options):
        self.server[session_id].ask(question, options)

    async def ask_permission(self, session_id):
        self.server[session_id].ask_permission()

    async def call_tool(self, session_id, tool, arguments):
        await self.server[session_id].call(tool, arguments)

    async def model_is_asked(self, session_id):
        await trio.lowlevel.checkpoint()
        assert self.server[session_id].active
        assert not self.server[session_id].waits

    async def unload_location(self):
        self.server.unload_location(self.directory)

    async def restart(self):
        self.server.restart()


class TestSimulator(RuntimeConformance):
    missing_capabilities = ("gate",)

    @pytest.fixture
    async def stage(self, mission_runtime):
        return SimulatedStage(mission_runtime)


class TestSimulatorWithGate(RuntimeConformance):
    @pytest.fixture
    async def stage(self):
        return SimulatedStage(SimulatedRuntime(gate=True))
