"""Redaction of secrets in error messages. Providers often quote the key that they reject."""

import re
from collections.abc import Mapping

_MAX_REASON_LENGTH = 500
_MIN_SECRET_LENGTH = 8
_MASK = "[redacted]"

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SECRET_SHAPES = re.compile(
    r"""
      (?P<label>
          \b(?:bearer|basic)\s+(?=\S{12})
        | (?:key|token|secret|password)(?:\ provided)?["']?\s*[:=]\s*["']?
      ) [^\s"',&]+
    | (?<=://) [^\s/@]+ (?=@)                                 # credentials in an address
    | \b(?:sk|pk|gsk|xai|ghp|gho|hf)[-_] [\w*-]{6,}           # well-known prefixes
    | (?<![\w-]) (?!ses_|msg_) (?=[\w-]*\d) [\w-]* \w{24} [\w-]*  # any long run that looks random
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Redactor:
    """Masks the registered secrets, and any text that matches a common secret format."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._secrets: set[str] = set()
        self.add_environment(environment)

    def add_environment(self, environment: Mapping[str, str]) -> None:
        for name, value in environment.items():
            if _SECRET_NAME.search(name):
                self.add(value)

    def add(self, secret: str) -> None:
        if len(secret) >= _MIN_SECRET_LENGTH:
            self._secrets.add(secret)

    def __call__(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, _MASK)
        # Truncate before the search to bound its cost, with a margin so that no secret is partly exposed.
        text = _SECRET_SHAPES.sub(
            lambda found: (found["label"] or "") + _MASK, text[: 4 * _MAX_REASON_LENGTH]
        )
        return text[:_MAX_REASON_LENGTH]
