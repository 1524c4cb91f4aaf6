"""Parsing of user input into form answers."""

import math
from collections.abc import Sequence

from missiond_protocol.api.people import Answered
from missiond_protocol.conversation import AnswerValue, FormField

from ..display.display_text import Phrase

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_DELIVERIES = {
    "answered": Phrase("Answered.", "good"),
    "sent": Phrase("The answer was sent as a message.", "good"),
    "waiting": Phrase("The answer is saved, and is sent once the mission runs.", "quiet"),
    "dismissed": Phrase("Dismissed.", "quiet"),
}


def describe_delivery(reply: Answered) -> Phrase:
    return _DELIVERIES[reply.delivery]


def accepts_empty_input(field: FormField) -> bool:
    return field.default is not None or not field.required


def parse_answer(fields: Sequence[FormField], values: Sequence[str]) -> dict[str, AnswerValue] | None:
    """Assign `values` to the active fields in order. Return None if there are too many or too few."""
    remaining = list(values)
    answer: dict[str, AnswerValue] = {}
    for field in fields:
        if not field.is_active(answer):
            continue
        if not remaining and not accepts_empty_input(field):
            return None
        if (value := parse_field_value(field, remaining.pop(0) if remaining else "")) is not None:
            answer[field.key] = value
    return None if remaining else answer


def parse_field_value(field: FormField, text: str) -> AnswerValue | None:
    """Parse `text`, or raise `ValueError`. Empty input selects the default, or None if optional."""
    text = text.strip()
    if not text and accepts_empty_input(field):
        return field.default
    match field.type:
        case "external":
            if not _BOOLEANS.get(text.lower()):
                raise ValueError("Answer yes after you have visited that page.")
            return True
        case "boolean":
            if text.lower() not in _BOOLEANS:
                raise ValueError("Answer yes or no.")
            return _BOOLEANS[text.lower()]
        case "integer" | "number":
            return _parse_number(text, whole=field.type == "integer")
        case "multiselect":
            whole = any(text == option.label for option in field.options)
            return [_parse_choice(field, part.strip()) for part in ([text] if whole else text.split(","))]
        case "string":
            return _parse_choice(field, text)


def _parse_number(text: str, *, whole: bool) -> float:
    try:
        number = int(text) if whole else float(text)
    except ValueError:
        number = math.nan
    if not -math.inf < number < math.inf:
        raise ValueError("Answer with a whole number." if whole else "Answer with a number.")
    return number


def _parse_choice(field: FormField, text: str) -> str:
    """Match `text` against labels and values before option numbers, since a label can be "2"."""
    if not text:
        raise ValueError("The answer is empty.")
    for normalize in (str, str.casefold):
        for option in field.options:
            if normalize(text) in (normalize(option.label), normalize(option.value)):
                return option.value
    for number, option in enumerate(field.options, 1):
        if text == str(number):
            return option.value
    if field.options and not field.custom:
        raise ValueError(f"Choose from: {', '.join(option.label for option in field.options)}.")
    if _is_option_number(field, text):
        raise ValueError(f"There is no option {text}. If you mean that number itself, add a word to it.")
    return text


def _is_option_number(field: FormField, text: str) -> bool:
    """Whether `text` looks like an option number. It does not if it is too long, or labels are numeric."""
    if not field.options or any(option.label[:1].isdecimal() for option in field.options):
        return False
    return text.isdecimal() and len(text) <= len(str(len(field.options)))
