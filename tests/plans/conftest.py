from functools import partial

import pytest

from tests.plans.support import PlanRun, init_repository


@pytest.fixture
def run_plan(mission_runtime, mission_workspace):
    return partial(PlanRun.start, mission_runtime, mission_workspace)


@pytest.fixture
async def root(mission_workspace):
    return init_repository(mission_workspace.directory)
