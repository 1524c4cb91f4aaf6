from functools import partial

import pytest

from tests.support.missions import start_mission


@pytest.fixture
def start(mission_kernel, mission_workspace):
    """Creates and plays a mission on the simulator, and gives its coordinator."""
    return partial(start_mission, mission_kernel, mission_workspace)


@pytest.fixture
async def coordinator_client(start):
    return await start()
