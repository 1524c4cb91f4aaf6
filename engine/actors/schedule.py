"""The schedule actor: the only writer of a schedule's document. It never waits for the runtime."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.api.schedules import ControlSchedule, ScheduleState
from missiond_protocol.errors import Conflict, NotFound, Unavailable
from missiond_protocol.feed import Change

from ..common.concurrency import Signal
from ..common.errors import make_journal_error
from ..common.feed import Feed
from ..common.message import Message
from ..common.supervision import Backoff, ChildSpec, Supervisor
from ..journal.project import ProjectJournal
from ..journal.store import StoreFailure, Write
from ..journal.table import Table
from ..rules import schedules
from ..rules.lifecycle import make_id_reused_error
from ..rules.schedules import ScheduleCommand, StoredSchedule
from .base import Actor
from .mission import Sync

SCHEDULES = Table("schedule", StoredSchedule)
CONTROLS = Table("schedule-control", str)
"""The action or fingerprint of each accepted request, keyed by `<schedule id>/<fingerprint of the request id>`."""
DELETED = Table("deleted-schedule", bool)
"""Tombstones, so that a late retry of a creation does not recreate the schedule."""

REMOVED = Table("removed-schedule", StoredSchedule)
"""The last document of each deleted schedule, which lists its past runs. Ranked by time of deletion."""

_RELOAD = ChildSpec("journal reload", backoff=Backoff())


class Create(Message[None]):
    schedule: StoredSchedule


class Control(Message[None]):
    request: ControlSchedule
    budget_error: str | None = None
    """If set, a request that is otherwise valid is rejected with this text."""


class ExecuteOnce(Message[bool]):
    """Execute `command` unless `request_id` was accepted before. Replies whether it was executed now."""

    request_id: str
    fingerprint: str
    command: ScheduleCommand
    expected_revision: int | None = None


class Delete(Message[None]):
    pass


class ScheduleListener(Protocol):
    def reserve_capacity(self, schedule: ScheduleActor) -> None:
        """Count a new schedule against the project's limit, or raise `Conflict`."""

    def on_schedule_changed(self, schedule: ScheduleActor) -> None:
        """Called after a user's change or a reload."""


