"""An in-memory journal store that outlives a kernel as a file does, and can be made to fail."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ...journal.store import Append, Commit, Put, StoreFailure, WriteConflict


class SimulatedStore:
    blocking = False
    journal_id = "simulated"
    """Constant, so that a seed replays exactly."""

    def __init__(self) -> None:
        self.refuses_writes = False
        """When set, every write fails with no effect, as on a full disk."""
        self.loses_acknowledgements = False
        """When set, every write takes effect and still raises an error."""
        self.cut_off = False
        """Set while a crashed kernel unwinds, because a killed process writes nothing more."""
        self.on_commit: Callable[[Sequence[Commit]], None] | None = None
        """Called with each write just after it has taken effect."""
        self._events: defaultdict[tuple[str, str], dict[int, bytes]] = defaultdict(dict)
        self._records: defaultdict[str, dict[str, tuple[str, Put]]] = defaultdict(dict)

    def commit(self, commits: Sequence[Commit]) -> None:
        if self.refuses_writes or self.cut_off:
            raise StoreFailure("The simulated journal cannot grow: the disk is full.")
        writes = [(commit.project_id, write) for commit in commits for write in commit.writes]
        appended: dict[tuple[str, str, int], bytes] = {}
        for project_id, write in writes:
            if isinstance(write, Append):
                stored = self._events[project_id, write.mission_id].get(write.revision, write.body)
                if appended.setdefault((project_id, write.mission_id, write.revision), stored) != write.body:
                    raise WriteConflict(f"{write.mission_id} has other content at revision {write.revision}.")
        for project_id, write in writes:
            if isinstance(write, Append):
                self._events[project_id, write.mission_id][write.revision] = write.body
            elif isinstance(write, Put):
                self._records[write.kind][write.key] = (project_id, write)
            else:
                self._records[write.kind].pop(write.key, None)
        if self.on_commit:
            self.on_commit(commits)
        if self.loses_acknowledgements:
            raise StoreFailure("The simulated journal did not confirm the write.")

    def events(self, project_id: str, mission_ids: Sequence[str]) -> dict[str, list[tuple[int, bytes]]]:
        found = {mission_id: self._events.get((project_id, mission_id)) for mission_id in mission_ids}
        return {mission_id: sorted(events.items()) for mission_id, events in found.items() if events}

    def get(self, kind: str, key: str) -> bytes | None:
        record = self._records[kind].get(key)
        return record[1].body if record else None

    def scan(
        self, kind: str, project_id: str | None, prefix: str, limit: int | None, offset: int
    ) -> list[tuple[str, bytes]]:
        records = self._records[kind].values()
        matching = [
            put for owner, put in records if project_id in (None, owner) and put.key.startswith(prefix)
        ]
        matching.sort(key=lambda put: (-put.rank, put.key))
        return [(put.key, put.body) for put in matching[offset:][:limit]]

    def backup(self, path: str) -> None:
        raise StoreFailure("A simulated journal has no backup.")

    def close(self) -> None:
        """Keep the contents for the next kernel."""
