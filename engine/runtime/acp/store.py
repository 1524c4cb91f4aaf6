"""The sessions, inputs and transcripts of one agent. ACP has no call that reads them without a process."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from missiond_protocol.base import Record
from missiond_protocol.conversation import Message, Transcript

from ..interface import RuntimeCallError, RuntimeRequestError
from ..values import InboxItem, OutgoingMessage, Session

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS inputs (
    id TEXT PRIMARY KEY, session_id TEXT NOT NULL, data BLOB NOT NULL, delivered INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS inputs_by_session ON inputs (session_id, delivered);
CREATE TABLE IF NOT EXISTS messages (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, session_id TEXT NOT NULL, data BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS messages_by_session ON messages (session_id, position);
"""
_UPSERT_MESSAGE = (
    "INSERT INTO messages (id, session_id, data) VALUES (?, ?, ?) "
    "ON CONFLICT (id) DO UPDATE SET data = excluded.data"
)
_MAX_POSITION = 2**63 - 1


class StoredSession(Record):
    session: Session
    agent_session_id: str | None = None
    context: dict[str, str] = {}
    hidden_tools: list[str] = []


class StoredInput(Record):
    session_id: str
    message: OutgoingMessage
    created_at: int

    @property
    def item(self) -> InboxItem:
        message = self.message
        return InboxItem(
            id=message.id,
            origin="mission" if message.marker else "person",
            text=message.text,
            created_at=self.created_at,
            marker=message.marker,
        )


class SessionStore:
    """The file is created by the first write. A commit does not wait for the disk, so calls are synchronous."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    @property
    def exists(self) -> bool:
        return self._connection is not None or self._path.exists()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def find_session(self, session_id: str) -> StoredSession | None:
        rows = self._query("SELECT data FROM sessions WHERE id = ?", session_id)
        return msgspec.json.decode(rows[0][0], type=StoredSession) if rows else None

    def save_session(self, stored: StoredSession) -> None:
        with self._transaction() as database:
            database.execute("REPLACE INTO sessions VALUES (?, ?)", (stored.session.id, _encode(stored)))

    def delete_session(self, session_id: str) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM sessions WHERE id = ?", (session_id,))
            database.execute("DELETE FROM inputs WHERE session_id = ?", (session_id,))
            database.execute("DELETE FROM messages WHERE session_id = ?", (session_id,))

    def find_input(self, input_id: str) -> StoredInput | None:
        rows = self._query("SELECT data FROM inputs WHERE id = ?", input_id)
        return msgspec.json.decode(rows[0][0], type=StoredInput) if rows else None

    def list_queued_inputs(self, session_id: str) -> list[StoredInput]:
        rows = self._query(
            "SELECT data FROM inputs WHERE session_id = ? AND delivered = 0 ORDER BY rowid", session_id
        )
        return [msgspec.json.decode(data, type=StoredInput) for (data,) in rows]

    def queue_input(self, stored: StoredInput) -> None:
        with self._transaction() as database:
            values = (stored.message.id, stored.session_id, _encode(stored))
            database.execute("INSERT INTO inputs (id, session_id, data) VALUES (?, ?, ?)", values)

    def cancel_input(self, session_id: str, input_id: str) -> bool:
        with self._transaction() as database:
            statement = "DELETE FROM inputs WHERE id = ? AND session_id = ? AND delivered = 0"
            return database.execute(statement, (input_id, session_id)).rowcount > 0

    def mark_delivered(self, stored: StoredInput) -> None:
        item = stored.item
        message = Message(
            id=item.id,
            role=stored.message.kind,
            created_at=item.created_at,
            text=item.text,
            origin=item.origin,
        )
        with self._transaction() as database:
            database.execute("UPDATE inputs SET delivered = 1 WHERE id = ?", (item.id,))
            database.execute(_UPSERT_MESSAGE, (item.id, stored.session_id, _encode(message)))

    def has_message(self, session_id: str, message_id: str) -> bool:
        return bool(
            self._query("SELECT 1 FROM messages WHERE id = ? AND session_id = ?", message_id, session_id)
        )

    def save_message(self, session_id: str, message: Message) -> None:
        with self._transaction() as database:
            database.execute(_UPSERT_MESSAGE, (message.id, session_id, _encode(message)))

    def read_transcript(self, session_id: str, limit: int, cursor: str | None = None) -> Transcript:
        if cursor is not None and not (cursor.isdecimal() and len(cursor) < 19):
            raise RuntimeRequestError("cursor is not from an earlier page of this transcript.")
        rows = self._query(
            "SELECT position, data FROM messages WHERE session_id = ? AND position < ? ORDER BY position DESC LIMIT ?",
            session_id,
            int(cursor or _MAX_POSITION),
            limit + 1,
        )
        return Transcript(
            messages=[msgspec.json.decode(data, type=Message) for _, data in rows[:limit]],
            cursor=str(rows[limit - 1][0]) if len(rows) > limit else None,
        )

    def _query(self, statement: str, *values: object) -> list[Any]:
        if not self.exists:
            return []
        with self._transaction() as database:
            return database.execute(statement, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._connection is None:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(mode=0o600)
                connection = sqlite3.connect(self._path)
                connection.executescript(_SCHEMA)
                self._connection = connection
            with self._connection:
                yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise RuntimeCallError(f"Cannot use {self._path}: {error}.") from error


_encode = msgspec.json.encode
