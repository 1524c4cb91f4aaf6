import pytest

from tests.schedules.support import complete, create_schedule
from tests.supervision.conftest import announcements  # noqa: F401


@pytest.fixture
def runtime(mission_runtime):
    mission_runtime.set_script(complete)
    return mission_runtime


@pytest.fixture
async def schedule(mission_workspace, runtime):
    """Paused, and daily at 09:00 UTC. The clock starts at midnight on 1 January 2030."""
    return await create_schedule(mission_workspace)
