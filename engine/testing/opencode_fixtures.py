"""Pytest fixtures for the real OpenCode with a scripted model. One server serves the whole test session.

Every pytest run that finds missiond installed loads this module, so the fixtures import what they need.
"""

import socket
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .isolated_opencode import IsolatedOpenCode
    from .scripted_model import ScriptedModel

__all__ = [
    "opencode_server",
    "private_opencode_server",
    "scripted_model",
    "scripted_model_listener",
    "shared_opencode_server",
]

_RESET_TIMEOUT_S = 60


@pytest.fixture(scope="session")
def scripted_model_listener() -> Iterator[socket.socket]:
    from .scripted_model import open_model_listener

    with open_model_listener() as listener:
        yield listener


@pytest.fixture(scope="session")
def shared_opencode_server(
    scripted_model_listener: socket.socket, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[IsolatedOpenCode]:
    import trio

    from .isolated_opencode import IsolatedOpenCode

    server = IsolatedOpenCode(tmp_path_factory.mktemp("opencode"), scripted_model_listener.getsockname()[1])
    trio.run(server.start)
    yield server
    server.kill()


@pytest.fixture
async def scripted_model(scripted_model_listener: socket.socket) -> AsyncIterator[ScriptedModel]:
    """This test's model. Set its `script`."""
    from .scripted_model import ScriptedModel

    async with ScriptedModel().serving(scripted_model_listener) as model:
        yield model


@pytest.fixture
async def opencode_server(
    shared_opencode_server: IsolatedOpenCode, scripted_model: ScriptedModel
) -> AsyncIterator[IsolatedOpenCode]:
    """The shared server, which answers from `scripted_model`. Its sessions are deleted after the test."""
    import trio

    try:
        yield shared_opencode_server
    finally:
        with trio.fail_after(_RESET_TIMEOUT_S, shield=True):
            await shared_opencode_server.reset()


@pytest.fixture
async def private_opencode_server(
    scripted_model: ScriptedModel, tmp_path_factory: pytest.TempPathFactory
) -> AsyncIterator[IsolatedOpenCode]:
    """A server for this test alone, which it may kill and restart. It takes seconds to start."""
    from .isolated_opencode import IsolatedOpenCode

    home = tmp_path_factory.mktemp("opencode")
    async with IsolatedOpenCode(home, scripted_model.port) as server:
        yield server
