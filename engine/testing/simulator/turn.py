"""Scripted sessions: an async function plays the model for one turn."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import trio

from missiond_protocol.conversation import AnswerValue, Decision
from missiond_protocol.errors import MissionError

from ...runtime.gate import CallKind
from ...runtime.values import InboxItem
from .gate import GatedCall
from .waits import ToolUse

if TYPE_CHECKING:
    from .session import SimulatedSession

type Script = Callable[["SimulatedTurn"], Awaitable[str | None]]
"""Runs once per turn, is cancelled by an interrupt, and returns the model's answer."""


class SimulatedTurn:
    def __init__(self, session: SimulatedSession, inputs: list[InboxItem]) -> None:
        self.session = session
        self.inputs = inputs
        self.number = session.turns
        """1 in the session's first turn."""

    @property
    def text(self) -> str:
        """The inputs that started this turn."""
        return "\n".join(item.text for item in self.inputs)

    async def call(self, tool: str, arguments: Mapping[str, Any] = {}) -> dict[str, Any]:
        """Call a mission tool, such as `delegate`. A rejected call raises `MissionError`."""
        await self._pass_gate("tool")
        return await self.session.call(tool, arguments)

    async def subagent(self, prompt: str, **options: Any) -> str:
        """Run a foreground subagent, and return its answer. The options are those of `launch`."""
        await trio.lowlevel.checkpoint()
        admitted = await self._pass_gate("tool" if options.get("child") else "launch", is_instant=False)
        child = self.session.launch(prompt, background=False, **options)
        if gate := self.session.world.gate:
            gate.end_call(admitted, "completed", child.id)
        call = child.caller
        assert call is not None
        await self._wait_for(call)
        return call.output

    async def ask(self, question: str, options: Sequence[str] = ()) -> AnswerValue | None:
        await trio.lowlevel.checkpoint()
        form = self.session.ask(question, options)
        await self._wait_for(form)
        return (form.answer or {}).get("q0")

    async def ask_permission(self, action: str, resources: Sequence[str]) -> Decision | None:
        await trio.lowlevel.checkpoint()
        request = self.session.ask_permission(action, resources)
        await self._wait_for(request)
        return request.decision

    async def think(self, seconds: float, *, cost: float = 0.0, tokens: int = 0) -> None:
        """Keep the model request open for `seconds`, report its usage, and take the next step."""
        await self._wait_for_model()
        await trio.sleep(seconds)
        await self._wait_for_model()
        self.session.spend(cost, tokens)
        self.session.step()

    async def _wait_for_model(self) -> None:
        if gate := self.session.world.gate:
            await gate.changed.wait_until(
                lambda: not (call := gate.model_calls.get(self.session.id)) or call.is_admitted
            )

    async def _pass_gate(self, kind: CallKind, *, is_instant: bool = True) -> GatedCall | None:
        await self._wait_for_model()
        gate = self.session.world.gate
        if not (gate and (call := gate.start_call(self.session, kind))):
            return None
        await gate.changed.wait_until(lambda: call.is_admitted)
        if is_instant:
            gate.end_call(call, "completed")
        return call

    def start(self, script: Script) -> trio.CancelScope:
        """Run the script as a system task, so that it outlives any kernel, as a real session does."""
        scope = trio.CancelScope()
        trio.lowlevel.spawn_system_task(
            self._play, script, scope, name=f"simulated turn of {self.session.id}"
        )
        return scope

    async def _play(self, script: Script, scope: trio.CancelScope) -> None:
        with scope:
            await trio.lowlevel.checkpoint()
            try:
                await self._wait_for_model()
                answer = await script(self)
                await self._wait_for_model()
            except Exception as error:
                if not scope.cancel_called:
                    self.session.fail_turn(f"The script raised {error!r}")
                # An uncaught `MissionError` only fails the turn. Any other exception is a bug in the script.
                if not isinstance(error, MissionError):
                    self.session.world.script_errors.append(error)
            else:
                if not scope.cancel_called:
                    self.session.end_turn(answer or "Done.")

    async def _wait_for(self, use: ToolUse) -> None:
        await use.ended.wait()
        await trio.lowlevel.checkpoint_if_cancelled()
