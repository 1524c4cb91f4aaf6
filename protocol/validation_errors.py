"""Rewrites msgspec's validation errors as sentences that name the field and the limit."""

import re

from .base import END_OF_TEXT

_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}
_COMPARISONS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than"}
_PATTERN_REQUIREMENTS = {
    r"\\S": "must not be blank",
    "^https?:": "must be an address like http://HOST:PORT, with no password",
    "^postgres": "must be an address like postgresql://HOST/DATABASE",
}


def describe_validation_error(message: str) -> str:
    """Return a sentence that starts with the field's path in backticks, if `message` has a path."""
    location = re.fullmatch(r"(.*) - at (`key` in )?`\$\.?([^`]*)`", message, re.DOTALL)
    problem, is_key, path = location.groups() if location else (message, None, "")
    if field := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", problem, re.DOTALL):
        name = f"{path}.{field[2]}".removeprefix(".")
        return f"`{name}` is {'required' if field[1].startswith('missing') else 'not a known field'}."
    subject = f"`{path}`" + (" has a name that" if is_key else "") if path else "The value"
    if requirement := _describe_requirement(problem):
        return f"{subject} {requirement}."
    return f"`{path}`: {problem}" if path else problem


def _describe_requirement(problem: str) -> str | None:
    if bound := re.fullmatch(r"Expected `(\w+)` (of length )?([<>]=?) (\S+)", problem):
        limit = f"{_COMPARISONS[bound[3]]} {float(bound[4]):,.15g}"
        if not bound[2]:
            return f"must be {limit}"
        unit = "characters" if bound[1] == "str" else "entries"
        return "must not be empty" if limit == "at least 1" else f"must have {limit} {unit}"
    if pattern := re.fullmatch(r"Expected `str` matching regex .(.*).", problem, re.DOTALL):
        known = (text for prefix, text in _PATTERN_REQUIREMENTS.items() if pattern[1].startswith(prefix))
        return next(known, "must match " + pattern[1].replace("\\\\", "\\").replace(END_OF_TEXT, "$"))
    if types := re.fullmatch(r"Expected `([^`]*)`, got `(\w+)`", problem):
        expected = " or ".join(
            _TYPE_NAMES.get(name, name) for name in types[1].split(" | ") if name != "null"
        )
        return f"must be {expected}, not {_TYPE_NAMES.get(types[2], types[2])}"
    if choice := re.fullmatch(r"Invalid (?:enum )?value (.*)", problem, re.DOTALL):
        return f"cannot be {choice[1]}"
    return None
