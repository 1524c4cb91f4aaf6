"""A write-behind cache of side records, so that a service's hooks do not wait for the journal."""

from collections.abc import Container

from ..common.supervision import Backoff, ChildSpec, Supervisor
from ..journal.project import ProjectJournal
from ..journal.store import StoreFailure, Write
from ..journal.table import Table

_FLUSH = ChildSpec("record writer", backoff=Backoff())


class MissionRecords[T]:
    """The records of one table for a project's open missions, keyed by `<mission id>/<name>`."""

    def __init__(
        self,
        table: Table[T],
        journal: ProjectJournal,
        supervisor: Supervisor,
        open_mission_ids: Container[str],
    ) -> None:
        self._open_mission_ids = open_mission_ids
        self._table = table
        self._journal = journal
        self._supervisor = supervisor
        self._by_mission: dict[str, dict[str, T]] = {}
        self._dirty: set[tuple[str, str]] = set()

    async def load(self) -> None:
        for key, value in await self._journal.scan(self._table):
            mission_id, _, name = key.partition("/")
            self._by_mission.setdefault(mission_id, {})[name] = value
        # A crash can occur between archiving a mission and removing its records.
        for mission_id in list(self._by_mission):
            if mission_id not in self._open_mission_ids:
                self.clear(mission_id)

    def __getitem__(self, mission_id: str) -> dict[str, T]:
        """Return the mission's records by name. Do not modify the result."""
        return self._by_mission.get(mission_id) or {}

    def set(self, mission_id: str, name: str, value: T | None) -> None:
        """Set a record, or remove it if `value` is None. It is written in the background."""
        if self[mission_id].get(name) == value:
            return
        if value is not None:
            self._by_mission.setdefault(mission_id, {})[name] = value
        else:
            del self._by_mission[mission_id][name]
            if not self._by_mission[mission_id]:
                del self._by_mission[mission_id]
        self._dirty.add((mission_id, name))
        self._supervisor.start(_FLUSH, self._flush, self._table.kind, rerun=True)

    def clear(self, mission_id: str) -> None:
        for name in list(self[mission_id]):
            self.set(mission_id, name, None)

    async def save(self, mission_id: str, name: str, value: T | None) -> None:
        """Set a record and wait until it is durable. On `StoreFailure` the previous value is restored."""
        previous = self[mission_id].get(name)
        self.set(mission_id, name, value)
        try:
            await self._journal.commit([self._make_write(mission_id, name)])
        except StoreFailure:
            self.set(mission_id, name, previous)
            raise

    def _make_write(self, mission_id: str, name: str) -> Write:
        value, key = self[mission_id].get(name), f"{mission_id}/{name}"
        return self._table.remove(key) if value is None else self._table.put(key, value)

    async def _flush(self) -> None:
        keys, self._dirty = self._dirty, set()
        try:
            if keys:
                await self._journal.commit([self._make_write(*key) for key in sorted(keys)])
        except StoreFailure:
            self._dirty |= keys
            raise
