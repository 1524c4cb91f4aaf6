"""The checks that every `Runtime` must pass. The simulator and the real OpenCode both do.

class TestMyRuntime(RuntimeConformance):
    @pytest.fixture
    async def stage(self):
        yield MyStage()
"""

from collections.abc import AsyncIterator, Collection
from typing import ClassVar

import pytest

from .context import ConformanceContext, open_context
from .families import FamilyChecks
from .gate import GateChecks
from .messages import MessageChecks
from .people import PeopleChecks
from .sessions import SessionChecks
from .stage import Stage


class RuntimeConformance(SessionChecks, MessageChecks, FamilyChecks, PeopleChecks, GateChecks):
    """Subclass it under a name that pytest collects, and give it a `stage` fixture."""

    pytestmark = [pytest.mark.trio]
    missing_capabilities: ClassVar[Collection[str]] = ()
    """The tests of these are not collected, instead of skipped. The runtime must really lack them."""

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if set(getattr(getattr(cls, name), "required_capabilities", ())) & set(cls.missing_capabilities):
                setattr(cls, name, None)

    @pytest.fixture
    async def context(self, stage: Stage) -> AsyncIterator[ConformanceContext]:
        async with open_context(stage) as context:
            assert stage.runtime.capabilities.isdisjoint(self.missing_capabilities)
            yield context
