"""A plan's worker leaves the gate when it is released. On the simulator."""

import pytest
import trio

from missiond.testing import SimulatedRuntime
from missiond.testing.simulator.gate import SimulatedGate
from tests.plans.support import PlanRun


@pytest.fixture
async def mission_runtime(mission_clock):
    return SimulatedRuntime(clock=mission_clock, gate=True)


async def test_a_request_between_the_release_and_the_withdrawal_is_admitted(
    mission_runtime, mission_workspace, monkeypatch
):
    withdrawn_ids, admitted_ids, admit = [], [], SimulatedGate.admit

    async def withdraw_slowly(_self, root_id, _listener):
        withdrawn_ids.append(root_id)
        await trio.sleep_forever()

    def record_admission(self, request):
        admitted_ids.append(request.session_id)
        admit(self, request)

    run = await PlanRun.start(mission_runtime, mission_workspace, "first", "second")
    worker = run.workers["first"]
    with monkeypatch.context() as patch:
        patch.setattr(SimulatedGate, "withdraw", withdraw_slowly)
        await run.answer("first")
        assert withdrawn_ids == [worker.id]
        patch.setattr(SimulatedGate, "admit", record_admission)
        worker.say()
        await trio.sleep(1)
    assert admitted_ids == [worker.id]
