"""Rendering of questions and permission requests."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from missiond_protocol.activity import AttentionItem
from missiond_protocol.conversation import AnswerValue, FormField

from ..output import to_line, to_text

_STATE_NOTES = {
    "open": "",
    "kept": " (kept from before an interruption)",
    "expired": " (expired: it can only be dismissed)",
}


def describe_field(field: FormField) -> str:
    label = field.description or field.title or field.key
    notes = [
        f"if {condition.key} {'is' if condition.op == 'eq' else 'is not'} {_format_value(condition.value)}"
        for condition in field.when
    ]
    if field.default is not None:
        notes.append(f"default: {_format_value(field.default)}")
    elif not field.required:
        notes.append("optional")
    if notes:
        label += f" ({'; '.join(notes)})"
    return f"{label} {field.url}" if field.url else label


def _format_value(value: AnswerValue) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(value)
        case str():
            return value
    return str(value).removesuffix(".0")


def render_question(item: AttentionItem) -> Text:
    if item.kind == "permission":
        summary = f"wants permission for {item.action}: {', '.join(item.resources)}"
    else:
        questions = (
            describe_field(field)
            + (f" [{' / '.join(o.label for o in field.options)}]" if field.options else "")
            for field in item.fields
        )
        summary = f"asks: {' '.join(questions) or item.title}"
    return Text.assemble(
        to_line(f"? {item.asker} {summary}{_STATE_NOTES[item.state]}", "yellow"),
        "  ",
        to_line(item.id, "dim"),
    )


def render_header(item: AttentionItem) -> Iterator[RenderableType]:
    """Render the header of `item`. Resources are never truncated, since the user must see all."""
    verb = f"wants permission for {item.action}" if item.kind == "permission" else "asks"
    yield ""
    yield to_line(f"? {item.asker} {verb}{_STATE_NOTES[item.state]}", "bold yellow")
    for resource in item.resources:
        yield Padding.indent(to_text(resource), 4)


def render_choices(field: FormField) -> Iterator[RenderableType]:
    yield Padding.indent(to_text(describe_field(field), "bold"), 2)
    for number, option in enumerate(field.options, 1):
        label = Text.assemble(
            (f"{number}. ", "cyan"), to_line(option.label), "  ", to_line(option.description, "dim")
        )
        yield Padding.indent(label, 4)
