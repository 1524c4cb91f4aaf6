"""Validation of untrusted data into typed values."""

import re
from typing import Any

import msgspec
from msgspec import inspect

from .errors import InvalidInput
from .validation_errors import describe_validation_error


def make_input_error(message: str) -> InvalidInput:
    return InvalidInput("invalid-input", message)


def decode_json(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise make_input_error(f"Invalid input: {error}") from None
    except RecursionError:
        raise make_input_error("Invalid input: it is nested too deeply") from None


def parse[T](data: object, kind: type[T]) -> T:
    """Return a validated copy of `data`, or raise an `InvalidInput` that names the field.

    The JSON round trip proves that the value can be stored, and shares no object with the caller.
    """
    try:
        encoded = msgspec.json.encode(data)
        try:
            return msgspec.json.decode(encoded, type=kind)
        except msgspec.ValidationError:
            return msgspec.convert(
                _normalize_value(msgspec.json.decode(encoded), inspect.type_info(kind)), kind
            )
    except UnicodeError:
        message = "This is not valid text. Is it a name or a file in another encoding than the locale's?"
        raise make_input_error(message) from None
    except (msgspec.MsgspecError, TypeError) as error:
        description = describe_validation_error(str(error))
        raise make_input_error(description[:500] + _describe_choices(str(error), kind)) from None
    except RecursionError:
        raise make_input_error("Invalid input: it is nested too deeply") from None


def _describe_choices(message: str, kind: type) -> str:
    """List the allowed values for an enum error, which msgspec's message omits."""
    found = re.fullmatch(r"Invalid enum value .* - at `\$([^`]*)`", message, re.DOTALL)
    path = re.findall(r"\.(\w+)", found[1]) if found else None
    values = dict.fromkeys(_find_literals(inspect.type_info(kind), path)) if path else {}
    listed = ", ".join(msgspec.json.encode(value).decode() for value in values)
    # A single allowed value is a tag or a claim that must be true, and listing it would prompt a false claim.
    return f" It is one of: {listed}" if len(values) > 1 else ""


def _find_literals(expected: inspect.Type, path: list[str]) -> list[Any]:
    match expected:
        case inspect.LiteralType() if not path:
            return list(expected.values)
        case inspect.Metadata():
            return _find_literals(expected.type, path)
        case inspect.UnionType():
            return [value for option in expected.types for value in _find_literals(option, path)]
        case inspect.ListType():
            return _find_literals(expected.item_type, path)
        case inspect.DictType():
            return _find_literals(expected.value_type, path)
        case inspect.StructType() if path:
            named = (field for field in expected.fields if field.encode_name == path[0])
            return [value for field in named for value in _find_literals(field.type, path[1:])]
    return []


def _normalize_value(value: Any, expected: inspect.Type) -> Any:
    """Correct two unambiguous mistakes: `null` for an absent field, and a list or object sent as a JSON string."""
    match expected:
        case inspect.Metadata():
            return _normalize_value(value, expected.type)
        case inspect.UnionType() if not (isinstance(value, str) and _accepts_string(expected)):
            for option in expected.types:
                value = _normalize_value(value, option)
        case inspect.ListType() if isinstance(items := _decode_embedded_json(value), list):
            return [_normalize_value(item, expected.item_type) for item in items]
        case inspect.DictType() if isinstance(entries := _decode_embedded_json(value), dict):
            return {key: _normalize_value(item, expected.value_type) for key, item in entries.items()}
        case inspect.StructType() if isinstance(provided := _decode_embedded_json(value), dict):
            return _normalize_fields(provided, expected)
    return value


def _accepts_string(union: inspect.UnionType) -> bool:
    return any(isinstance(option, inspect.StrType) for option in union.types)


def _normalize_fields(provided: dict[str, Any], expected: inspect.StructType) -> dict[str, Any]:
    fields = {field.encode_name: field for field in expected.fields}
    return {
        name: _normalize_value(value, fields[name].type) if name in fields else value
        for name, value in provided.items()
        if value is not None or name not in fields or fields[name].required
    }


def _decode_embedded_json(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return msgspec.json.decode(value)
        except msgspec.DecodeError:
            pass
    return value
