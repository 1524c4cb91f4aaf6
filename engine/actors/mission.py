"""The mission actor: the only writer of a mission's map. It decides, appends, folds and replies.

It never waits for the runtime, so a hung send cannot delay a report or a Stop.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

from msgspec import Struct, json
from msgspec.structs import replace

from missiond_protocol.api.usage import UsageEntry
from missiond_protocol.api.workspaces import WorkspaceInfo
from missiond_protocol.control import PauseReason
from missiond_protocol.events import Event
from missiond_protocol.mission import MissionMap, Usage

from ..common.errors import make_journal_error
from ..common.message import Message
from ..common.settings import Settings
from ..common.supervision import Backoff, ChildSpec, Supervisor
from ..journal.mission_tables import ARCHIVED, OPEN, UNLISTED, MissionSummary
from ..journal.project import ProjectJournal
from ..journal.store import Append, StoreFailure, Write
from ..rules.fold import fold_event
from ..rules.playbooks import Playbook
from ..rules.restore import Rows, restore_mission
from ..rules.state import MissionCommand, MissionState
from ..runtime.events import RuntimeEvent
from ..runtime.index.session_tree import Family
from ..runtime.link import RuntimeLink, RuntimeLinks, get_named_link
from .base import Actor

_RELOAD = ChildSpec("journal reload", backoff=Backoff(), shutdown="wait")
_encode = json.Encoder().encode


class Sync(Message[None]):
    """Wait for the earlier messages, and reload from the journal if a commit's outcome is unknown."""


class Archive(Message[bool]):
    """Unload an ended mission and commit `writes` with it. Replies False if it is no longer at `revision`."""

    revision: int
    writes: Sequence[Write]


class UnrecordedHalt(Struct, frozen=True):
    """A Pause or Stop that is in effect but not yet in the journal."""

    action: Literal["pause", "stop"]
    request_id: str
    reason: PauseReason | None
    requested_at: int


class MissionListener(Protocol):
    def get_extra_writes(self, mission: MissionActor, events: Sequence[Event]) -> Sequence[Write]: ...
    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None: ...
    def on_commit_failed(self, mission: MissionActor) -> None: ...
    def on_runtime_event(self, mission: MissionActor, family: Family, event: RuntimeEvent | None) -> None: ...


@dataclass(frozen=True, slots=True)
class MissionContext:
    """The dependencies that all mission actors of one project share."""

    project: WorkspaceInfo
    journal: ProjectJournal
    journal_id: str
    links: RuntimeLinks
    clock: Callable[[], int]
    get_settings: Callable[[], Settings]
    playbooks: Mapping[str, Playbook]
    mission_by_session_id: Mapping[str, MissionActor]

    def create_empty_state(self, mission_id: str) -> MissionState:
        return MissionState(mission_id, self.get_settings().limits, self.playbooks)

    def restore_state(self, mission_id: str, rows: Rows) -> MissionState:
        create = partial(self.create_empty_state, mission_id)
        return restore_mission(create, rows, project_id=self.project.id, directory=self.project.directory)


