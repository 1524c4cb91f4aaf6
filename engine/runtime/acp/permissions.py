"""The open permission requests of one session."""

from collections.abc import Callable
from dataclasses import dataclass, field

from missiond_protocol.conversation import Decision, Question, ToolCall

from .. import events as ev
from ..interface import RuntimeNotFoundError, RuntimeRequestError
from ..values import Session
from . import wire
from .connection import ProtocolError
from .recorder import generate_id

MAX_OPEN_REQUESTS = 64

_OPTION_KINDS = frozendict(
    once=("allow_once",), always=("allow_always", "allow_once"), reject=("reject_once",)
)
"""In order of preference. No decision selects an option that grants or denies more than the user chose."""

type Responder = Callable[[str | None], None]
"""Takes the id of the selected option, or None to cancel."""


@dataclass
class Permissions:
    publish: Callable[[ev.RuntimeEvent], None]
    _open: dict[str, tuple[Question, list[wire.PermissionOption], Responder]] = field(default_factory=dict)

    def list_questions(self) -> list[Question]:
        return [question for question, _, _ in self._open.values()]

    def add(
        self, session: Session, request: wire.PermissionRequest, call: ToolCall, respond: Responder
    ) -> None:
        if len(self._open) >= MAX_OPEN_REQUESTS:
            raise ProtocolError(f"It has more than {MAX_OPEN_REQUESTS} open permission requests.")
        details = request.tool_call
        command = call.input.get("command")
        paths = [location.path for location in details.locations or ()]
        question = Question(
            id=generate_id("per"),
            kind="permission",
            session_id=session.id,
            directory=session.directory,
            action=call.name,
            resources=[command] if isinstance(command, str) else paths or [details.title or call.name],
            tool_call_id=call.id,
        )
        self._open[question.id] = question, request.options, respond
        self.publish(ev.QuestionAsked(question=question))

    def answer(self, question_id: str, decision: Decision) -> None:
        if question_id not in self._open:
            raise RuntimeNotFoundError(f"The permission request {question_id} is closed.")
        _, options, respond = self._open[question_id]
        matching_ids = (
            each.option_id for kind in _OPTION_KINDS[decision] for each in options if each.kind == kind
        )
        option_id = next(matching_ids, None)
        if option_id is None and decision != "reject":
            raise RuntimeRequestError(f"The agent does not offer the decision {decision} for this request.")
        respond(option_id)
        del self._open[question_id]
        self.publish(ev.QuestionClosed(question_id=question_id, answered=True))

    def cancel_all(self) -> None:
        """Respond to every request, because an agent may not finish a cancelled prompt before that."""
        while self._open:
            _, (_, _, respond) = self._open.popitem()
            respond(None)

    def discard_all(self) -> list[str]:
        question_ids = list(self._open)
        self._open.clear()
        return question_ids
