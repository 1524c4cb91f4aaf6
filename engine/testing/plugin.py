"""Pytest fixtures. They need pytest-trio, and a test that uses one runs on the virtual clock.

Pytest loads this module in every project that has missiond installed, so each fixture imports what it needs.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pathlib import Path

    from ..api.handles import Workspace
    from ..common.settings import Settings
    from .clock import VirtualWallClock
    from .simulator.daemon import SimulatedDaemon
    from .simulator.runtime import SimulatedRuntime

pytest_plugins = ["missiond.testing.opencode_fixtures"]
pytest.register_assert_rewrite("missiond.testing.runtime_conformance", "missiond.testing.store_conformance")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # pytest-trio takes its clock only from a test's own arguments, so a fixture cannot ask for one.
    for item in items:
        if "mission_clock" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.trio(run=_run_on_virtual_time), append=False)


def _run_on_virtual_time(test: Callable[[], Awaitable[object]], *, clock: Any, **options: Any) -> object:
    import trio.testing

    return trio.run(test, clock=clock or trio.testing.MockClock(autojump_threshold=0), **options)


@pytest.fixture
async def mission_clock() -> VirtualWallClock:
    """The wall clock of the runtime and the kernel. It follows the virtual one."""
    from .clock import VirtualWallClock

    return VirtualWallClock()


@pytest.fixture
async def mission_runtime(mission_clock: VirtualWallClock) -> AsyncIterator[SimulatedRuntime]:
    """A simulated runtime. An exception that escapes a script fails the test."""
    from .simulator.runtime import SimulatedRuntime

    runtime = SimulatedRuntime(clock=mission_clock)
    yield runtime
    runtime.raise_script_errors()


@pytest.fixture
def mission_settings() -> Settings:
    """Override this fixture to give the kernel other settings."""
    from ..common.settings import Settings

    return Settings()


@pytest.fixture
async def mission_kernel(
    mission_runtime: SimulatedRuntime, mission_settings: Settings, tmp_path: Path
) -> AsyncIterator[SimulatedDaemon]:
    """A kernel on the simulated runtime, with its journal in memory. It can `crash` and `restart`."""
    from .simulator.daemon import open_simulated_daemon

    async with open_simulated_daemon(tmp_path / "missiond", mission_runtime, mission_settings) as daemon:
        yield daemon


@pytest.fixture
async def mission_workspace(mission_kernel: SimulatedDaemon, tmp_path: Path) -> Workspace:
    """An empty project, open in that kernel."""
    directory = tmp_path / "project"
    directory.mkdir(exist_ok=True)
    return await mission_kernel.open_workspace(directory)
