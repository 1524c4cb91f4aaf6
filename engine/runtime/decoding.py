"""Decoding of JSON that a JavaScript program wrote."""

import re

import msgspec
from msgspec import Raw

_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f]..)", re.IGNORECASE)


def decode[T](content: bytes | Raw, value_type: type[T]) -> T:
    """Decode `content`, replacing lone surrogates, which JavaScript writes when it truncates a string."""
    try:
        return msgspec.json.decode(content, type=value_type)
    except msgspec.DecodeError:
        repaired = _ESCAPES.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], bytes(content))
        return msgspec.json.decode(repaired, type=value_type)
