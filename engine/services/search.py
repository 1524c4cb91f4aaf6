"""Text search over the objectives and reports of a project's missions."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched

from missiond_protocol.events import MissionFinished
from missiond_protocol.plan import Report

from ..journal.mission_tables import ARCHIVED, MissionSummary
from ..journal.project import ProjectJournal
from ..journal.store import TEXT_KIND, Write
from ..journal.table import Table
from ..rules.restore import Rows
from ..rules.state import MissionState

_MIGRATION_BATCH_SIZE = 200

TEXTS = Table(TEXT_KIND, str)
"""The normalized text of each listed, archived mission, ranked by its last update."""
INDEXED_PROJECTS = Table("indexed-project", bool)
"""Set once the missions that were archived in format 1 have their `TEXTS` records. Keyed by project id."""


def normalize_text(text: str) -> str:
    return " ".join(text.casefold().split())


def extract_text(state: MissionState) -> str:
    parts = [state.label, state.spec.objective]
    reports: list[Report | MissionFinished] = [*state.reports.values(), *filter(None, [state.final])]
    for report in reports:
        parts += (report.summary, *report.evidence, *report.next)
    return normalize_text(" ".join(parts))


def build_text_write(state: MissionState) -> Write:
    if state.exists and not state.is_schedule_run:
        return TEXTS.put(state.id, extract_text(state), state.updated_at)
    return TEXTS.remove(state.id)


@dataclass
class TextSearch:
    journal: ProjectJournal
    restore_state: Callable[[str, Rows], MissionState]

    async def find_archived(self, text: str, limit: int) -> list[tuple[str, MissionSummary]]:
        """Return the latest archived missions that contain `text`, which must be normalized."""
        await self._migrate()
        return [
            (mission_id, summary)
            for mission_id in await self.journal.unscoped.search(self.journal.project_id, text, limit)
            if (summary := await self.journal.get(ARCHIVED, mission_id))
        ]

    async def _migrate(self) -> None:
        if await self.journal.get(INDEXED_PROJECTS, self.journal.project_id):
            return
        summaries = await self.journal.scan(ARCHIVED)
        mission_ids = [key for key, summary in summaries if not summary.is_indexed]
        for batch in batched(mission_ids, _MIGRATION_BATCH_SIZE, strict=False):
            events = await self.journal.read_events(batch)
            await self.journal.commit(
                [build_text_write(self.restore_state(*item)) for item in events.items()]
            )
        await self.journal.commit([INDEXED_PROJECTS.put(self.journal.project_id, True)])
