"""The session index: the state of the families that missions follow, according to the event stream.

Activity, budgets, stall detection and the hold read it instead of polling. It can be stale, so only a fresh read
makes a receipt complete.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio
from msgspec.structs import replace

from missiond_protocol.conversation import Question

from ...common.concurrency import Signal
from .. import events as ev
from ..values import Session, Shell
from .session_tree import Family, Listener, Member

RESULT_GRACE_S = 1.0
"""How long after a background child or shell has ended its result may still wake its owner."""

_MAX_UNTRACKED_SESSIONS = 8_192


class SessionIndex:
    def __init__(self, clock: Callable[[], int]) -> None:
        self.clock = clock
        self.clock_offset: int | None = None
        """The runtime's time minus the local time, in milliseconds. None until it is measured."""
        self._offset_uncertainty = 0
        """The maximum error of `clock_offset`, in milliseconds."""
        self._last_timestamp = 0.0
        self.unavailable_reason: str | None = "The runtime is starting."
        """Why the event stream is down. None while it is up."""
        self.disconnect_count = 0
        """The number of times that the stream was lost, or was unavailable for a new reason."""
        self.families: dict[str, Family] = {}
        self.members: dict[str, Member] = {}
        self.unsynced_families: dict[str, Family] = {}
        """The families that are queued for synchronisation."""
        self.sync_requested = Signal()
        self.connected = Signal()

        # These three cover every session, followed or not. Current activity bounds their size.
        self.active: set[str] = set()
        self.shells: dict[str, Shell] = {}
        self.questions: dict[str, Question] = {}
        self.locations_read: set[str] = set()

        self.untracked_sessions: OrderedDict[str, Session | None] = OrderedDict()
        """A cache of recently read sessions outside the followed families. None marks a deleted session."""
        self._lost_at = -math.inf
        self._unloaded_at: dict[str, float] = {}
        self._read_count = 0
        self._ended_during_reads: set[str] = set()

    def next_timestamp(self) -> float:
        """Return the local time in milliseconds, adjusted to be strictly increasing."""
        self._last_timestamp = max(self.clock(), math.nextafter(self._last_timestamp, math.inf))
        return self._last_timestamp

    def to_local_time(self, runtime_time: int) -> int:
        """Convert a timestamp of the runtime to the local clock, which timestamps halts and joins."""
        return runtime_time - (self.clock_offset or 0)

    def _get_event_time(self, runtime_time: int) -> float:
        """Return an event's local time. Events can be delayed, and one that preceded a halt must sort before it."""
        now = self.next_timestamp()
        then = self.to_local_time(runtime_time) + self._offset_uncertainty
        return then if self.clock_offset is not None and then < int(now) else now

    def set_clock_offset(self, offset: int, uncertainty: int) -> None:
        was_unknown, self.clock_offset, self._offset_uncertainty = (
            self.clock_offset is None,
            offset,
            uncertainty,
        )
        # Most halts do not wait for the measurement, so the timestamps that they have loaded are wrong.
        for member in self.members.values() if was_unknown and offset else ():
            member.launched_at = self.to_local_time(member.session.created_at)
            member.user_inputs, member.has_history = {}, False

    # Following

    def follow(self, root_id: str, directory: str, listener: Listener, *, read: bool = True) -> Family:
        family = self.families.get(root_id)
        if family is None:
            family = self.families[root_id] = Family(root_id, directory)
            self.members[root_id] = family.root
        family.listeners.append(listener)
        if read and not family.is_synced:
            self.unsynced_families[root_id] = family
            self.sync_requested.notify()
        return family

    def unfollow(self, family: Family, listener: Listener) -> None:
        family.listeners.remove(listener)
        if not family.listeners:
            family.is_synced = False
            del self.families[family.root.id]
            self.unsynced_families.pop(family.root.id, None)
            for member_id in family.members:
                self.members.pop(member_id, None)

    @contextmanager
    def follow_temporarily(
        self, root_id: str, directory: str, listener: Listener, *, read: bool
    ) -> Iterator[Family]:
        family = self.follow(root_id, directory, listener, read=read)
        try:
            yield family
        finally:
            self.unfollow(family, listener)

    def upsert_session(self, session: Session) -> Member | None:
        """Add or update `session` under its parent.

        Return None, and cache it as untracked, if it has no known parent.
        """
        if member := self.members.get(session.id):
            member.refresh(session, is_stale=session.id in self._ended_during_reads)
            member.family.exists = True
            return member
        parent = self.members.get(session.parent_id or "")
        if parent is None:
            self.record_untracked(session.id, session)
            return None
        member = self.members[session.id] = parent.family.members[session.id] = Member(
            parent.family, parent, session, self.to_local_time(session.created_at)
        )
        parent.children.append(member)
        return member

    def record_untracked(self, session_id: str, session: Session | None) -> None:
        self.untracked_sessions[session_id] = session
        if len(self.untracked_sessions) > _MAX_UNTRACKED_SESSIONS:
            self.untracked_sessions.popitem(last=False)

    @contextmanager
    def track_read(self) -> Iterator[set[str]]:
        """Yield the set of ids that end during a read, which the caller must not merge into the index."""
        self._read_count += 1
        try:
            yield self._ended_during_reads
        finally:
            self._read_count -= 1
            if not self._read_count:
                self._ended_during_reads.clear()

    def mark_disconnected(self, unavailable_reason: str) -> None:
        self.unavailable_reason = unavailable_reason
        self.disconnect_count += 1
        self._lost_at = trio.current_time()
        self._unloaded_at.clear()
        for live in (self.active, self.shells, self.questions, self.locations_read, self.untracked_sessions):
            live.clear()
        self.unsynced_families = dict(self.families)
        for family in list(self.families.values()):
            was_synced, family.is_synced, family.exists = family.is_synced, False, False
            for member in family.members.values():
                member.inbox.clear()
                member.result_deadlines.clear()
                member.foreground, member.has_history = None, False
            if was_synced:
                family.notify_listeners(None)

    def get_last_disruption_time(self, directory: str) -> float:
        """Return when the stream was last lost or `directory` was last unloaded, on Trio's clock."""
        return max(self._lost_at, self._unloaded_at.get(directory, -math.inf))

    # Events

    def apply(self, event: ev.RuntimeEvent) -> None:
        match event:
            case ev.SessionEvent():
                self._apply_to_session(event)
            case ev.ShellStarted(shell=shell):
                self.shells[shell.id] = shell
                self._notify_family(shell.session_id, event)
            case ev.ShellEnded():
                self._record_end(event.shell_id)
                if ended := self.shells.pop(event.shell_id, None):
                    self._notify_family(ended.session_id, event)
            case ev.QuestionAsked(question=question):
                self.questions[question.id] = question
                self._notify_of_question(question, event)
            case ev.QuestionClosed():
                self._record_end(event.question_id)
                if closed := self.questions.pop(event.question_id, None):
                    self._notify_of_question(closed, event)
            case ev.LocationUnloaded():
                self._unloaded_at[event.directory] = trio.current_time()
                for shell in [shell for shell in self.shells.values() if shell.directory == event.directory]:
                    self.apply(ev.ShellEnded(shell_id=shell.id))
                self._drop_questions(lambda question: question.directory == event.directory)

    def _apply_to_session(self, event: ev.SessionEvent) -> None:
        session_id = event.session_id
        match event:
            case ev.SessionCreated():
                self.untracked_sessions.pop(session_id, None)
                if created := self.upsert_session(event.session):
                    created.has_history = True
            # The runtime may wake a session that it has just deleted, and never report the end of that turn.
            case ev.TurnStarted() if self.untracked_sessions.get(session_id, True) is not None:
                self.active.add(session_id)
            case ev.TurnEnded() | ev.SessionDeleted():
                self._record_end(session_id)
                self.active.discard(session_id)
                self._drop_questions(lambda q: q.session_id == session_id and q.kind == "permission")
        if member := self.members.get(session_id):
            self._apply_to_member(member, event)
            member.family.notify_listeners(event)
        if isinstance(event, ev.SessionDeleted):
            self.record_untracked(session_id, None)

    def _apply_to_member(self, member: Member, event: ev.SessionEvent) -> None:
        match event:
            case ev.SessionMoved():
                member.session = replace(member.session, directory=event.directory)
            case ev.SessionDeleted():
                self.remove(member)
            case ev.Delegated() if member.parent:
                member.foreground = event.foreground
                if not event.foreground:
                    member.parent.result_deadlines[member.id] = math.inf
            case ev.TurnEnded():
                member.outcome, member.reason, member.foreground = event.outcome, event.reason, False
                if member.parent and member.id in member.parent.result_deadlines:
                    member.parent.result_deadlines[member.id] = trio.current_time() + RESULT_GRACE_S
            case ev.InputQueued(item=item):
                member.record_input(item, self._get_event_time(item.created_at))
                member.inbox[item.id] = replace(item, text="")
                member.result_deadlines.pop(item.source_id or "", None)
            case ev.InputRemoved():
                self._record_end(event.item_id)
                member.inbox.pop(event.item_id, None)
                if not event.delivered:
                    member.user_inputs.pop(event.item_id, None)
            case ev.UsageChanged():
                member.update_usage(event.cost, event.tokens, event.cached_tokens)
            case ev.ModelSelected():
                member.model = event.model

    def remove(self, member: Member) -> None:
        """Remove a deleted session and its descendants. A root stays, as the handle of its family."""
        for removed in list(member.iter_subtree()):
            if removed.parent:
                del removed.family.members[removed.id]
                self.members.pop(removed.id, None)
        member.children.clear()
        member.inbox.clear()
        if member.parent:
            member.parent.children.remove(member)
            member.parent.result_deadlines.pop(member.id, None)
        else:
            member.family.exists = False

    def _record_end(self, ended_id: str) -> None:
        if self._read_count:
            self._ended_during_reads.add(ended_id)

    def _drop_questions(self, dropped: Callable[[Question], bool]) -> None:
        for question in [question for question in self.questions.values() if dropped(question)]:
            self.apply(ev.QuestionClosed(question_id=question.id, answered=False))

    def _notify_family(self, session_id: str | None, event: ev.RuntimeEvent) -> None:
        if member := self.members.get(session_id or ""):
            member.family.notify_listeners(event)

    def _notify_of_question(self, question: Question, event: ev.RuntimeEvent) -> None:
        if not question.is_global:
            self._notify_family(question.session_id, event)
            return
        for family in list(self.families.values()):
            if family.root.session.directory == question.directory:
                family.notify_listeners(event)
