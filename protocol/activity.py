"""What is observed of a mission in the runtime. None of it is part of the journal."""

from typing import Literal

from msgspec import field

from .base import Record
from .briefing import UpdateRequest
from .checks import RunningCheck
from .conversation import Question
from .mission import Usage
from .selection import Execution

ActorState = Literal[
    "missing",
    "unknown",
    "permission",
    "form",
    "running",
    "background",
    "suspended",
    "queued",
    "idle-without-report",
    "idle",
]
StallCause = Literal["idle", "loop", "provider", "silent", "runtime", "undelivered"]


class ActorActivity(Record):
    session_id: str = field(name="sessionID")
    state: ActorState


class SessionActivity(Record):
    """One member of a family. Parents are listed before their children."""

    session_id: str = field(name="sessionID")
    parent_id: str | None = field(name="parentID")
    title: str
    execution: Execution
    active: bool
    waiting: bool
    """A Form or a permission request of its own is open."""
    task_key: str | None
    cost: float
    tokens: int
    failure: str | None
    """Why its last turn failed, or why the provider is being retried."""
    created_at: int
    cached_tokens: int = 0
    """The part of `tokens` that was read from or written to a prompt cache."""
    suspended: bool = False
    """A Pause has suspended its turn."""


class Conversation(Record):
    session_id: str = field(name="sessionID")
    active: bool


class TaskActivity(Record):
    """The conversations known to be a task's. `active`, `waiting` and `usage` take in their descendants."""

    sessions: list[Conversation]
    complete: bool
    active: bool = False
    waiting: bool = False
    usage: Usage = Usage()
    failure: str | None = None
    checking: bool = False
    """missiond runs a command for it."""
    answered: bool = False
    """Its worker's last turn ended with an answer, and none of its sessions is active."""
    paused: bool = False
    """The mission is paused, and none of the task's sessions is active."""


class Stall(Record):
    cause: StallCause
    session_id: str = field(name="sessionID")
    since: int
    detail: str


class Leftover(Record):
    """A shell or a detached process that an ended mission has left running."""

    session_id: str = field(name="sessionID")
    pid: int | None
    command: str
    started_at: int


class Activity(Record):
    mission_id: str = field(name="missionID")
    actors: list[ActorActivity] = []
    sessions: list[SessionActivity] = []
    tasks: dict[str, TaskActivity] = {}
    stalls: list[Stall] = []
    needs_you: int = 0
    update: UpdateRequest | None = None
    failing: str | None = None
    """Set while missiond's own work on this mission keeps crashing."""
    checks: list[RunningCheck] = []
    exceeded_limit: str | None = None
    """The limit that keeps a paused mission from resuming, such as `cost` or `daily_cost`."""
    unavailable_reason: str | None = None
    """Set while a runtime of the mission cannot be reached."""
    leftovers: list[Leftover] = []
    """The first 64. Only `GetMission` reads them."""


class AttentionItem(Question):
    """Something that waits for a person."""

    mission_id: str = field(name="missionID")
    asker: str
    """The title of the session that asks."""
    task_key: str | None = None
    state: Literal["open", "kept", "expired"] = "open"
    """The runtime has dropped a `kept` question, which can still be answered, and an `expired` request."""
