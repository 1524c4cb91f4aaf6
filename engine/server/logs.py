"""The daemon's log: JSON lines on stderr, with known secrets redacted."""

import logging
import sys
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

_MIN_SECRET_LENGTH = 6
"""Redacting a shorter value, such as `1`, would corrupt the log and hide nothing."""
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonLinesFormatter(logging.Formatter):
    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__()
        as_json = (msgspec.json.encode(_make_encodable(secret)).decode()[1:-1] for secret in secrets)
        self._secrets = sorted((s for s in as_json if len(s) >= _MIN_SECRET_LENGTH), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES},
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        line = msgspec.json.encode({name: _make_encodable(value) for name, value in entry.items()}).decode()
        for secret in self._secrets:
            line = line.replace(secret, "[secret]")
        return line


def log_to_stderr(level: str, secrets: Iterable[str]) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLinesFormatter(secrets))
    # Libraries stay at `warning`: below that, httpx logs every URL, and webhook URLs are secret.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("missiond").setLevel(level.upper())
    logging.captureWarnings(True)


def _make_encodable(value: object) -> object:
    """Escape lone surrogates, which come from non-UTF-8 file names and are invalid in JSON."""
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="backslashreplace").decode()
