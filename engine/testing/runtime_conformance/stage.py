"""The driver that the conformance suite needs besides `Runtime`: it scripts the model and restarts the server."""

from collections.abc import Mapping
from typing import Any, Protocol

from ...runtime.interface import Runtime


class Stage(Protocol):
    """Scripts the model.

    Each action is the model's next response in that session's turn, and may return before it takes effect,
    because the suite waits for the events.
    """

    @property
    def runtime(self) -> Runtime:
        """Not yet attached."""

    @property
    def directory(self) -> str:
        """A location that no other test uses."""

    async def say(self, session_id: str, text: str) -> None:
        """End the turn with a response that has a nonzero cost."""

    async def fail(self, session_id: str) -> None:
        """Fail the turn with a provider error that is not retried."""

    async def launch(self, session_id: str, prompt: str, *, background: bool, child_id: str | None) -> None:
        """Start a subagent, or continue the given one."""

    async def start_shell(self, session_id: str, *, background: bool) -> None:
        """Run a command that does not end by itself."""

    async def ask(self, session_id: str, question: str, options: list[str]) -> None: ...

    async def ask_permission(self, session_id: str) -> None:
        """Run a short tool call that needs a user's permission."""

    async def call_tool(self, session_id: str, tool: str, arguments: Mapping[str, Any]) -> None:
        """Call one of the host's tools."""

    async def model_is_asked(self, session_id: str) -> None:
        """Return once the model has an open request from this session."""

    async def unload_location(self) -> None: ...

    async def restart(self) -> None:
        """Kill the server, and start it again with the same data. It resumes nothing."""
