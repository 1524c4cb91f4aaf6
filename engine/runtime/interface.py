"""The interface of an agent runtime. `missiond.testing.RuntimeConformance` checks an implementation.

Every call must be cancellable, and the caller sets its timeout. Calls must not queue behind one another,
so that a hung `send` cannot delay a halt.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from missiond_protocol.conversation import AnswerValue, Decision, Question, Transcript
from missiond_protocol.depth import SubagentDepth
from missiond_protocol.errors import Conflict
from missiond_protocol.selection import Catalog, Execution

from ..common.errors import DependencyError
from ..common.processes import MarkedProcess
from .events import RuntimeEvent
from .gate import Gate
from .values import InboxItem, Marker, OutgoingMessage, Session, Shell, ToolSpec

CAPABILITY_METHODS = frozendict(
    subagents=("list_children",),
    inbox=("list_inbox", "cancel_input"),
    shells=("list_shells", "end_shell"),
    processes=("list_processes", "signal_process"),
    questions=("list_questions", "answer_permission"),
    forms=("list_questions", "answer_form"),
    depth=("read_subagent_depth", "set_subagent_depth"),
    context=("set_context",),
    environment=("set_environment",),
    tools=("offer_tools", "hide_tools"),
    deletion=("delete_session",),
)
"""The methods that a subclass of `Runtime` must override to have each optional capability."""

_TRANSCRIPT_PAGE_SIZE = 200


class RuntimeCallError(DependencyError):
    """A call failed, and may or may not have taken effect. The message is shown to users, so it has no secret."""


class RuntimeUnavailableError(RuntimeCallError):
    """The runtime is unreachable, so the call had no effect. The message says how to fix that."""


class RuntimeRequestError(RuntimeCallError):
    """The runtime rejected the call, so it had no effect."""


class RuntimeNotFoundError(RuntimeRequestError):
    """The session, location or question does not exist."""


class LocationOwnedError(RuntimeRequestError):
    """Another live kernel serves its tools at this location."""


class ToolHost(Protocol):
    """The kernel's interface for the tool calls of models."""

    @property
    def tool_specs(self) -> Sequence[ToolSpec]: ...

    async def call_tool(
        self, session_id: str, tool: str, arguments: Mapping[str, Any], *, location: str | None = None
    ) -> dict[str, Any]:
        """Run `tool`, or raise `MissionError`. `location` is the directory where the tools were offered."""


