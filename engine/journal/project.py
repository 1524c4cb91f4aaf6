"""The journal, restricted to one project."""

from collections.abc import Awaitable, Sequence

from .journal import Journal
from .store import Write
from .table import Table


class ProjectJournal:
    def __init__(self, journal: Journal, project_id: str) -> None:
        self.unscoped = journal
        self.project_id = project_id
        self.get = journal.get

    def commit(self, writes: Sequence[Write]) -> Awaitable[None]:
        return self.unscoped.commit(self.project_id, writes)

    async def read_events(self, mission_ids: Sequence[str]) -> dict[str, list[tuple[int, bytes]]]:
        return await self.unscoped.read_events(self.project_id, mission_ids)

    async def scan[T](
        self, table: Table[T], *, prefix: str = "", limit: int | None = None
    ) -> list[tuple[str, T]]:
        return await self.unscoped.scan(table, self.project_id, prefix=prefix, limit=limit)
