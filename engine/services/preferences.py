"""Storage of preferences: one side record for the user, and one for each project."""

from collections.abc import Callable
from uuid import uuid4

from msgspec import DecodeError, json

from missiond_protocol.api.preferences import Preferences, PreferencesReply, make_unreadable_error
from missiond_protocol.feed import Change

from ..common.feed import Feed
from ..journal.journal import Journal
from ..journal.project import ProjectJournal
from ..journal.store import EVERY_PROJECT, Append, WriteConflict
from ..journal.table import Table


class _LenientTable(Table[PreferencesReply]):
    """Returns the text of an unreadable record, so that a user can inspect it before discarding it."""

    def decode(self, key: str, body: bytes) -> PreferencesReply:
        try:
            return PreferencesReply(preferences=json.decode(body, type=Preferences))
        except DecodeError, UnicodeError:
            return PreferencesReply(preferences=None, unreadable=body.decode(errors="backslashreplace"))


PREFERENCES = Table("preferences", Preferences)
_LENIENT_PREFERENCES = _LenientTable(PREFERENCES.kind, PreferencesReply)


class PreferenceScope:
    """The preferences of a project, or those of the user if `project_id` is None."""

    def __init__(self, journal: Journal, feed: Feed, project_id: str | None) -> None:
        self._journal = ProjectJournal(journal, project_id or EVERY_PROJECT)
        self._feed = feed
        self._project_id = project_id
        self._key = project_id or "user"
        self._log_id = f"preferences/{self._key}"

    async def read(self) -> PreferencesReply:
        return await self._journal.get(_LENIENT_PREFERENCES, self._key) or PreferencesReply(
            preferences=Preferences()
        )

    def require_readable(self, stored: PreferencesReply) -> Preferences:
        if stored.preferences is None:
            raise make_unreadable_error(self._project_id)
        return stored.preferences

    async def update(self, decide: Callable[[PreferencesReply], Preferences]) -> PreferencesReply:
        """Compare and swap, also across daemons.

        Each write appends the next revision of a log, which the store grants to one writer only. The other
        writers have stored nothing, so they read and decide again.
        """
        while True:
            write_count = await self._count_writes()
            stored = await self.read()
            preferences = decide(stored)
            if preferences == stored.preferences:
                return stored
            claim = Append(self._log_id, write_count + 1, json.encode(uuid4()))
            try:
                await self._journal.commit([claim, PREFERENCES.put(self._key, preferences)])
            except WriteConflict:
                if await self._count_writes() == write_count:
                    raise
            else:
                self._feed.publish(Change(topic="preferences", workspace_id=self._project_id))
                return PreferencesReply(preferences=preferences)

    async def _count_writes(self) -> int:
        return len((await self._journal.read_events([self._log_id])).get(self._log_id, ()))