class Runtime(ABC):
    """An agent runtime. The abstract methods are the core, and every other method is optional.

    The default of an optional method is the behaviour of a runtime that lacks the feature, so the engine
    calls every method unconditionally.
    """

    gate: Gate | None = None
    """Capability `gate`. Without it, halts interrupt turns, and budgets are checked after the spending."""

    @property
    def capabilities(self) -> frozenset[str]:
        """The keys of `CAPABILITY_METHODS` whose methods this class overrides, and `gate` if it is set."""
        return frozenset(["gate"] if self.gate else []).union(
            capability
            for capability, names in CAPABILITY_METHODS.items()
            if all(getattr(type(self), name) is not getattr(Runtime, name) for name in names)
        )

    # Core

    @property
    @abstractmethod
    def is_local(self) -> bool:
        """Whether the runtime runs on this machine, with the same files."""

    @abstractmethod
    def attach(self, host: ToolHost) -> AbstractAsyncContextManager[None]:
        """Serve one kernel, and route the models' tool calls to `host`, until the block ends.

        Enter immediately, even if the runtime is unavailable. Other calls wait while it is starting.
        """

    @abstractmethod
    def events(self) -> AbstractAsyncContextManager[AsyncIterator[RuntimeEvent]]:
        """Subscribe to events. The iterator ends, or raises `RuntimeCallError`, when the stream is lost."""

    @abstractmethod
    async def read_catalog(self, directory: str) -> Catalog: ...

    @abstractmethod
    async def create_session(
        self, session_id: str, *, directory: str, title: str, execution: Execution, marker: Marker
    ) -> Session:
        """Create a root session. If `session_id` exists, return that session and ignore the other arguments."""

    @abstractmethod
    async def get_session(self, session_id: str) -> Session:
        """Return the session. This and the other core methods raise `RuntimeNotFoundError` for an unknown id."""

    @abstractmethod
    async def send(self, session_id: str, message: OutgoingMessage) -> InboxItem:
        """Admit `message` and wake the session. For a known id, return the original item and still wake it."""

    @abstractmethod
    async def interrupt(self, session_id: str) -> bool:
        """End the session's turn and those of its foreground children. Return False if it was idle.

        Queued inputs must stay queued, and must not start a turn.
        """

    @abstractmethod
    async def list_active_sessions(self) -> set[str]:
        """List the sessions that are in a turn, at any location. Waiting for background work is not a turn."""

    @abstractmethod
    async def read_transcript(
        self, session_id: str, *, limit: int, cursor: str | None = None
    ) -> Transcript: ...

    # Reads that are derived from the transcript. Override them if the runtime has a cheaper way.

    async def list_prompts(self, session_id: str, *, limit: int) -> list[InboxItem]:
        """List the latest delivered `user` inputs, newest first."""
        page = await self.read_transcript(session_id, limit=_TRANSCRIPT_PAGE_SIZE)
        return [
            InboxItem(id=message.id, origin=message.origin, text=message.text, created_at=message.created_at)
            for message in page.messages
            if message.role == "user" and message.origin
        ][:limit]

    async def was_delivered(self, session_id: str, message_id: str) -> bool:
        cursor = None
        while True:
            page = await self.read_transcript(session_id, limit=_TRANSCRIPT_PAGE_SIZE, cursor=cursor)
            if any(message.id == message_id for message in page.messages):
                return True
            if (cursor := page.cursor) is None:
                return False

    async def read_last_failure(self, session_id: str) -> str | None:
        """Return `TurnEnded.reason` of the last finished turn, if it failed."""
        page = await self.read_transcript(session_id, limit=1)
        return page.messages[0].error if page.messages else None

    # Facts about the runtime's host

    @property
    def untested_version(self) -> str | None:
        """The version of the runtime, if missiond is not tested with it."""
        return None

    @property
    def is_installed(self) -> bool:
        """False while the runtime has yet to be fetched. It then runs no session."""
        return True

    async def install(self) -> None:
        """Fetch the runtime if necessary. Called only when a user has chosen it, and it must then be cheap."""
        return

    async def can_run_git(self) -> bool:
        return True

    async def read_clock(self) -> int | None:
        """Return the runtime's time in epoch milliseconds, possibly truncated to seconds, or None if unknown."""
        return None

    # Capability `subagents`: subagents are sessions, which can outlive their parent's turn.

    async def list_children(self, session_id: str, *, limit: int) -> list[Session]:
        """List the direct children. An unknown session has none."""
        return []

    # Capability `inbox`. A runtime that queues inputs needs it, or Stop cannot cancel them.

    async def list_inbox(self, session_id: str) -> list[InboxItem]:
        """List the queued inputs, oldest first."""
        return []

    async def cancel_input(self, session_id: str, item_id: str) -> None:
        """Remove a queued input. An unknown `item_id` is not an error."""
        return

    # Capability `shells`: commands that can outlive their turn.

    async def list_shells(self, directory: str) -> list[Shell]:
        return []

    async def end_shell(self, shell: Shell) -> None:
        """End `shell`. A background shell then sends a result that wakes its owner."""
        raise RuntimeRequestError("This runtime cannot end shells.")

    # Capability `processes`. Without it, the receipt of a Stop says that processes were not verified.

    async def list_processes(self) -> list[MarkedProcess] | None:
        """List the live processes that sessions started, with the session id as `marker`. None if unknown."""
        return None

    def signal_process(self, process: MarkedProcess, signal_number: int) -> bool:
        """Send a signal. Return False if `process` has exited or may not be signalled."""
        return False

    # Capabilities `questions` (permission requests) and `forms`

    async def list_questions(self, directory: str) -> list[Question]:
        return []

    async def answer_permission(self, question: Question, decision: Decision, message: str | None) -> None:
        """Answer a permission request. A rejection reaches the model as a tool error, and its turn continues."""
        raise RuntimeNotFoundError("This runtime has no permission requests.")

    async def answer_form(self, question: Question, answer: Mapping[str, AnswerValue]) -> None:
        """Answer a form. Raise `RuntimeNotFoundError` if it is closed, or `RuntimeRequestError` for a bad answer."""
        raise RuntimeNotFoundError("This runtime has no forms.")

    # Capability `depth`

    async def read_subagent_depth(self, directory: str) -> SubagentDepth:
        return SubagentDepth(location=directory, available=False)

    async def set_subagent_depth(self, directory: str, depth: int | None, expectation: str) -> SubagentDepth:
        """Save `depth`. Raise `Conflict` if the configuration has changed since `expectation` was read."""
        raise Conflict("depth-unavailable", "This runtime has no setting for the subagent depth.")

    # Capabilities `context` and `environment`: session configuration, which never wakes a session.

    async def set_context(self, session_id: str, key: str, text: str | None) -> None:
        """Set or remove text that every turn sees. Without it, a model learns its role from `mission_inspect`."""
        return

    async def set_environment(self, session_id: str, variables: Mapping[str, str]) -> None:
        return

    # Capability `tools`. Without it, every session has all the tools of the attached host.

    async def offer_tools(self, directory: str, *, take_over: bool = False) -> None:
        """Return once a new turn in `directory` has the host's tools. Repeated calls must be cheap.

        `take_over` replaces the tools of another kernel, which has lost the project.
        """
        return

    async def hide_tools(self, session_id: str, tools: Sequence[str]) -> None:
        """Hide exactly these of the host's tools, and leave the session's other permission rules unchanged."""
        return

    async def release_location(self, directory: str) -> None:
        """Free what the runtime holds for `directory`, which is about to be removed. Its sessions stay readable."""
        return

    # Capability `deletion`

    async def delete_session(self, session_id: str) -> None:
        raise RuntimeRequestError("This runtime cannot delete sessions.")
