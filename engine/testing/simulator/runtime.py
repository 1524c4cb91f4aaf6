"""The `Runtime` interface on the simulated server. Each call is one instant change, wrapped in its faults."""

import copy
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import islice
from typing import Self, TypeVar

import trio

from missiond_protocol.conversation import AnswerValue, Decision, Origin, Question, Transcript
from missiond_protocol.depth import SubagentDepth
from missiond_protocol.errors import Conflict
from missiond_protocol.selection import Catalog, Execution

from ...common.concurrency import open_background_nursery
from ...common.processes import MarkedProcess
from ...runtime.events import RuntimeEvent
from ...runtime.interface import (
    LocationOwnedError,
    Runtime,
    RuntimeNotFoundError,
    RuntimeUnavailableError,
    ToolHost,
)
from ...runtime.values import InboxItem, Marker, OutgoingMessage, Session, Shell
from .conversation import Input
from .gate import SimulatedGate
from .server import RecordedCall, SimulatedServer
from .session import SimulatedSession
from .stream import Subscription
from .waits import SimulatedQuestion

T = TypeVar("T")


class SimulatedRuntime(SimulatedServer, Runtime):
    """An in-memory agent runtime that behaves as OpenCode does, on Trio's clock.

    `runtime[session_id]` returns a session, and `runtime.faults` injects faults.
    """

    is_local = True
    gate: SimulatedGate | None
    processes_visible = True
    """False simulates a runtime whose processes cannot be inspected."""
    event_backlog_limit = 200_000
    """A subscriber whose backlog exceeds this limit is disconnected."""
    _host: ToolHost | None = None

    def another_client(self) -> Self:
        """A second connection to the same server, for a second kernel."""
        client = copy.copy(self)
        client._host, client.calls, client.gate = None, [], self._create_gate()
        return client

    @asynccontextmanager
    async def attach(self, host: ToolHost) -> AsyncIterator[None]:
        if self._host is not None:
            raise RuntimeError("This runtime already serves a kernel. Give the second one another_client().")
        self._host = host
        try:
            async with AsyncExitStack() as stack:
                if self.gate:
                    nursery = await stack.enter_async_context(open_background_nursery())
                    await nursery.start(self.gate.run)
                yield
        finally:
            self._host = None
            offered = self._world.tool_hosts
            for directory in [directory for directory, owner in offered.items() if owner is host]:
                del offered[directory]
        self.raise_script_errors()

    @asynccontextmanager
    async def events(self) -> AsyncIterator[AsyncIterator[RuntimeEvent]]:
        await self._call("events", None, lambda: None)
        subscription = Subscription(self.event_backlog_limit)
        if self._world.away:
            subscription.lose()
        self._world.subscriptions.append(subscription)
        try:
            yield subscription
        finally:
            self._world.subscriptions.remove(subscription)

    async def offer_tools(self, directory: str, *, take_over: bool = False) -> None:
        host = self._host
        if host is None:
            raise RuntimeError("Tools can be offered only inside attach().")

        def offer() -> None:
            if not take_over and self._world.tool_hosts.get(directory, host) is not host:
                raise LocationOwnedError(f"Another missiond serves {directory} on this runtime.")
            if host is self._host:
                self._world.tool_hosts[directory] = host

        await self._call("offer_tools", None, offer)

    async def read_catalog(self, directory: str) -> Catalog:
        return await self._call("read_catalog", None, lambda: self._world.catalog)

    async def can_run_git(self) -> bool:
        return await self._call("can_run_git", None, lambda: self.has_git)

    async def read_clock(self) -> int | None:
        return await self._call("read_clock", None, lambda: self._world.clock() // 1_000 * 1_000)

    async def read_subagent_depth(self, directory: str) -> SubagentDepth:
        return await self._call("read_subagent_depth", None, lambda: self._get_depth(directory))

    async def set_subagent_depth(self, directory: str, depth: int | None, expectation: str) -> SubagentDepth:
        """Store the value without enforcing it: a test decides how deep a family grows."""

        def write() -> SubagentDepth:
            if expectation != self._get_depth(directory).expectation:
                raise Conflict("revision-conflict", "The configuration has changed since it was read.")
            self._world.depth_overrides[directory] = depth
            return self._get_depth(directory)

        return await self._call("set_subagent_depth", None, write)

    def _get_depth(self, directory: str) -> SubagentDepth:
        override = self._world.depth_overrides.get(directory)
        return SubagentDepth(
            location=directory,
            available=True,
            effective=1 if override is None else override,
            override=override,
            minimum=0,
            expectation=f"depth:{override}",
        )

    # Sessions

    async def create_session(
        self, session_id: str, *, directory: str, title: str, execution: Execution, marker: Marker
    ) -> Session:
        def create() -> Session:
            return self.add_session(
                directory, session_id=session_id, title=title, execution=execution, marker=marker
            ).value

        return await self._call("create_session", session_id, create)

    async def get_session(self, session_id: str) -> Session:
        return await self._call_on("get_session", session_id, lambda session: session.value)

    async def list_children(self, session_id: str, *, limit: int) -> list[Session]:
        def read() -> list[Session]:
            return [child.value for child in self[session_id].children[:limit]] if session_id in self else []

        return await self._call("list_children", session_id, read)

    async def delete_session(self, session_id: str) -> None:
        await self._call_on("delete_session", session_id, SimulatedSession.delete)

    async def set_context(self, session_id: str, key: str, text: str | None) -> None:
        def write(session: SimulatedSession) -> None:
            if text is None:
                session.context.pop(key, None)
            else:
                session.context[key] = text

        await self._call_on("set_context", session_id, write)

    async def set_environment(self, session_id: str, variables: Mapping[str, str]) -> None:
        def write(session: SimulatedSession) -> None:
            session.environment = dict(variables) if self._world.record else {}

        await self._call_on("set_environment", session_id, write)

    async def hide_tools(self, session_id: str, tools: Sequence[str]) -> None:
        def write(session: SimulatedSession) -> None:
            session.hidden_tools = tuple(tools)

        await self._call_on("hide_tools", session_id, write)

    # Messages

    async def send(self, session_id: str, message: OutgoingMessage) -> InboxItem:
        def admit(session: SimulatedSession) -> InboxItem:
            origin: Origin = (
                "mission" if message.marker else "person" if message.kind == "user" else "runtime"
            )
            if origin == "person" and self._world.gate:
                self._world.gate.before_user_input(session)
            now = self._world.clock()
            item = InboxItem(
                id=message.id, origin=origin, text=message.text, created_at=now, marker=message.marker
            )
            item = session.conversation.admit(Input(item, message.kind, message.delivery))
            session.wake()
            return item

        return await self._call_on("send", session_id, admit)

    async def list_inbox(self, session_id: str) -> list[InboxItem]:
        return await self._call_on("list_inbox", session_id, lambda session: session.inbox)

    async def cancel_input(self, session_id: str, item_id: str) -> None:
        await self._call_on("cancel_input", session_id, lambda session: session.conversation.cancel(item_id))

    async def list_prompts(self, session_id: str, *, limit: int) -> list[InboxItem]:
        def read(session: SimulatedSession) -> list[InboxItem]:
            newest_first = reversed(session.conversation.delivered.values())
            return list(islice((each.item for each in newest_first if each.kind == "user"), limit))

        return await self._call_on("list_prompts", session_id, read)

    async def was_delivered(self, session_id: str, message_id: str) -> bool:
        return await self._call_on(
            "was_delivered", session_id, lambda session: message_id in session.conversation.delivered
        )

    async def read_transcript(self, session_id: str, *, limit: int, cursor: str | None = None) -> Transcript:
        return await self._call_on(
            "read_transcript", session_id, lambda session: session.conversation.page(limit, cursor)
        )

    async def read_last_failure(self, session_id: str) -> str | None:
        return await self._call_on("read_last_failure", session_id, lambda session: session.failure)

    # Activity

    async def list_active_sessions(self) -> set[str]:
        return await self._call("list_active_sessions", None, lambda: set(self._world.active))

    async def interrupt(self, session_id: str) -> bool:
        return await self._call_on("interrupt", session_id, SimulatedSession.interrupt)

    async def list_shells(self, directory: str) -> list[Shell]:
        running = self._world.shells
        return await self._call(
            "list_shells", None, lambda: [shell.value for shell in running[directory].values()]
        )

    async def end_shell(self, shell: Shell) -> None:
        def end() -> None:
            if running := self._world.shells[shell.directory].get(shell.id):
                running.exit("The command was ended.")

        await self._call("end_shell", shell.session_id, end)

    async def list_processes(self) -> list[MarkedProcess] | None:
        await trio.lowlevel.checkpoint()
        return (
            [process.value for process in self._world.processes.values()] if self.processes_visible else None
        )

    def signal_process(self, process: MarkedProcess, signal_number: int) -> bool:
        running = self._world.processes.get(process.pid)
        if running:
            running.receive_signal(signal_number)
        return running is not None

    # People

    async def list_questions(self, directory: str) -> list[Question]:
        asked = self._world.questions
        return await self._call(
            "list_questions", None, lambda: [each.value for each in asked[directory].values()]
        )

    async def answer_form(self, question: Question, answer: Mapping[str, AnswerValue]) -> None:
        await self._call("answer_form", question.session_id, lambda: self._open(question).reply(answer))

    async def answer_permission(self, question: Question, decision: Decision, message: str | None) -> None:
        await self._call(
            "answer_permission", question.session_id, lambda: self._open(question).decide(decision, message)
        )

    def _open(self, question: Question) -> SimulatedQuestion:
        if asked := self._world.questions[question.directory].get(question.id):
            return asked
        raise RuntimeNotFoundError(f"The question {question.id} is no longer open.")

    async def _call_on(self, operation: str, session_id: str, effect: Callable[[SimulatedSession], T]) -> T:
        return await self._call(operation, session_id, lambda: effect(self._world.find(session_id)))

    async def _call(self, operation: str, session_id: str | None, effect: Callable[[], T]) -> T:
        def effect_if_reachable() -> T:
            if self._world.away:
                raise RuntimeUnavailableError("The simulated runtime is away. Call come_back() on it.")
            return effect()

        if self._world.record:
            self.calls.append(RecordedCall(trio.current_time(), operation, session_id))
        await trio.sleep(self.latency_s)
        return await self.faults.apply(operation, session_id, effect_if_reachable)
