"""The storage interface of a journal: ordered events for each mission, and keyed side records."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from ..common.errors import DependencyError


class StoreFailure(DependencyError):
    """A store operation failed. A write may or may not have been stored. The message names the cause."""


class WriteConflict(StoreFailure):
    """That revision has other content, or this daemon no longer owns the project. Nothing was written."""


class BadDestination(StoreFailure):
    """A backup cannot be written to the given path. The store is unaffected."""


class Append(Struct, frozen=True, gc=False):
    """An event. Appending the same content at the same revision again has no effect."""

    mission_id: str
    revision: int
    body: bytes


class Put(Struct, frozen=True, gc=False):
    """A side record. `key` is unique within `kind`, across all projects."""

    kind: str
    key: str
    body: bytes
    rank: int = 0


class Remove(Struct, frozen=True, gc=False):
    kind: str
    key: str


Write = Append | Put | Remove

EVERY_PROJECT = ""
"""The project id of records that belong to no project."""


TEXT_KIND = "text"
"""The kind of the records that a `TextStore` searches."""


class Commit(Struct, frozen=True):
    project_id: str
    writes: Sequence[Write]


class Store(Protocol):
    """A storage backend. Its methods block, so the journal calls them from worker threads."""

    @property
    def blocking(self) -> bool:
        """If False, the methods are called on Trio's thread, which keeps a virtual clock exact."""

    def commit(self, commits: Sequence[Commit]) -> None:
        """Write `commits` atomically and in order, and return only once they are synced to disk."""

    def events(self, project_id: str, mission_ids: Sequence[str]) -> dict[str, list[tuple[int, bytes]]]:
        """Return each mission's (revision, body) pairs in order. Unknown missions are omitted."""

    def get(self, kind: str, key: str) -> bytes | None: ...

    def scan(
        self, kind: str, project_id: str | None, prefix: str, limit: int | None, offset: int
    ) -> list[tuple[str, bytes]]:
        """List (key, body) pairs by descending rank and then by key. A `project_id` of None matches any project."""

    def backup(self, path: str) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class TextStore(Store, Protocol):
    """The optional methods of a store. Without them a search reads every record, and events are never erased."""

    def search(self, project_id: str, text: bytes, limit: int) -> list[str]:
        """List the keys of the `TEXT_KIND` records whose body contains `text`, in the order of `scan`."""

    def erase_events(self, project_id: str, mission_ids: Sequence[str]) -> None:
        """Durably delete all events of `mission_ids`."""


def check_format(name: str, stored: int, supported: int) -> None:
    if stored > supported:
        raise StoreFailure(
            f"The journal {name} has format {stored}, and this missiond reads up to format {supported}. "
            "It was left as it is. Upgrade missiond."
        )


def convert_to_rows(commits: Sequence[Commit]) -> list[tuple[Any, ...]]:
    """Flatten to (project, kind, key, revision or rank, body). An event has no kind, and a removal no body."""
    rows: list[tuple[Any, ...]] = []
    for commit in commits:
        for write in commit.writes:
            if isinstance(write, Append):
                rows.append((commit.project_id, None, write.mission_id, write.revision, write.body))
            elif isinstance(write, Put):
                rows.append((commit.project_id, write.kind, write.key, write.rank, write.body))
            else:
                rows.append((commit.project_id, write.kind, write.key, None, None))
    return rows