class MissionActor(Actor[MissionCommand | Archive | Sync]):
    """`supervisor` is the mission's own: services start the mission's tasks on it."""

    spec = ChildSpec("mission actor", shutdown="wait")

    def __init__(
        self, mission_id: str, supervisor: Supervisor, context: MissionContext, listener: MissionListener
    ) -> None:
        super().__init__(supervisor)
        self.id = mission_id
        self.project_id = context.project.id
        self.journal_id = context.journal_id
        self._context = context
        self._listener = listener
        self.state = context.create_empty_state(mission_id)
        self.is_open = False
        """Whether it is active or not yet archived, and therefore stays in memory."""
        self.is_finalized = False
        self.usage = Usage()
        self.usage_entries: list[UsageEntry] = []
        """`usage` by day and model. It is set when the mission is finalized."""
        self.families: dict[str, Family] = {}
        self.environment: Mapping[str, str] | None = None
        self.unrecorded_halt: UnrecordedHalt | None = None
        self._may_be_stale = True
        """Whether the journal may contain events that `state` lacks."""

    @property
    def may_work(self) -> bool:
        """Whether its sessions may be woken."""
        return self.state.running and not self.unrecorded_halt

    @property
    def halted_at(self) -> int | None:
        return self.unrecorded_halt.requested_at if self.unrecorded_halt else self.state.halted_at

    @property
    def is_resident(self) -> bool:
        return self.is_open

    @property
    def is_unloaded(self) -> bool:
        """Whether it has read nothing and has no message, so that `set_stored_state` cannot race with it."""
        return self._may_be_stale and not self.state.revision and not self.supervisor.find(self.spec)

    def get_link(self, root_id: str) -> RuntimeLink:
        """Return the runtime of one of the mission's actors, or of a known subagent of one."""
        if self.state.runtime_names and root_id not in self.state.actors:
            root_id = next(
                (key for key, family in self.families.items() if root_id in family.members), root_id
            )
        return get_named_link(self.links, self.state.runtime_names.get(root_id))

    @property
    def links(self) -> RuntimeLinks:
        return self._context.links

    def owns_session(self, root_id: str) -> bool:
        """Return False if the session has become an actor of another mission."""
        return self._context.mission_by_session_id.get(root_id, self) is self

    def get_join_time(self, root_id: str) -> int:
        """Return the time before which the family's activity is not part of this mission."""
        return self.state.actors[root_id].joined_at if self.state.is_preexisting(root_id) else 0

    def get_snapshot(self, *, outline: bool = False) -> MissionMap:
        snapshot = self.state.build_snapshot(self.usage)
        return (
            replace(snapshot, plan=None, tasks=[], reports=[], history=[], check_runs=[])
            if outline
            else snapshot
        )

    def get_summary(self) -> MissionSummary:
        state = self.state
        label = state.label if state.revision else ""
        return MissionSummary(
            label=label,
            usage=self.usage,
            is_finalized=self.is_finalized,
            updated_at=state.updated_at,
            usage_entries=self.usage_entries,
        )

    def on_runtime_event(self, family: Family, event: RuntimeEvent | None) -> None:
        self._listener.on_runtime_event(self, family, event)

    async def load(self) -> None:
        """Read the journal if needed. An open mission is not reread, so it can be halted during an outage."""
        if self._may_be_stale and not self.is_open:
            await self.ask(Sync())

    def set_stored_state(self, rows: Rows, summary: MissionSummary | None, *, is_open: bool) -> None:
        self.state = self._context.restore_state(self.id, rows)
        self.is_open = is_open and bool(rows)
        if summary and (summary.is_finalized or not self.usage.sessions):
            self.usage, self.is_finalized = summary.usage, summary.is_finalized
            self.usage_entries = summary.list_usage_entries()
        self._may_be_stale = False

    async def handle(self, message: MissionCommand | Archive | Sync) -> list[Event] | bool | None:
        try:
            if self._may_be_stale:
                await self._reload()
            if isinstance(message, MissionCommand):
                return await self._execute(message)
            return await self._archive(message) if isinstance(message, Archive) else None
        except StoreFailure as error:
            raise make_journal_error(error) from None

    async def _execute(self, command: MissionCommand) -> list[Event]:
        state = self.state
        events = command.decide(state, self._context.clock())
        if not events:
            return events
        writes: list[Write] = [
            Append(self.id, revision, _encode(event))
            for revision, event in enumerate(events, state.revision + 1)
        ]
        # An ended mission may have been archived by a commit that was never acknowledged.
        if not self.is_open or (state.revision and not state.active):
            writes += [
                OPEN.put(self.id, self.get_summary()),
                ARCHIVED.remove(self.id),
                UNLISTED.remove(self.id),
            ]
        try:
            writes += self._listener.get_extra_writes(self, events)
            self._may_be_stale = True
            await self._context.journal.commit(writes)
            for event in events:
                fold_event(state, event)
        except Exception:
            self._listener.on_commit_failed(self)
            if self._may_be_stale:
                # The commit may have been stored despite the error, and then it must take effect.
                self.supervisor.start(_RELOAD, lambda: self.ask(Sync()))
            raise
        self._may_be_stale, self.is_open = False, True
        self._listener.on_commit(self, events)
        return events

    async def _archive(self, message: Archive) -> bool:
        state = self.state
        if not self.is_open or state.revision != message.revision:
            return False
        summary = replace(self.get_summary(), is_finalized=True, is_indexed=True)
        table = ARCHIVED if state.exists and not state.is_schedule_run else UNLISTED
        await self._context.journal.commit(
            [OPEN.remove(self.id), table.put(self.id, summary, state.updated_at), *message.writes]
        )
        self.is_open, self.is_finalized, self.environment = False, True, None
        self.supervisor.shut_down()
        self._listener.on_commit(self, ())
        return True

    async def _reload(self) -> None:
        journal = self._context.journal
        rows = (await journal.read_events([self.id])).get(self.id, [])
        table, summary = OPEN, None
        for table in (ARCHIVED, UNLISTED, OPEN) if rows else ():
            if summary := await journal.get(table, self.id):
                break
        was_open = self.is_open
        self.set_stored_state(rows, summary, is_open=table is OPEN)
        if was_open or self.is_open:
            self._listener.on_commit(self, ())
