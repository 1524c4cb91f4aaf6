"""An attached runtime with recorded events, and helpers that set up the initial state of each test."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import wraps
from typing import Any, Literal
from uuid import uuid4

import pytest
import trio

from missiond_protocol.conversation import Delivery, Question
from missiond_protocol.selection import Execution

from ...runtime import events
from ...runtime.interface import CAPABILITY_METHODS, RuntimeCallError
from ...runtime.values import InboxItem, Marker, OutgoingMessage, Shell, ToolSpec
from .stage import Stage

MARKER = Marker(mission_id="msn_conformance", kind="coordinator")
_TIMEOUT_S = 60


def generate_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex}"


def build_message(
    text: str = "Work.", *, kind: Literal["user", "synthetic"] = "synthetic", delivery: Delivery = "queue"
) -> OutgoingMessage:
    return OutgoingMessage(id=generate_id("msg"), kind=kind, text=text, marker=MARKER, delivery=delivery)


type _Check = Callable[[Any, ConformanceContext], Awaitable[None]]


def requires(*capabilities: str) -> Callable[[_Check], _Check]:
    """Skip the test, and name what is missing, unless the runtime has all of `capabilities`."""

    def decorate(check: _Check) -> _Check:
        @wraps(check)
        async def run_if_supported(self: Any, context: ConformanceContext) -> None:
            for name in capabilities:
                if name not in context.runtime.capabilities:
                    members = " and ".join(CAPABILITY_METHODS.get(name, [name]))
                    pytest.skip(f"The runtime lacks the capability {name}: it must define {members}.")
            await check(self, context)

        vars(run_if_supported)["required_capabilities"] = frozenset(capabilities)
        return run_if_supported

    return decorate


class ConformanceContext:
    """The context of one conformance test. It is also the tool host."""

    tool_specs = (
        ToolSpec(
            name="echo",
            description="Gives its input back.",
            input_schema={"type": "object", "properties": {"word": {"type": "string"}}},
        ),
    )

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.runtime = stage.runtime
        self.directory = stage.directory
        self.tool_calls: list[tuple[str, str, Mapping[str, Any], str | None]] = []
        self.stream_ended = trio.Event()
        self._unconsumed: list[events.RuntimeEvent] = []
        self._arrived = trio.Event()

    async def call_tool(
        self, session_id: str, tool: str, arguments: Mapping[str, Any], *, location: str | None = None
    ) -> dict[str, Any]:
        self.tool_calls.append((session_id, tool, arguments, location))
        return dict(arguments)

    def list_events[E: events.RuntimeEvent](self, kind: type[E], **fields: object) -> list[E]:
        """Return the events that no `wait_for_event` call has consumed."""
        of_kind = (event for event in self._unconsumed if isinstance(event, kind))
        return [each for each in of_kind if all(getattr(each, name) == fields[name] for name in fields)]

    async def wait_for_event[E: events.RuntimeEvent](self, kind: type[E], **fields: object) -> E:
        """Consume the oldest matching event, waiting for it if necessary."""
        with trio.move_on_after(_TIMEOUT_S):
            while not (found := self.list_events(kind, **fields)):
                await self._arrived.wait()
            self._unconsumed.remove(found[0])
            return found[0]
        raise AssertionError(f"No {kind.__name__} with {fields} among {self._unconsumed}")

    async def wait_for_earlier_events(self) -> None:
        """Wait until the events of all earlier actions have been received."""
        await self.create_idle_root()

    async def create_idle_root(self) -> str:
        session = await self.runtime.create_session(
            generate_id("ses"), directory=self.directory, title="Root", execution=Execution(), marker=MARKER
        )
        await self.wait_for_event(events.SessionCreated, session_id=session.id)
        return session.id

    async def create_busy_root(self) -> str:
        root = await self.create_idle_root()
        await self.runtime.send(root, build_message())
        await self.wait_for_turn_start(root)
        return root

    async def wait_for_turn_start(self, session_id: str) -> None:
        await self.wait_for_event(events.TurnStarted, session_id=session_id)
        await self.stage.model_is_asked(session_id)

    async def wait_for_turn_end(self, session_id: str) -> str:
        return (await self.wait_for_event(events.TurnEnded, session_id=session_id)).outcome

    async def finish_turn(self, session_id: str, text: str = "Done.") -> None:
        await self.stage.say(session_id, text)
        assert await self.wait_for_turn_end(session_id) == "succeeded"

    async def launch_child(self, parent: str, *, background: bool, child_id: str | None = None) -> str:
        await self.stage.launch(parent, "Look into it.", background=background, child_id=child_id)
        child = (await self.wait_for_event(events.Delegated, foreground=not background)).session_id
        await self.wait_for_turn_start(child)
        if background:
            await self.stage.model_is_asked(parent)
        return child

    async def start_shell(self, owner: str, *, background: bool) -> Shell:
        await self.stage.start_shell(owner, background=background)
        started = await self.wait_for_event(events.ShellStarted)
        if background:
            await self.stage.model_is_asked(owner)
        return started.shell

    async def ask_question(self, asker: str) -> Question:
        await self.stage.ask(asker, "Which colour?", ["red", "blue"])
        return (await self.wait_for_event(events.QuestionAsked)).question

    async def ask_permission(self, asker: str) -> Question:
        await self.stage.ask_permission(asker)
        return (await self.wait_for_event(events.QuestionAsked)).question

    async def wait_for_result(self, session_id: str) -> InboxItem:
        """Wait for the next input that a subagent or a shell sends to this session."""
        while True:
            item = (await self.wait_for_event(events.InputQueued, session_id=session_id)).item
            if item.origin in ("subagent-result", "shell-result"):
                return item

    async def filter_active(self, *among: str) -> set[str]:
        return await self.runtime.list_active_sessions() & set(among)

    async def record_events(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with self.runtime.events() as stream:
            task_status.started()
            with suppress(RuntimeCallError):
                async for event in stream:
                    self._unconsumed.append(event)
                    self._arrived.set()
                    self._arrived = trio.Event()
        self.stream_ended.set()


@asynccontextmanager
async def open_context(stage: Stage) -> AsyncIterator[ConformanceContext]:
    context = ConformanceContext(stage)
    async with stage.runtime.attach(context), trio.open_nursery() as nursery:
        await nursery.start(context.record_events)
        yield context
        nursery.cancel_scope.cancel()
