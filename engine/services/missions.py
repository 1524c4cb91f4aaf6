"""The mission registry: creates a project's mission actors and passes their events to the services."""

from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

from missiond_protocol import events as ev
from missiond_protocol.api.missions import ListMissions
from missiond_protocol.feed import Change
from missiond_protocol.mission import MissionMap

from ..actors.mission import MissionActor, MissionContext
from ..common.errors import EXPECTED_ERRORS
from ..common.feed import Feed
from ..common.supervision import Supervisor
from ..journal.mission_tables import ARCHIVED, OPEN, UNLISTED, MissionSummary
from ..journal.store import Write
from ..rules.lifecycle import require_exists
from ..runtime.events import Progressed, RuntimeEvent, ToolCalled
from ..runtime.index.session_tree import Family
from .admission import Admission
from .base import Service
from .search import TextSearch, extract_text, normalize_text

_NO_LIMIT = 2**31
_MAX_CACHED_OUTLINES = 256


def publish_activity(feed: Feed, mission: MissionActor) -> None:
    if feed.has_subscriber(mission.id):
        feed.publish(Change(topic="activity", workspace_id=mission.project_id, mission_id=mission.id))


def _is_plan_commit(events: Sequence[ev.Event]) -> bool:
    match events:
        case [ev.TaskCreated() | ev.MissionBriefed()]:
            return True
        case [ev.TaskReported() as reported]:
            return reported.report.delivery == "coordinator-readout"
    return False


