"""The usage of a project's archived missions: the total, and the sums for each day and model."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import chain

from missiond_protocol.api.usage import UsageEntry
from missiond_protocol.base import narrow_record
from missiond_protocol.mission import Usage

from ..common.concurrency import retry
from ..common.supervision import ChildSpec, Supervisor
from ..journal.mission_tables import ARCHIVED, OPEN, UNLISTED
from ..journal.project import ProjectJournal
from ..journal.store import StoreFailure, Write
from ..journal.table import Table
from ..rules.usage import merge_entries

_AGGREGATE = ChildSpec("usage aggregation")


class MissionUsage(Usage):
    entries: list[UsageEntry] = []


ARCHIVED_USAGE = Table("shelved-usage", Usage)
"""The total of a project's archived and unlisted missions, keyed by project id."""
UNAGGREGATED_USAGE = Table("untallied-usage", MissionUsage)
"""The usage of an archived mission that has not yet been added to the sums, keyed by mission id."""
DAILY_USAGE = Table("daily-usage", list[UsageEntry])
"""Keyed by `<project id>/<day>`."""
MIGRATED_USAGE = Table("migrated-usage", list[UsageEntry])
"""The sums of the missions that were archived in format 1, keyed by project id."""


@dataclass
class UsageLedger:
    journal: ProjectJournal
    supervisor: Supervisor

    def __post_init__(self) -> None:
        self._total = Usage()
        self._by_day: dict[date, list[UsageEntry]] = {}
        self._unaggregated: dict[str, MissionUsage] = {}
        self._migrated: list[UsageEntry] | None = None

    async def load(self) -> None:
        self._total = await self.journal.get(ARCHIVED_USAGE, self.journal.project_id) or Usage()
        self._unaggregated = dict(await self.journal.scan(UNAGGREGATED_USAGE))
        self._by_day = {
            entries[0].day: entries for _, entries in await self.journal.scan(DAILY_USAGE) if entries
        }

    def get_total(self) -> Usage:
        return sum((narrow_record(each, Usage) for each in self._unaggregated.values()), self._total)

    async def migrate(self) -> None:
        """Sum the missions that were archived in format 1. It reads every summary, once for each project."""
        if self._migrated is None:
            self._migrated = await self.journal.get(MIGRATED_USAGE, self.journal.project_id)
        if self._migrated is None:
            # Each table is scanned twice, because a summary can move between them during the scans.
            summaries = {
                mission_id: summary
                for table in (OPEN, ARCHIVED, UNLISTED) * 2
                for mission_id, summary in await self.journal.scan(table)
            }
            entries = chain.from_iterable(summary.list_usage_entries() for summary in summaries.values())
            migrated = merge_entries(entry for entry in entries if not entry.model)
            await self.journal.commit([MIGRATED_USAGE.put(self.journal.project_id, migrated)])
            self._migrated = migrated

    def list_entries(self) -> list[UsageEntry]:
        """Return unmerged entries. They are complete after `migrate`."""
        unaggregated = (usage.entries for usage in self._unaggregated.values())
        return [*chain(self._migrated or (), *self._by_day.values(), *unaggregated)]

    def add(self, mission_id: str, usage: MissionUsage) -> None:
        """Add a mission whose `UNAGGREGATED_USAGE` record is stored."""
        self._unaggregated[mission_id] = usage
        self.supervisor.start(_AGGREGATE, self._aggregate, rerun=True)

    async def _aggregate(self) -> None:
        """Update the sums in a separate commit, so that missions that end together do not serialize on them."""
        added, total, project_id = dict(self._unaggregated), self.get_total(), self.journal.project_id
        by_day: dict[date, list[UsageEntry]] = {}
        for entry in merge_entries(entry for usage in added.values() for entry in usage.entries):
            by_day[entry.day] = merge_entries(
                [*by_day.get(entry.day, self._by_day.get(entry.day, ())), entry]
            )
        writes: list[Write] = [ARCHIVED_USAGE.put(project_id, total), *map(UNAGGREGATED_USAGE.remove, added)]
        writes += (DAILY_USAGE.put(f"{project_id}/{day}", entries) for day, entries in by_day.items())
        await retry(partial(self.journal.commit, writes), (StoreFailure,))
        self._total = total
        self._by_day |= by_day
        for mission_id in added:
            del self._unaggregated[mission_id]
