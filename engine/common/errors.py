"""The distinction between expected errors and crashes."""

from missiond_protocol.errors import MissionError, Unavailable


class DependencyError(Exception):
    """The base class of runtime and store errors."""


EXPECTED_ERRORS = (MissionError, DependencyError)
"""Errors that do not indicate a bug in missiond. Any other exception is a crash."""


class CrashError(Unavailable):
    """What a caller receives when the task that served it has crashed."""


def make_crash_error() -> CrashError:
    return CrashError(None, "missiond met an internal error. The details are in its log.")


def make_closed_error() -> Unavailable:
    return Unavailable("kernel-closed", "missiond is shutting down, or no longer serves this project.")


def make_journal_error(cause: Exception) -> Unavailable:
    return Unavailable("journal-unavailable", f"The journal cannot be used: {cause}")
