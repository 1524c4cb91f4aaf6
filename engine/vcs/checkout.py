"""The stored description of a worktree."""

from pathlib import Path

from msgspec import field

from missiond_protocol.base import Record


class Checkout(Record):
    """A worktree, and the branch that was created for it at the commit `base`."""

    directory: str
    branch: str
    base: str
    subdirectory: str = field(default="", name="subfolder")
    """The project's path relative to the root of its repository."""
    target: str = ""
    """The branch that it started from and lands on. Empty for a detached HEAD."""

    @property
    def location(self) -> str:
        return str(Path(self.directory, self.subdirectory))

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"
