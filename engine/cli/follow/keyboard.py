"""Terminal prompts. Every read is cancellable, since another client may answer first."""

import os
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio
from rich.console import Console
from rich.text import Text

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.people import Answer
from missiond_protocol.conversation import AnswerValue, Decision, FormField

from ..answers import accepts_empty_input, parse_field_value
from ..output import print_parts, to_line
from ..views import questions

_DECISIONS: dict[str, Decision] = {
    **dict.fromkeys(("y", "yes", "once"), "once"),
    **dict.fromkeys(("a", "always"), "always"),
    **dict.fromkeys(("n", "no", "reject"), "reject"),
}
_LINE_LIMIT_BYTES = 65_536


class Keyboard:
    def __init__(self, descriptor: int, console: Console) -> None:
        self._descriptor = descriptor
        self._console = console

    async def ask(self, project_id: str, item: AttentionItem) -> Answer:
        """Prompt for an answer to `item`. Raise `EOFError` on Ctrl-D."""
        # Discard type-ahead, which could otherwise grant a permission by accident.
        termios.tcflush(self._descriptor, termios.TCIFLUSH)
        print_parts(*questions.render_header(item), on=self._console)
        if item.kind == "form":
            answer: dict[str, AnswerValue] = {}
            for field in item.fields:
                if field.is_active(answer) and (value := await self._prompt_for_field(field)) is not None:
                    answer[field.key] = value
            return Answer(workspace_id=project_id, item_id=item.id, answer=answer)
        if item.state == "expired":
            await self._read_input("Press Enter to dismiss it", str)
            return Answer(workspace_id=project_id, item_id=item.id, decision="reject")
        decision = await self._read_input(
            "Allow? [y]es, once / [a]lways in this project / [n]o", _parse_decision
        )
        reason = await self._read_input("Tell it why, or press Enter", str) if decision == "reject" else ""
        return Answer(workspace_id=project_id, item_id=item.id, decision=decision, message=reason or None)

    async def _prompt_for_field(self, field: FormField) -> AnswerValue | None:
        print_parts(*questions.render_choices(field), on=self._console)
        prompt = _get_prompt(field) + (", or Enter" if accepts_empty_input(field) else "")
        return await self._read_input(prompt, lambda entered: parse_field_value(field, entered))

    async def _read_input[T](self, prompt: str, parse: Callable[[str], T]) -> T:
        while True:
            self._console.print(Text(f"  {prompt} > ", "cyan"), end="")
            entered = b""
            try:
                await trio.lowlevel.wait_readable(self._descriptor)
                entered = os.read(self._descriptor, _LINE_LIMIT_BYTES)
            finally:
                if not entered.endswith(b"\n"):
                    self._console.line()
            if not entered:
                raise EOFError
            try:
                return parse(entered.decode().strip())
            except ValueError as error:
                print_parts(Text("  ") + to_line(str(error), "red"), on=self._console)


@contextmanager
def open_keyboard(console: Console) -> Iterator[Keyboard | None]:
    """Open the terminal of `console` for input, even if stdin is a pipe. Yield None if there is none."""
    try:
        output = console.file.fileno()
        is_foreground = os.tcgetpgrp(output) == os.getpgrp()
        descriptor = os.open(os.ttyname(output), os.O_RDONLY | os.O_NOCTTY) if is_foreground else None
    except OSError:
        descriptor = None
    try:
        yield None if descriptor is None else Keyboard(descriptor, console)
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _parse_decision(entered: str) -> Decision:
    if entered.lower() not in _DECISIONS:
        raise ValueError("Answer y, a or n.")
    return _DECISIONS[entered.lower()]


def _get_prompt(field: FormField) -> str:
    if field.type == "external":
        return "Yes, after you have visited it"
    if field.type == "boolean":
        return "Yes or no"
    if not field.options:
        return "Your answer"
    numbers = "Numbers, with commas between" if field.type == "multiselect" else "A number"
    return f"{numbers}, or free text" if field.custom else numbers
