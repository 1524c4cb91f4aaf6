"""A deadline test with missiond's fixtures: 50 seconds of virtual time, in a few milliseconds."""

import trio


async def test_stop_ends_on_time_when_a_subagent_hangs(mission_workspace, mission_runtime):
    mission = await mission_workspace.create_mission("Port the parser")
    await mission.play()
    coordinator = mission_runtime[mission.coordinator]
    stuck, *_ = coordinator.grow([4, 3])
    mission_runtime.faults.hang("interrupt", session=stuck.id)

    began = trio.current_time()
    stopped = await mission.stop()

    assert trio.current_time() - began == 50
    (receipt,) = stopped.control.receipts
    assert not receipt.descendants.complete
    assert receipt.descendants.unconfirmed_sessions == [stuck.id]
    assert mission_runtime.busy == [stuck]
