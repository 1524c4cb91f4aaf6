"""A runtime together with its session index."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

from missiond_protocol.errors import InvalidInput
from missiond_protocol.runtimes import OPENCODE
from missiond_protocol.selection import Catalog

from .index.discovery import Discovery
from .index.session_index import SessionIndex
from .interface import Runtime
from .timeout import CALL_TIMEOUT_S, call_with_timeout

DEFAULT_RUNTIME = "default"


@dataclass(frozen=True, eq=False)
class RuntimeLink:
    name: str
    runtime: Runtime
    index: SessionIndex
    discovery: Discovery
    takes_over: bool = False
    """True for a project that another daemon served last, whose registered tools must be replaced."""

    @property
    def has_subagents(self) -> bool:
        return "subagents" in self.runtime.capabilities

    async def offer_tools(self, directory: str, timeout_s: float = CALL_TIMEOUT_S) -> None:
        await call_with_timeout(self.runtime.install, timeout_s)
        await call_with_timeout(
            partial(self.runtime.offer_tools, directory, take_over=self.takes_over), timeout_s
        )

    async def get_catalog(self, directory: str) -> Catalog:
        return await call_with_timeout(partial(self.runtime.read_catalog, directory))

    async def read_active_sessions(self) -> set[str]:
        """Read which sessions are in a turn, bypassing the index, and add unknown ones to their families."""
        active_ids = await call_with_timeout(self.runtime.list_active_sessions)
        await self.discovery.resolve_sessions(active_ids)
        return active_ids


type RuntimeLinks = Mapping[str | None, RuntimeLink]
"""The runtimes of one project by name. The key None is the project's default."""


def resolve_runtime_name(name: str, known_names: Collection[str | None]) -> str:
    if name in known_names:
        return name
    if name == OPENCODE:
        return DEFAULT_RUNTIME
    message = f"No runtime is named {name}. The settings have: {', '.join(filter(None, known_names))}."
    raise InvalidInput("unknown-runtime", message)


def get_named_link(links: RuntimeLinks, name: str | None) -> RuntimeLink:
    return links[name and resolve_runtime_name(name, links)]