class MissionRegistry:
    def __init__(
        self, context: MissionContext, supervisor: Supervisor, admission: Admission, feed: Feed
    ) -> None:
        self._context = context
        self._journal = context.journal
        self._supervisor = supervisor
        self._admission = admission
        self._feed = feed
        self._search = TextSearch(context.journal, context.restore_state)
        self.services: Sequence[Service] = ()
        self._plan_services: Sequence[Service] = ()
        self.open: dict[str, MissionActor] = {}
        self._outlines: dict[str, MissionMap] = {}
        """Those of recently listed archived missions, so that a refreshed list does not fold their events again."""
        # Weak references: an actor lives while it is referenced, and a mission never has two actors.
        self._actors: WeakValueDictionary[str, MissionActor] = WeakValueDictionary()

    @property
    def backlog_size(self) -> int:
        return sum(actor.backlog_size for actor in self._actors.values())

    async def load(self, services: Sequence[Service]) -> None:
        """Read the open missions, then load and start `services`. Their hooks are called in this order."""
        self.services = services
        self._plan_services = [service for service in services if service.receives_plan_commits]
        summaries = await self._journal.scan(OPEN)
        rows = await self._journal.read_events([mission_id for mission_id, _ in summaries])
        for mission_id, summary in summaries:
            mission = self._get_actor(mission_id)
            mission.set_stored_state(rows.pop(mission_id, []), summary, is_open=True)
            if mission.is_open:
                self.open[mission_id] = mission
        for service in services:
            await service.load()
        # Active missions go first, so that an ended one cannot claim a session that has joined another.
        for mission in sorted(self.open.values(), key=lambda mission: not mission.state.active):
            self.on_commit(mission, ())
        for service in services:
            service.start()

    def close(self) -> None:
        self._admission.release_all()
        for mission in self.open.values():
            self._unfollow(mission)

    async def get(self, mission_id: str) -> MissionActor:
        """Return the loaded actor for `mission_id`, also if the mission does not exist."""
        mission = self._get_actor(mission_id)
        await mission.load()
        return mission

    async def get_existing(self, mission_id: str) -> MissionActor:
        mission = await self.get(mission_id)
        require_exists(mission.state)
        return mission

    async def read_label(self, mission_id: str) -> str:
        """Return the label without reading events, or "" for a mission that is unknown or was pruned."""
        if mission := self.open.get(mission_id):
            return mission.state.label
        summary = await self._journal.get(ARCHIVED, mission_id) or await self._journal.get(
            UNLISTED, mission_id
        )
        return summary.label if summary else ""

    async def list_page(self, request: ListMissions) -> tuple[list[MissionMap], int | None]:
        """Return one page and the offset of the next. A page of active missions does not read the journal."""
        end = request.offset + request.limit
        summaries = await self._find_summaries(request, end + 1)
        newest_first = sorted(
            summaries, key=lambda mission_id: (-summaries[mission_id].updated_at, mission_id)
        )
        page = {mission_id: summaries[mission_id] for mission_id in newest_first[request.offset : end]}
        maps = {key: self._outlines[key] for key in page if request.outline and key in self._outlines}
        for mission in await self._load_many({key: page[key] for key in page if key not in maps}):
            if mission.state.exists:
                maps[mission.id] = mission.get_snapshot(outline=request.outline)
                if request.outline and not mission.is_open:
                    self._outlines[mission.id] = maps[mission.id]
        while len(self._outlines) > _MAX_CACHED_OUTLINES:
            del self._outlines[next(iter(self._outlines))]
        return [maps[key] for key in page if key in maps], end if len(summaries) > end else None

    def get_extra_writes(self, mission: MissionActor, events: Sequence[ev.Event]) -> list[Write]:
        is_plan_commit = _is_plan_commit(events)
        writes = [] if is_plan_commit else self._admission.reserve(mission, events)
        for service in self._plan_services if is_plan_commit else self.services:
            writes += service.get_extra_writes(mission, events)
        return writes

    def on_commit(self, mission: MissionActor, events: Sequence[ev.Event]) -> None:
        if events and self._feed.has_subscriber(mission.id):
            revision = mission.state.revision
            self._feed.publish(
                Change(
                    topic="mission", workspace_id=mission.project_id, mission_id=mission.id, revision=revision
                )
            )
        is_plan_commit = _is_plan_commit(events)
        if not is_plan_commit:
            self._track(mission)
        for service in self._plan_services if is_plan_commit else self.services:
            service.on_commit(mission, events)

    def on_commit_failed(self, mission: MissionActor) -> None:
        self._admission.reconcile(mission)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: RuntimeEvent | None) -> None:
        """Runs in the runtime's observer task, which all projects share, so no exception may propagate."""
        for service in self.services:
            try:
                service.on_runtime_event(mission, family, event)
            except EXPECTED_ERRORS:
                pass  # The project is closing, and its supervisor rejects new children.
            except Exception as error:
                mission.supervisor.record_crash(f"{type(service).__name__} service of {mission.id}", error)
        if not isinstance(event, Progressed | ToolCalled):
            publish_activity(self._feed, mission)

    def _get_actor(self, mission_id: str) -> MissionActor:
        return self._actors.get(mission_id) or self._actors.setdefault(
            mission_id,
            MissionActor(mission_id, self._supervisor.create_child(mission_id), self._context, self),
        )

    async def _find_summaries(self, request: ListMissions, limit: int) -> dict[str, MissionSummary]:
        text = normalize_text(request.grep or "")
        # Open missions are collected first, so one that is archived during the scan is seen twice, not missed.
        in_memory = {
            mission.id: mission.get_summary()
            for mission in self.open.values()
            if (mission.state.active if request.active else mission.state.exists)
            and not mission.state.is_schedule_run
            and (not text or text in extract_text(mission.state))
        }
        prefix = (request.match or "").casefold()
        archived: list[tuple[str, MissionSummary]] = []
        if text and not request.active:
            archived = await self._search.find_archived(text, _NO_LIMIT if prefix else limit)
        elif not request.active:
            is_id = prefix.startswith("msn_")
            archived = await self._journal.scan(
                ARCHIVED, prefix=prefix if is_id else "", limit=None if prefix and not is_id else limit
            )
        return {
            mission_id: summary
            for mission_id, summary in (*archived, *in_memory.items())
            if summary.updated_at >= request.since
            and (mission_id.startswith(prefix) or summary.label.casefold().startswith(prefix))
        }

    async def _load_many(self, summaries: Mapping[str, MissionSummary]) -> list[MissionActor]:
        """Load missions, reading the events of all archived ones in one query."""
        missions = [self._get_actor(mission_id) for mission_id in summaries]
        unloaded = [
            mission for mission in missions if mission.is_unloaded and summaries[mission.id].is_finalized
        ]
        rows = await self._journal.read_events([mission.id for mission in unloaded]) if unloaded else {}
        for mission in unloaded:
            if mission.is_unloaded:
                mission.set_stored_state(rows.get(mission.id, []), summaries[mission.id], is_open=False)
        for mission in missions:
            await mission.load()
        return missions

    def _track(self, mission: MissionActor) -> None:
        self._admission.reconcile(mission)
        if not mission.is_open:
            self.open.pop(mission.id, None)
            self._unfollow(mission)
            return
        self.open[mission.id] = mission
        self._outlines.pop(mission.id, None)
        for root_id in mission.families.keys() - mission.state.actors.keys():
            mission.get_link(root_id).index.unfollow(mission.families.pop(root_id), mission.on_runtime_event)
        for root_id, actor in mission.state.actors.items():
            if root_id not in mission.families:
                index = mission.get_link(root_id).index
                mission.families[root_id] = index.follow(root_id, actor.location, mission.on_runtime_event)

    def _unfollow(self, mission: MissionActor) -> None:
        while mission.families:
            root_id, family = mission.families.popitem()
            mission.get_link(root_id).index.unfollow(family, mission.on_runtime_event)
