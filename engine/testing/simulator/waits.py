"""Tool calls that take time: a subagent, a shell, a question. A foreground one ends with its turn."""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import trio

from missiond_protocol.conversation import AnswerValue, Decision, FormField, Question, ToolCall

from ...runtime.events import Progressed, QuestionAsked, QuestionClosed, ShellEnded, ShellStarted, ToolCalled
from ...runtime.interface import RuntimeRequestError
from ...runtime.values import Shell

if TYPE_CHECKING:
    from .session import SimulatedSession


class ToolUse:
    """One tool call of a session, from its line in the transcript to its result."""

    def __init__(self, owner: SimulatedSession, tool: str, arguments: Mapping[str, Any]) -> None:
        self.owner = owner
        self.output = ""
        self.ended = trio.Event()
        call = ToolCall(id=owner.world.new_id("call"), name=tool, status="running", input=dict(arguments))
        self.call_id = call.id
        self.message_id = owner.conversation.write(owner.execution, tool_calls=[call], finished=False).id
        owner.waits[self] = None
        self._tool, self._signature = tool, f"{tool} {json.dumps(arguments, sort_keys=True, default=repr)}"
        owner.world.emit(ToolCalled(session_id=owner.id, tool=tool, signature=self._signature))

    def deliver_result(self, output: str, *, failed: bool = False, **details: Any) -> None:
        """Deliver the result. The turn continues once it has no other pending call."""
        self.output = output
        if self in self.owner.waits:
            del self.owner.waits[self]
            status = "error" if failed else "completed"
            self.owner.conversation.finish_call(self.message_id, status=status, output=output, **details)
            signature = f"{self._signature} {zlib.crc32(repr(output).encode())}"
            self.owner.world.emit(
                Progressed(session_id=self.owner.id, step="tool", tool=self._tool, signature=signature)
            )
            if self.owner.active and not self.owner.waits:
                self.owner.step()

    def abandon(self) -> None:
        """Cancel the call, because the turn that waited for it has ended."""
        self.owner.conversation.finish_call(self.message_id, status="error", output="Interrupted")
        self.ended.set()


class SubagentCall(ToolUse):
    def __init__(self, owner: SimulatedSession, arguments: Mapping[str, Any], *, background: bool) -> None:
        super().__init__(owner, "subagent", arguments)
        self.background = background

    def bind(self, child: SimulatedSession) -> None:
        self.child = child
        child.caller = self
        self.owner.conversation.finish_call(self.message_id, child_id=child.id)
        if self.background:
            self.deliver_result("The subagent runs in the background.")

    def report(self, state: str, text: str) -> None:
        """A child reports once, when the turn that this call started ends."""
        self.child.caller = None
        self.ended.set()
        if self.background:
            result = f'<subagent sessionID="{self.child.id}" state="{state}">\n{text}\n</subagent>'
            self.owner.receive(result, "subagent-result", source_id=self.child.id)
        else:
            self.deliver_result(text, failed=state != "completed")


class SimulatedShell(ToolUse):
    """A command that runs until it is told to exit."""

    def __init__(self, owner: SimulatedSession, command: str, *, background: bool) -> None:
        super().__init__(owner, "shell", {"command": command, "background": background})
        world = owner.world
        self.id = world.new_id("sh")
        self.value = Shell(
            id=self.id,
            directory=owner.directory,
            session_id=owner.id,
            started_at=world.clock(),
            foreground=not background,
            command=command,
        )
        world.shells[owner.directory][self.id] = owner.shells[self.id] = self
        world.emit(ShellStarted(shell=self.value))
        if background:
            self.deliver_result("The command runs in the background.")

    @property
    def running(self) -> bool:
        return not self.ended.is_set()

    def exit(self, output: str = "") -> None:
        """End it. A background shell's result wakes its owner."""
        if not self.running:
            return
        self.end_without_result()
        if self.value.foreground:
            self.deliver_result(output)
        else:
            self.owner.receive(
                f'<shell id="{self.id}">\n{output}\n</shell>', "shell-result", source_id=self.id
            )

    def abandon(self) -> None:
        super().abandon()
        self.end_without_result()

    def end_without_result(self) -> None:
        """End the shell without sending a result to its owner."""
        self._unlist()
        self.owner.world.emit(ShellEnded(shell_id=self.id))

    def end_without_event(self) -> None:
        """End the shell without an event. Only a turn that waits for it is notified."""
        self._unlist()
        self.deliver_result("The command was lost.", failed=True)

    def _unlist(self) -> None:
        self.ended.set()
        del self.owner.world.shells[self.value.directory][self.id], self.owner.shells[self.id]


class SimulatedQuestion(ToolUse):
    """A form or a permission request. `answer` or `decision` holds the user's response."""

    def __init__(
        self, owner: SimulatedSession, tool: str, arguments: Mapping[str, Any], **question: Any
    ) -> None:
        super().__init__(owner, tool, arguments)
        self.id = owner.world.new_id("frm" if question["kind"] == "form" else "per")
        self.value = Question(
            id=self.id,
            session_id=owner.id,
            directory=owner.directory,
            message_id=self.message_id,
            tool_call_id=self.call_id,
            **question,
        )
        self.answer: dict[str, AnswerValue] | None = None
        self.decision: Decision | None = None
        owner.world.questions[owner.directory][self.id] = self
        owner.world.emit(QuestionAsked(question=self.value))

    @property
    def is_open(self) -> bool:
        return not self.ended.is_set()

    def reply(self, answer: Mapping[str, AnswerValue]) -> None:
        """Answer the form, as a user would in the runtime's own interface."""
        _check_answer(self.value.fields, answer)
        self.answer = dict(answer)
        self._close(QuestionClosed(question_id=self.id, answered=True))
        given = (answer.get(field.key, []) for field in self.value.fields)
        answers = [value if isinstance(value, list) else [str(value)] for value in given]
        self.deliver_result(json.dumps(self.answer), answers=answers)

    def decide(self, decision: Decision, message: str | None = None) -> None:
        self.decision = decision
        self._close(QuestionClosed(question_id=self.id, answered=True))
        self.deliver_result(message or "", failed=decision == "reject")

    def dismiss(self) -> None:
        """Drop the question, and let the turn continue. A permission request is reported as answered."""
        self._close(QuestionClosed(question_id=self.id, answered=self.value.kind == "permission"))
        self.deliver_result("The question was cancelled.", failed=True)

    def abandon(self) -> None:
        super().abandon()
        self._close(
            QuestionClosed(question_id=self.id, answered=False) if self.value.kind == "form" else None
        )

    def _close(self, event: QuestionClosed | None) -> None:
        self.ended.set()
        del self.owner.world.questions[self.value.directory][self.id]
        if event:
            self.owner.world.emit(event)


_ANSWER_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "number": (int, float),
    "integer": (int, float),
    "boolean": bool,
    "multiselect": list,
}


def _check_answer(fields: Sequence[FormField], answer: Mapping[str, AnswerValue]) -> None:
    by_key = {field.key: field for field in fields}
    for external in (field for field in fields if field.type == "external"):
        if answer.get(external.key) is not True:
            raise RuntimeRequestError(f"The external field {external.key} must be acknowledged.")
    for key, value in answer.items():
        field = by_key.get(key)
        if field is None or not isinstance(value, _ANSWER_TYPES.get(field.type, object)):
            raise RuntimeRequestError(f"The answer does not fit the field {key}.")
        chosen = set(value) if isinstance(value, list) else {value}
        if field.options and not field.custom and not chosen <= {option.value for option in field.options}:
            raise RuntimeRequestError(f"The answer is not among the options of the field {key}.")
