"""Finalizes and archives ended missions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import asdict

from missiond_protocol.events import Event
from missiond_protocol.mission import Usage

from ..actors.mission import Archive, MissionActor
from ..common.supervision import Backoff, ChildSpec, Supervisor
from ..journal.mission_tables import CLEANUPS
from ..journal.project import ProjectJournal
from ..rules.usage import complete_entries
from .base import Service
from .control import last_turn
from .missions import MissionRegistry
from .search import build_text_write
from .usage_ledger import UNAGGREGATED_USAGE, MissionUsage, UsageLedger

_FINALIZE = ChildSpec("finalization", backoff=Backoff(), shutdown="wait")


@dataclass
class Archiver(Service):
    missions: MissionRegistry
    journal: ProjectJournal
    supervisor: Supervisor

    def __post_init__(self) -> None:
        self.ledger = UsageLedger(self.journal, self.supervisor)
        self._final_usage: dict[str, MissionUsage] = {}

    async def load(self) -> None:
        await self.ledger.load()

    def get_total_usage(self) -> Usage:
        """Return the usage of all missions of the project, archived or not."""
        live = (mission.usage for mission in self.missions.open.values() if not mission.is_finalized)
        return sum(live, self.ledger.get_total())

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        # This is synchronous with the archiving, so that no total omits the mission in between.
        if mission.is_finalized and (usage := self._final_usage.pop(mission.id, None)):
            self.ledger.add(mission.id, usage)
        if mission.is_open and not (mission.state.active or mission.state.pending):
            connected = mission.get_link(mission.state.coordinator_id).index.connected
            mission.supervisor.start(_FINALIZE, partial(self._archive, mission), rerun=True, wakeup=connected)

    def is_busy(self) -> bool:
        return any(
            mission.state.active or mission.state.pending or last_turn.get_active_ids(mission)
            for mission in self.missions.open.values()
        )

    async def _archive(self, mission: MissionActor) -> None:
        state = mission.state
        revision = state.revision
        if state.pending or not mission.is_open:
            return
        for service in self.missions.services:
            await service.finalize(mission)
        writes = [build_text_write(state)]
        if cleanup := state.build_cleanup():
            writes.append(CLEANUPS.put(mission.id, cleanup, state.updated_at))
        # Usage can arrive after the tracker's `finalize`, while a later service finishes.
        mission.usage_entries = complete_entries(mission.usage_entries, mission.usage, state.updated_at)
        if not mission.is_finalized:
            usage = MissionUsage(**asdict(mission.usage), entries=mission.usage_entries)
            self._final_usage[mission.id] = usage
            writes.append(UNAGGREGATED_USAGE.put(mission.id, usage))
        await mission.ask(Archive(revision, writes))
