"""The interface of a store that several daemons share: project leases, and signals between daemons."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct

from .store import Store
from .table import Table

AFFINITIES = Table("home", str)
"""By project id: the id of the data directory whose daemon has the project's sessions in a private runtime."""

PASSWORD_VARIABLE = "PGPASSWORD"


class Peer(Struct, frozen=True):
    """The address of a daemon. It is None for a kernel that serves no HTTP."""

    address: str | None = None
    token: str | None = None

    def __repr__(self) -> str:
        return f"Peer({self.address!r})"


class Leases(Protocol):
    """A daemon's lease, under which it owns projects. All methods block.

    Each claim gets a new fencing number, and the store rejects a commit that has any other.
    """

    def join(self, peer: Peer, seconds: float) -> None:
        """End the previous lease, and take a new one with no projects."""

    def renew(self, seconds: float) -> list[str] | None:
        """Extend the lease, and return the ids of the projects without a live owner. Return None if it has expired."""

    def leave(self) -> None:
        """End the lease, so that other daemons can claim its projects immediately."""

    def claim(self, project_ids: Sequence[str]) -> list[str]:
        """Claim the projects that no other daemon owns, and return the ids of those that this daemon now owns."""

    def release(self, project_id: str) -> None:
        """Give up ownership of a closed project."""

    def get_owners(self, project_ids: Sequence[str]) -> dict[str, Peer]:
        """Return the owner of each project that another daemon owns."""

    def broadcast(self, signals: Sequence[bytes]) -> None:
        """Send `signals`, UTF-8 lines of up to `SIGNAL_BYTES`, to the other daemons. Delivery is not guaranteed."""

    def receive(self, seconds: float) -> list[bytes] | None:
        """Wait up to `seconds` for signals. Return None if listening has just started, so that some were missed."""


SIGNAL_BYTES = 7_000


@runtime_checkable
class SharedStore(Store, Protocol):
    @property
    def leases(self) -> Leases: ...
