"""The values that the engine and a runtime exchange. Times are epoch milliseconds on the runtime's clock."""

from typing import Any, Literal

from missiond_protocol.base import Record
from missiond_protocol.conversation import Delivery, Origin
from missiond_protocol.selection import Execution

Outcome = Literal["succeeded", "failed", "interrupted"]


class Marker(Record):
    """Metadata on the sessions and messages that missiond creates. Subagents inherit their parent's."""

    mission_id: str
    kind: Literal["coordinator", "actor", "assignment", "report", "lifecycle", "recovery"]
    project_id: str | None = None
    owner: str | None = None
    """On a root session: a hash of the journal id and the session id, so that a fork does not match."""


class Session(Record):
    id: str
    directory: str
    parent_id: str | None = None
    title: str = ""
    execution: Execution = Execution()
    """Only what is set on the session. The runtime's implicit default variant reads as no variant."""
    marker: Marker | None = None
    created_at: int = 0
    outcome: Outcome | None = None
    """The outcome of the last finished turn. A later turn may be in progress."""
    cost: float = 0.0
    tokens: int = 0
    """Input, output and reasoning, for this session alone."""
    cached_tokens: int = 0
    """Cache reads and writes, which `tokens` leaves out."""
    unreported: list[str] = []
    """The figures that stay 0 because the runtime does not report them, as in `Usage.unreported`."""


class OutgoingMessage(Record):
    """A message to send. One without a marker counts as a user's."""

    id: str
    kind: Literal["user", "synthetic"]
    text: str
    marker: Marker | None = None
    delivery: Delivery = "queue"


class InboxItem(Record):
    """A user or synthetic input of a session. The runtime's own control items are left out."""

    id: str
    origin: Origin
    text: str = ""
    created_at: int = 0
    marker: Marker | None = None
    source_id: str | None = None
    """For a result, the child session or the shell that it comes from."""


class Shell(Record):
    id: str
    directory: str
    session_id: str | None
    started_at: int = 0
    foreground: bool = False
    """True if a turn is known to wait for the shell, which then ends with that turn."""
    command: str = ""
    pid: int | None = None
    is_job: bool = False
    """A background tool call, such as a script. Unlike a shell it can call further tools, so Pause ends it too."""


class ToolSpec(Record):
    name: str
    description: str
    input_schema: dict[str, Any]
    requires_mission: bool = False
    """Whether only the actors of a mission can use it. A gate hides it from other conversations."""
