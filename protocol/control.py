"""Play, Pause and Stop, and the receipts that say what they reached."""

from typing import Literal

from msgspec import field

from .base import Record

Action = Literal["start", "pause", "stop"]
PauseReason = Literal["budget", "check", "dispatch", "loop", "restore", "unpriced"]

Disposition = Literal[
    "start-admitted", "interrupt-observed", "target-missing", "target-reused", "target-unavailable"
]

MAX_RECEIPT_ENTRIES = 64


class Target(Record):
    session_id: str = field(name="sessionID")
    location: str


class Descendants(Record):
    """What a halt found below one root. Only `complete` promises that nothing there still runs."""

    observed: int = 0
    interrupted: int = 0
    cancelled: int = 0
    shells: int = 0
    processes: int = 0
    """Processes that were terminated by a signal, because they outlived their shell."""
    unconfirmed: int = 0
    sessions: list[str] = []
    unconfirmed_sessions: list[str] = []
    unconfirmed_pids: list[int] = []
    processes_unverified: bool = False
    """The only reason that `complete` is false: the runtime's processes could not be inspected."""
    untested_version: str | None = None
    """Set if missiond is not tested with the runtime's version, which may run work that a halt does not see."""
    suspended: int = 0
    """Sessions, the root included, whose turn waits at the gate until Play."""
    suspended_processes: int = 0
    gate_unavailable: str | None = None
    """Why the runtime's gate took no part in this halt. None if it did, or if the runtime has no gate."""
    complete: bool = False


class Receipt(Record):
    session_id: str = field(name="sessionID")
    disposition: Disposition
    descendants: Descendants | None = None


class Control(Record):
    """The newest request. `finish` is the halt that follows a final report."""

    id: str
    action: Action | Literal["finish"]
    request_id: str
    targets: list[Target]
    pending: list[str]
    receipts: list[Receipt] = []
    requested_at: int

    @property
    def complete(self) -> bool:
        """Whether every target has a receipt, and every receipt is complete."""
        return not self.pending and all(r.descendants.complete for r in self.receipts if r.descendants)

    @property
    def only_processes_unverified(self) -> bool:
        """Whether the receipts are incomplete only because of unverified processes, which a retry cannot fix."""
        incomplete = [r.descendants for r in self.receipts if r.descendants and not r.descendants.complete]
        return bool(incomplete) and not self.pending and all(each.processes_unverified for each in incomplete)
