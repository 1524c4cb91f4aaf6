"""The error hierarchy. Each error has a wire `code`, and each class an HTTP status.

MissionError
├── InvalidInput      400  the request is invalid
├── NotSignedIn       401
├── Forbidden         403  the caller may not do this
├── NotFound          404
├── Conflict          409  the request conflicts with the current state
├── TooLarge          413
└── Unavailable       503  it may work later; repeat it with the same request id
"""

from typing import ClassVar


class MissionError(Exception):
    status: ClassVar[int] = 503

    def __init__(self, code: str | None, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InvalidInput(MissionError):
    status = 400


class NotSignedIn(MissionError):
    status = 401


class Forbidden(MissionError):
    status = 403


class NotFound(MissionError):
    status = 404


class Conflict(MissionError):
    status = 409


class TooLarge(MissionError):
    status = 413


class Unavailable(MissionError):
    status = 503


def make_error_for_status(status: int, code: str | None, message: str) -> MissionError:
    """Build the exception for an HTTP error response."""
    kinds = {kind.status: kind for kind in MissionError.__subclasses__()}
    return kinds.get(status, MissionError)(code, message)
