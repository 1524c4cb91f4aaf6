"""Reads that add to the session index what the event stream has not reported."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from ...common.concurrency import for_each
from ..interface import Runtime, RuntimeCallError, RuntimeNotFoundError
from ..timeout import call_with_timeout
from ..values import InboxItem, Session
from .session_index import SessionIndex
from .session_tree import Family, Member

LISTING_LIMIT = 4_096
_MAX_LOADED_PROMPTS = 50


class Reader(Protocol):
    """Runs one runtime call under the caller's timeout and retry policy."""

    async def __call__[T](self, call: Callable[[], Awaitable[T]], /) -> T: ...


class Discovery:
    def __init__(self, runtime: Runtime, index: SessionIndex, read: Reader = call_with_timeout) -> None:
        self._runtime = runtime
        self._index = index
        self._read = read

    async def find_session(self, session_id: str) -> Session | None:
        """Read the session from the runtime. Return None if it does not exist."""
        try:
            return await self._read(partial(self._runtime.get_session, session_id))
        except RuntimeNotFoundError:
            return None

    async def find_root(self, session_id: str) -> Session | None:
        """Follow the parent links to the root, and index each session. Return None if one does not exist."""
        index = self._index
        path: dict[str, Session] = {}
        next_id: str | None = session_id
        while next_id and next_id not in index.members:
            if next_id in path:
                raise RuntimeCallError(f"The parent links of {session_id} form a cycle.")
            session = index.untracked_sessions.get(next_id) or await self.find_session(next_id)
            if session is None:
                return None
            path[next_id] = session
            next_id = session.parent_id
        for session in reversed(path.values()):
            if session.id not in index.members:
                index.upsert_session(session)
        member = index.members.get(session_id)
        return member.family.root.session if member else path.popitem()[1]

    async def resolve_sessions(self, session_ids: set[str]) -> None:
        await for_each(sorted(session_ids.difference(self._index.members)), self.find_root)

    async def list_family(self, root: Member, limit: int) -> bool:
        """Index every descendant. Return False if there are `limit` or more, or a child names another parent."""
        found: dict[str, Member] = {root.id: root}
        level, consistent = [root], True

        async def list_children(parent: Member) -> None:
            nonlocal consistent
            known = list(parent.children)
            children = await self._read(partial(self._runtime.list_children, parent.id, limit=limit))
            for session in children:
                if session.parent_id != parent.id or session.id in found:
                    consistent = False
                elif self._index.untracked_sessions.get(session.id, True) and (
                    member := self._index.upsert_session(session)
                ):
                    found[member.id] = member
                    next_level.append(member)
            for member in known:
                if member.id not in found and member.id in member.family.members and len(children) < limit:
                    self._index.remove(member)

        while level and len(found) < limit:
            next_level: list[Member] = []
            await for_each(level, list_children)
            level = next_level
        return consistent and len(found) < limit

    async def read_inbox(self, member: Member) -> list[InboxItem]:
        return await self._read_list(partial(self._runtime.list_inbox, member.id))

    async def load_history(self, members: Iterable[Member]) -> None:
        """Load the past inputs and the inbox of each of `members`."""
        await for_each([member for member in members if not member.has_history], self._load_history)

    async def _load_history(self, member: Member) -> None:
        index = self._index
        disconnects_before = None if index.unavailable_reason else index.disconnect_count
        with index.track_read() as ended:
            # In this order, an input that is delivered between the two reads is still seen.
            queued = await self.read_inbox(member)
            delivered = await self._read_list(
                partial(self._runtime.list_prompts, member.id, limit=_MAX_LOADED_PROMPTS)
            )
            # If the stream was lost, no event will report changes after these reads.
            is_stream_intact = disconnects_before == index.disconnect_count
            if is_stream_intact:
                member.inbox.update(
                    {item.id: replace(item, text="") for item in queued if item.id not in ended}
                )
        for item in (*reversed(delivered), *queued):
            member.record_input(item, index.to_local_time(item.created_at))
        member.has_history = is_stream_intact

    async def _load_failure(self, member: Member) -> None:
        with self._index.track_read() as ended, suppress(RuntimeNotFoundError):
            reason = await self._read(partial(self._runtime.read_last_failure, member.id))
            if member.id not in ended:
                member.reason = reason

    async def read_location(self, directory: str) -> None:
        index = self._index
        if directory in index.locations_read:
            return
        with index.track_read() as ended:
            shells = await self._read_list(partial(self._runtime.list_shells, directory))
            questions = await self._read_list(partial(self._runtime.list_questions, directory))
            index.shells.update({s.id: s for s in shells if s.id not in ended and s.id not in index.shells})
            index.questions.update(
                {question.id: question for question in questions if question.id not in ended}
            )
        index.locations_read.add(directory)

    async def sync_family(self, family: Family, limit: int) -> bool:
        """Read the family's state, except its activity, which is read once for all families.

        Return False if partial.
        """
        is_complete = True
        with self._index.track_read():
            if root := await self.find_session(family.root.id):
                self._index.upsert_session(root)
                is_complete = await self.list_family(family.root, limit)
        if root:
            await self.load_history(list(family.members.values()))
            failed = [member for member in family.members.values() if member.outcome == "failed"]
            await for_each(failed, self._load_failure)
        elif not family.exists:
            self._index.remove(family.root)
        for directory in sorted({member.session.directory for member in family.members.values()}):
            await self.read_location(directory)
        return is_complete

    async def _read_list[T](self, call: Callable[[], Awaitable[list[T]]]) -> list[T]:
        try:
            return await self._read(call)
        except RuntimeNotFoundError:
            return []
