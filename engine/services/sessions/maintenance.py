"""Keeps the configuration of actors' sessions current, and notices deleted specialists."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from missiond_protocol import events as ev
from missiond_protocol.errors import Unavailable

from ...actors.mission import MissionActor
from ...common.concurrency import for_each
from ...common.supervision import Backoff, ChildSpec
from ...runtime.events import RuntimeEvent
from ...runtime.index.session_tree import Family
from ...runtime.interface import RuntimeNotFoundError
from ..base import Service
from .config import SessionConfig
from .lookup import release_missing_specialists
from .roots import RootRegistry

_REFRESH = ChildSpec("context refresh", backoff=Backoff())
_RELEASE = ChildSpec("release of deleted specialists")
_CONTEXT_EVENTS = (ev.MissionUpdated, ev.MissionRevised, ev.ControlApplied, ev.TaskReported)


@dataclass
class SessionMaintenance(Service):
    roots: RootRegistry
    config: SessionConfig

    def on_commit(self, mission: MissionActor, events: Sequence[ev.Event]) -> None:
        # A pending control has priority on the root actors. Its last receipt triggers the refresh.
        if (
            mission.state.active
            and not mission.state.pending
            and events
            and isinstance(events[-1], _CONTEXT_EVENTS)
        ):
            self._start_refresh(mission)
            if any(family.missing for family in mission.families.values()):
                self._start_release(mission)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: RuntimeEvent | None) -> None:
        if not mission.state.active:
            return
        if family.missing:
            self._start_release(mission)
        # An unconfigured session is new, or a crash occurred between a change and its refresh.
        elif family.exists and not mission.state.pending and not self.config.is_configured(family.root.id):
            self._start_refresh(mission)

    async def finalize(self, mission: MissionActor) -> None:
        if not mission.is_finalized:
            await self._refresh(mission)

    def _start_refresh(self, mission: MissionActor) -> None:
        connected = mission.get_link(mission.state.coordinator_id).index.connected
        mission.supervisor.start(_REFRESH, partial(self._refresh, mission), rerun=True, wakeup=connected)

    async def _refresh(self, mission: MissionActor) -> None:
        async def refresh_root(root_id: str) -> None:
            try:
                await self.roots.get(root_id).refresh(mission)
            except RuntimeNotFoundError:
                self.config.forget(root_id)
            except Unavailable as error:
                if error.code != "control-pending":
                    raise
                # A control superseded the request. Retry at once, since a backoff would leave a stale context.
                await refresh_root(root_id)

        await for_each(mission.state.actors, refresh_root)

    def _start_release(self, mission: MissionActor) -> None:
        if any(task.outstanding_execution for task in mission.state.tasks.values()):
            mission.supervisor.start(_RELEASE, partial(release_missing_specialists, mission), rerun=True)