class ScheduleActor(Actor[ScheduleCommand | Create | Control | ExecuteOnce | Delete | Sync]):
    spec = ChildSpec("schedule actor")

    def __init__(
        self,
        schedule_id: str,
        stored: StoredSchedule | None,
        supervisor: Supervisor,
        journal: ProjectJournal,
        feed: Feed,
        clock: Callable[[], int],
        listener: ScheduleListener,
    ) -> None:
        super().__init__(supervisor, schedule_id)
        self.id = schedule_id
        self.stored = stored
        self.is_deleted = False
        self.is_interrupted = False
        """Whether its timer has exceeded the restart limit and waits for a user to resume it."""
        self.changed = Signal()
        self.journal = journal
        self._feed = feed
        self._clock = clock
        self._listener = listener
        self._may_be_stale = stored is None
        """Whether the journal may contain a newer document than `stored`."""

    @property
    def current(self) -> StoredSchedule:
        if self.is_deleted:
            raise NotFound("schedule-deleted", f"Schedule {self.id} was deleted.")
        if self.stored is None:
            raise NotFound("schedule-not-found", f"There is no schedule {self.id}.")
        return self.stored

    @property
    def state(self) -> ScheduleState:
        return (
            "interrupted" if self.is_interrupted and self.current.state == "running" else self.current.state
        )

    def is_created(self, fingerprint: str) -> bool:
        """Return whether the creation with this `fingerprint` is stored. Raise `Conflict` if another is."""
        if self.stored is None and not self.is_deleted:
            return False
        if self.current.fingerprint != fingerprint:
            raise make_id_reused_error()
        return True

    async def load(self) -> None:
        if self._may_be_stale:
            await self.ask(Sync())

    def publish_change(self) -> None:
        revision = self.stored.revision if self.stored else None
        self._feed.publish(
            Change(
                topic="schedule",
                workspace_id=self.journal.project_id,
                schedule_id=self.id,
                revision=revision,
            )
        )
        self.changed.notify()

    async def handle(
        self, message: ScheduleCommand | Create | Control | ExecuteOnce | Delete | Sync
    ) -> bool | None:
        try:
            if self._may_be_stale:
                await self._reload()
            match message:
                case ScheduleCommand():
                    if (updated := message.decide(self.current, self._clock())) != self.stored:
                        await self._commit(replace(updated, revision=updated.revision + 1))
                case Create() if not self.is_created(message.schedule.fingerprint):
                    self._listener.reserve_capacity(self)
                    await self._commit(message.schedule)
                case Control():
                    await self._apply_control(message.request, message.budget_error)
                case ExecuteOnce():
                    decide = partial(message.command.decide, now=self._clock())
                    return await self._change_once(
                        message.request_id, message.fingerprint, message.expected_revision, decide
                    )
                case Delete() if not self.is_deleted:
                    await self._delete()
        except StoreFailure as error:
            raise make_journal_error(error) from None
        return None

    async def _apply_control(self, request: ControlSchedule, budget_error: str | None) -> None:
        def decide(schedule: StoredSchedule) -> StoredSchedule:
            updated = schedules.apply_control(
                schedule,
                self._clock(),
                request.action,
                request.request_id,
                self.state,
                skip_missed=request.skip_missed,
            )
            if budget_error:
                raise Conflict("budget-exhausted", budget_error)
            return updated

        if await self._change_once(request.request_id, request.action, request.expected_revision, decide):
            self.is_interrupted = False
            self._listener.on_schedule_changed(self)

    async def _change_once(
        self,
        request_id: str,
        fingerprint: str,
        expected_revision: int | None,
        decide: Callable[[StoredSchedule], StoredSchedule],
    ) -> bool:
        previous, key = self.current, f"{self.id}/{ids.compute_fingerprint(request_id)}"
        if stored_fingerprint := await self.journal.get(CONTROLS, key):
            if stored_fingerprint != fingerprint:
                raise make_id_reused_error()
            return False
        if expected_revision not in (None, previous.revision):
            message = f"The schedule is at revision {previous.revision}, not {expected_revision}."
            raise Conflict("revision-conflict", f"{message} Read it again.")
        await self._commit(
            replace(decide(previous), revision=previous.revision + 1), [CONTROLS.put(key, fingerprint)]
        )
        self._listener.on_schedule_changed(self)
        return True

    async def _delete(self) -> None:
        if not self.current.is_over:
            raise Unavailable(
                "control-pending", "The schedule is stopped, but its last run is still active. Try again."
            )
        removed = REMOVED.put(self.id, replace(self.current, webhook_secret=None), self._clock())
        controls = await self.journal.scan(CONTROLS, prefix=f"{self.id}/")
        await self._commit(
            None, [DELETED.put(self.id, True), removed, *(CONTROLS.remove(key) for key, _ in controls)]
        )
        self._listener.on_schedule_changed(self)

    async def _commit(self, stored: StoredSchedule | None, extra_writes: Sequence[Write] = ()) -> None:
        write = SCHEDULES.put(self.id, stored) if stored else SCHEDULES.remove(self.id)
        self._may_be_stale = True
        try:
            await self.journal.commit([write, *extra_writes])
        except StoreFailure:
            # The commit may have been stored despite the error, and then it must take effect.
            self.supervisor.start(_RELOAD, self.load, self.id, rerun=True)
            raise
        self.stored, self.is_deleted, self._may_be_stale = stored, stored is None, False
        self.publish_change()

    async def _reload(self) -> None:
        previous = self.stored
        found = await self.journal.get(SCHEDULES, self.id)
        self.is_deleted = bool(await self.journal.get(DELETED, self.id))
        # Keys are unique across projects, so the record may belong to another project.
        self.stored = found if found and found.project_id == self.journal.project_id else None
        self._may_be_stale = False
        if self.stored != previous:
            self.publish_change()
        # The timer recorded `last_error` itself. Waking it for that change would cancel its backoff.
        if not (previous and self.stored and _strip_error(previous) == _strip_error(self.stored)):
            self._listener.on_schedule_changed(self)


def _strip_error(schedule: StoredSchedule) -> StoredSchedule:
    return replace(schedule, revision=0, last_error=None)
