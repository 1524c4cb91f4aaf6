"""The cost of all projects on the current calendar day, in the daemon's time zone."""

from collections.abc import Callable
from dataclasses import dataclass

from missiond_protocol.base import Record

from ...common.supervision import Backoff, ChildSpec, Supervisor
from ...journal.project import ProjectJournal
from ...journal.table import Table
from ...rules.usage import get_day

_SAVE = ChildSpec("daily cost writer", backoff=Backoff())


class DayCost(Record):
    day: str
    cost: float


DAILY_COSTS = Table("daily-cost", DayCost)
"""The latest day of each project, by project id."""


@dataclass
class DailyCost:
    cost_by_project: dict[str, DayCost]
    """Shared by all projects of the kernel."""
    journal: ProjectJournal
    supervisor: Supervisor
    clock: Callable[[], int]

    async def load(self) -> None:
        for project_id, stored in await self.journal.unscoped.scan(DAILY_COSTS):
            known = self.cost_by_project.get(project_id, stored)
            self.cost_by_project[project_id] = max(known, stored, key=lambda each: (each.day, each.cost))

    def get_day(self) -> str:
        return get_day(self.clock()).isoformat()

    def get_total(self) -> float:
        day = self.get_day()
        return sum(each.cost for each in self.cost_by_project.values() if each.day == day)

    def add(self, cost: float) -> None:
        day, previous = self.get_day(), self.cost_by_project.get(self.journal.project_id)
        cost += previous.cost if previous and previous.day == day else 0
        self.cost_by_project[self.journal.project_id] = DayCost(day=day, cost=cost)
        self.supervisor.start(_SAVE, self._save, rerun=True)

    async def _save(self) -> None:
        project_id = self.journal.project_id
        await self.journal.commit([DAILY_COSTS.put(project_id, self.cost_by_project[project_id])])
