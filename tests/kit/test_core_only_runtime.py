"""A runtime with only the mandatory core passes the core conformance tests and can run a mission."""

import pytest
import trio

import missiond
from missiond.journal.sqlite import SqliteStore
from missiond.runtime.interface import CAPABILITY_METHODS, Runtime
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.missions import DeleteMission
from missiond_protocol.api.workspaces import SetSubagentDepth
from tests.kit import test_simulator_conformance as simulator
from tests.support.missions import expect_error


class CoreOnlyRuntime(Runtime):
    """Exposes only the core of a simulated runtime."""

    is_local = True

    def __init__(self, server):
        self.server = server

    def attach(self, host):
        return self.server.attach(host)

    def events(self):
        return self.server.events()

    async def read_catalog(self, directory):
        return await self.server.read_catalog(directory)

    async def create_session(self, session_id, *, directory, **options):
        await self.server.offer_tools(directory)
        return await self.server.create_session(session_id, directory=directory, **options)

    async def get_session(self, session_id):
        return await self.server.get_session(session_id)

    async def send(self, session_id, message):
        return await self.server.send(session_id, message)

    async def interrupt(self, session_id):
        return await self.server.interrupt(session_id)

    async def list_active_sessions(self):
        return await self.server.list_active_sessions()

    async def read_transcript(self, session_id, **options):
        return await self.server.read_transcript(session_id, **options)


class TestCoreOnly(simulator.TestSimulator):
    missing_capabilities = (*CAPABILITY_METHODS, "gate")

    @pytest.fixture
    async def stage(self, mission_runtime):
        return simulator.SimulatedStage(mission_runtime, CoreOnlyRuntime(mission_runtime))


async def test_capabilities_are_derived_from_the_overridden_methods(mission_runtime):
    class WithInbox(CoreOnlyRuntime):
        list_inbox = SimulatedRuntime.list_inbox
        cancel_input = SimulatedRuntime.cancel_input
        list_shells = SimulatedRuntime.list_shells  # without end_shell

    assert CoreOnlyRuntime(mission_runtime).capabilities == set()
    assert WithInbox(mission_runtime).capabilities == {"inbox"}
    # Otherwise the conformance suite would skip tests for these two.
    assert mission_runtime.capabilities == set(CAPABILITY_METHODS)
    assert missiond.OpenCode("http://127.0.0.1:1").capabilities == {*CAPABILITY_METHODS, "gate"}


@pytest.fixture
async def workspace(tmp_path, mission_runtime):
    (tmp_path / "project").mkdir()
    store = SqliteStore(tmp_path / "journal.db", blocking=False)
    async with missiond.open_kernel(
        tmp_path, runtime=CoreOnlyRuntime(mission_runtime), journal=store, clock=mission_runtime.clock
    ) as kernel:
        yield await kernel.open_workspace(tmp_path / "project")


async def start_with_specialist(workspace, runtime):
    mission = await workspace.create_mission("Port the parser")
    await mission.play()
    coordinator = runtime[mission.coordinator]
    mode = {"kind": "independent", "reason": "lifetime", "explanation": "The runtime has no subagents."}
    task = {"taskKey": "lexer", "title": "Lexer", "brief": "Port it.", "role": "developer"}
    await coordinator.call("delegate", task | {"executionMode": mode})
    return mission, coordinator, runtime[(await mission.snapshot()).task("lexer").actor_session_id]


async def test_a_mission_pauses_resumes_and_completes(workspace, mission_runtime):
    mission, coordinator, specialist = await start_with_specialist(workspace, mission_runtime)

    assert (await mission.pause()).control.complete
    await trio.sleep(600)
    assert mission_runtime.busy == []

    await mission.play()
    assert (coordinator.active, specialist.active) == (True, True)
    coordinator.end_turn("Waiting.")
    await specialist.call("report", {"outcome": "completed", "summary": "The lexer is ported."})
    await trio.sleep(1)
    assert "The lexer is ported." in coordinator.received[-1].text
    await coordinator.call("report", {"final": True, "outcome": "completed", "summary": "Done."})
    assert (await mission.wait()).status == "completed"


async def test_stop_interrupts_every_root_and_does_not_claim_to_have_checked_processes(
    workspace, mission_runtime
):
    mission, _, _ = await start_with_specialist(workspace, mission_runtime)

    control = (await mission.stop()).control

    await trio.sleep(600)
    assert mission_runtime.busy == []
    assert (len(control.receipts), control.complete, control.only_processes_unverified) == (2, False, True)


async def test_deletion_retains_the_sessions_and_the_depth_cannot_be_set(workspace, mission_runtime):
    mission, _, specialist = await start_with_specialist(workspace, mission_runtime)
    perform = workspace.backend.perform

    deleted = await perform(
        DeleteMission(
            workspace_id=workspace.id, mission_id=mission.id, request_id="one", delete_managed_sessions=True
        )
    )

    assert (deleted.cleanup.retained, specialist.id in mission_runtime) == (1, True)
    with expect_error("depth-unavailable"):
        await perform(SetSubagentDepth(workspace_id=workspace.id, depth=2, expectation=""))
