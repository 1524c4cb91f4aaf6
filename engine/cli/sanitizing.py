"""Escaping of control characters in untrusted text, which a terminal would interpret."""

import re

import msgspec

# C0 and C1 controls except tab and line feed, bidirectional overrides, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def sanitize(text: str) -> str:
    """Escape the control characters in `text`. Dropping them could hide content."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def sanitize_line(text: str) -> str:
    """Sanitize `text` and collapse its whitespace, so that it cannot forge a line of output."""
    return " ".join(sanitize(text).split())


def encode_safe_json(value: object) -> str:
    """Encode `value` as indented JSON, also escaping the control characters that JSON allows."""
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
