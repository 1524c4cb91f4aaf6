"""The optional `gate` capability: a runtime asks the engine before each model request and tool call.

The calls of a registered family wait until they are admitted, also while no engine is connected.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, Protocol

from missiond_protocol.base import Record

type CallKind = Literal["model", "tool", "shell", "launch"]
"""`launch` is a tool call that creates a subagent session."""
type CallOutcome = Literal["completed", "failed", "cut"]
"""`failed` means that nothing was spent or created."""


class GateRequest(Record):
    id: int
    root_id: str
    session_id: str
    kind: CallKind
    model: str = ""
    size: int = 0
    """The number of characters in a model request."""
    is_user_turn: bool = False
    """Whether a user's message started the turn, or that of the launching session, since the last `close`."""
    is_admitted: bool = False
    """True for a running call that was admitted over an earlier connection."""


class RunningCalls(Record):
    """The admitted calls of one session. Calls that only wait for a subagent or a form are not counted."""

    shell_count: int = 0
    other_count: int = 0
    """Other tools, and model requests that could not be cut."""


class GateListener(Protocol):
    """The methods must not block."""

    def on_request(self, request: GateRequest) -> None: ...

    def on_result(self, request: GateRequest, outcome: CallOutcome, child_id: str | None) -> None:
        """Called once for each request, also for one that was never admitted. `child_id` is what it launched."""

    def on_connection_changed(self, gate: Gate) -> None:
        """After a disconnection, the gate's requests get no result. They are repeated on the next connection."""


class Gate(Protocol):
    """Commands take effect in order. The synchronous ones are dropped or deferred while disconnected."""

    @property
    def unavailable_reason(self) -> str | None:
        """None while the gate is connected."""

    def take_notice(self) -> str | None:
        """Return, only once, what the user must be told about the gate's installation."""

    async def connect(self, directory: str) -> None:
        """Try to connect, and wait until earlier registrations are in effect. See `unavailable_reason`."""

    def register(
        self, root_id: str, directory: str, listener: GateListener, worker_tools: Sequence[str]
    ) -> None:
        """Route the family's requests to `listener`. Its subagents get only the mission tools `worker_tools`."""

    def detach(self, root_id: str, listener: GateListener) -> None:
        """Stop routing requests to `listener`. The family's calls wait for the next registration."""

    async def withdraw(self, root_id: str, listener: GateListener) -> None:
        """Stop gating the family, unless another listener has registered it."""

    def admit(self, request: GateRequest) -> None: ...

    def close(self, root_id: str, excluded_ids: Collection[str], pause_id: str | None = None) -> None:
        """Cut the family's model streams and stop its command timeouts. Each cut request asks again."""

    async def inspect(self, root_id: str) -> Mapping[str, RunningCalls]:
        """Return the running calls of a closed family. A session whose state is unknown is omitted."""

    async def open(self, root_id: str) -> str | None:
        """Restart the command timeouts. Return the last `pause_id`, if no turn was lost since its first use."""

    def store_environment(self, root_id: str, variables: Mapping[str, str]) -> None:
        """Keep `variables` in the runtime's memory, where they survive a restart of the engine."""

    async def load_environment(self, root_id: str) -> Mapping[str, str] | None: ...
