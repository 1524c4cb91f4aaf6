"""A simulated session, with methods that make it act and properties that expose its state."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import trio

from missiond_protocol.conversation import Delivery, FormField, FormOption
from missiond_protocol.errors import MissionError, Unavailable
from missiond_protocol.selection import Execution, ModelRef

from ...runtime.events import (
    Delegated,
    ProviderRetrying,
    SessionDeleted,
    SessionMoved,
    TurnStarted,
    UsageChanged,
)
from ...runtime.values import InboxItem
from .machine import SessionMachine
from .process import SimulatedProcess
from .turn import Script, SimulatedTurn
from .waits import SimulatedQuestion, SimulatedShell, SubagentCall, ToolUse


class SimulatedSession(SessionMachine):
    """With no script it stays in each turn until the test ends that turn or something interrupts it."""

    def __repr__(self) -> str:
        return f"<SimulatedSession {self.id} {'active' if self.active else 'idle'}>"

    # Probes

    @property
    def inbox(self) -> list[InboxItem]:
        """The inputs that wait, oldest first."""
        return [each.item for each in self.conversation.waiting.values()]

    @property
    def received(self) -> list[InboxItem]:
        """The inputs that the model has read, oldest first."""
        return [each.item for each in self.conversation.delivered.values()]

    @property
    def family(self) -> list[SimulatedSession]:
        """This session and its descendants, parents first."""
        members = [self]
        for member in members:
            members += member.children
        return members

    @property
    def processes(self) -> list[SimulatedProcess]:
        """The detached processes of this session that have not exited."""
        return [process for process in self.world.processes.values() if process.value.marker == self.id]

    @property
    def busy(self) -> list[SimulatedSession]:
        """The members of the family that are in a turn."""
        return [member for member in self.family if member.active]

    # What the model does

    async def call(self, tool: str, arguments: Mapping[str, Any] = {}) -> dict[str, Any]:
        """Call a mission tool, such as `delegate`. A rejected call raises `MissionError`."""
        await trio.lowlevel.checkpoint()
        self._require_turn()
        use = ToolUse(self, f"mission_{tool}", arguments)
        try:
            host = self.world.tool_hosts.get(self.directory)
            if host is None or tool in self.hidden_tools:
                raise Unavailable(None, f"The tool mission_{tool} is not offered to this session.")
            result = await host.call_tool(self.id, tool, arguments, location=self.directory)
        except MissionError as error:
            use.deliver_result(error.message, failed=True)
            raise
        use.deliver_result(json.dumps(result) if self.world.record else "")
        await trio.lowlevel.checkpoint_if_cancelled()
        return result

    def launch(
        self,
        prompt: str = "Work on this.",
        *,
        background: bool = True,
        agent: str = "general",
        model: ModelRef | None = None,
        title: str = "Subagent",
        script: Script | None = None,
        child: SimulatedSession | None = None,
    ) -> SimulatedSession:
        """Make a `subagent` call. It starts a new child, or continues the given one."""
        if not background:
            self._require_turn()
        arguments = {"agent": agent, "description": title, "prompt": prompt, "background": background}
        call = SubagentCall(self, arguments, background=background)
        if child is None:
            child_id = self.world.new_id("ses")
            child = self.world.sessions[child_id] = SimulatedSession(
                self.world,
                child_id,
                directory=self.directory,
                title=title,
                execution=Execution(agent=agent, model=model or self.execution.model),
                marker=self.marker,
                parent=self,
            )
            child.hidden_tools = self.hidden_tools
            prompt = f"You are a subagent spawned by another session.\n{prompt}"
        child.script = script or child.script
        self.world.emit(Delegated(session_id=child.id, foreground=not background))
        call.bind(child)
        child.receive(prompt, "subagent-call")
        return child

    def grow(
        self,
        shape: Sequence[int],
        *,
        background: bool = True,
        busy: Literal["all", "leaves", "none"] = "all",
    ) -> list[SimulatedSession]:
        """Launch `shape[0]` children, `shape[1]` from each of them, and so on, and return them, parents first.

        Those that are not `busy` have finished, and their results have been read.
        """
        if busy == "leaves" and not background:
            raise ValueError("An idle session cannot wait for a foreground child.")
        grown: list[SimulatedSession] = []
        level = [self]
        for width in shape:
            level = [parent.launch(background=background) for parent in level for _ in range(width)]
            grown += level
        finished = {"all": [], "leaves": grown[: len(grown) - len(level)], "none": grown}[busy]
        for session in reversed(finished):
            if background:
                session.caller = None
            session.finish()
        return grown

    def ask(self, question: str = "Which one?", options: Sequence[str] = ()) -> SimulatedQuestion:
        """Open a Form with the one field `q0`. The turn waits for the answer."""
        choices = [FormOption(value=option, label=option) for option in options]
        return self.open_form([FormField(key="q0", description=question, options=choices, custom=True)])

    def open_form(self, fields: Sequence[FormField], title: str = "Questions") -> SimulatedQuestion:
        self._require_turn()
        questions = [
            {
                "question": field.description,
                "header": field.title,
                "options": [{"label": each.label, "description": each.description} for each in field.options],
            }
            for field in fields
        ]
        return SimulatedQuestion(
            self, "question", {"questions": questions}, kind="form", title=title, fields=list(fields)
        )

    def ask_permission(
        self, action: str = "shell", resources: Sequence[str] = ("make",)
    ) -> SimulatedQuestion:
        self._require_turn()
        arguments = {"resources": list(resources)}
        return SimulatedQuestion(self, action, arguments, kind="permission", action=action, **arguments)

    def start_shell(self, command: str = "sleep infinity", *, background: bool = True) -> SimulatedShell:
        if not background:
            self._require_turn()
        return SimulatedShell(self, command, background=background)

    def start_process(self, command: str = "sleep infinity") -> SimulatedProcess:
        """Start a detached process, as `nohup COMMAND &` does."""
        return SimulatedProcess(self.world, self.id, command)

    def use_tool(
        self, tool: str = "read", arguments: Mapping[str, Any] = {}, *, times: int = 1, result: str = ""
    ) -> None:
        """Call one of the runtime's own tools, which answers at once."""
        self._require_turn()
        for _ in range(times):
            ToolUse(self, tool, arguments).deliver_result(result)

    def spend(self, cost: float = 0.0, tokens: int = 0, cached_tokens: int = 0) -> None:
        self.cost += cost
        self.tokens += tokens
        self.cached_tokens += cached_tokens
        self.world.emit(
            UsageChanged(
                session_id=self.id, cost=self.cost, tokens=self.tokens, cached_tokens=self.cached_tokens
            )
        )

    def retry_provider(self, reason: str = "The provider is overloaded.") -> None:
        self._require_turn()
        self.world.emit(ProviderRetrying(session_id=self.id, reason=reason))

    def move(self, directory: str) -> None:
        self.directory = directory
        self.world.emit(SessionMoved(session_id=self.id, directory=directory))

    # What a user does in the runtime

    def say(self, text: str = "Carry on.", *, delivery: Delivery = "steer") -> InboxItem:
        return self.receive(text, "person", delivery=delivery)

    def delete(self) -> None:
        """Remove the session and its descendants, with their turns and shells."""
        family = self.family
        woken = [each for each in family if each.shells or any(child.caller for child in each.children)]
        self.ignores_interrupts = False
        self.interrupt()
        for member in reversed(family):
            member.caller, member.ignores_interrupts = None, False
            member.interrupt()
            for shell in list(member.shells.values()):
                shell.end_without_result()
            member.conversation.erase()
            del self.world.sessions[member.id]
            self.world.emit(SessionDeleted(session_id=member.id))
        # In OpenCode these results wake the deleted sessions, in turns that emit no end event.
        for deleted_session in woken:
            self.world.emit(TurnStarted(session_id=deleted_session.id))
        if self.parent:
            self.parent.children = [child for child in self.parent.children if child is not self]

    def _run_script(self, inputs: list[InboxItem]) -> trio.CancelScope | None:
        script = self.script or self.world.script
        return SimulatedTurn(self, inputs).start(script) if script else None
