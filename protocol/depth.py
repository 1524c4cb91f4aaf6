"""How deeply subagents may nest at one location."""

from .base import Record


class SubagentDepth(Record):
    location: str
    available: bool
    """False when the runtime declares no range, or its files are on another machine."""
    effective: int | None = None
    override: int | None = None
    """The value in the location's own configuration file."""
    minimum: int | None = None
    maximum: int | None = None
    file: str | None = None
    expectation: str = ""
    """A hash of the file as it was read, which a save must send back."""
