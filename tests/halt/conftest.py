import logging

import pytest


@pytest.fixture
async def runtime(mission_runtime):
    return mission_runtime


@pytest.fixture
async def kernel(mission_kernel):
    return mission_kernel


@pytest.fixture
async def mission(mission_workspace):
    """A running mission, whose coordinator is in its first turn."""
    mission = await mission_workspace.create_mission("Port the parser")
    await mission.play()
    return mission


@pytest.fixture
async def coordinator(runtime, mission):
    return runtime[mission.coordinator]


@pytest.fixture(autouse=True)
def no_actor_crashes(caplog):
    """A supervisor would restart it, and the test could pass all the same."""
    yield
    assert [
        record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR
    ] == []
