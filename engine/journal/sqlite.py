"""The default store: one SQLite file, which one process has open at a time."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import DecodeError, json

from . import sqlite_schema
from .files import create_backup_file, create_private_file
from .sqlite_position import Position
from .store import TEXT_KIND, Commit, StoreFailure, WriteConflict

_BUSY_TIMEOUT_S = 5.0
_CLOSE_TIMEOUT_S = 2.0
_MISSIONS_PER_READ = 200
_RECENT_TEXTS = 500
_MAX_TRIGRAMS = 6
"""Each costs a pass over its index entries, and `instr` rejects the false positives."""

_CORRUPT = "is corrupt or is no journal. Restore it from a backup"
_CAUSES = {
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "could not be read or written: the disk is full or failing",
    sqlite3.SQLITE_BUSY: "is locked by another program",
    sqlite3.SQLITE_CORRUPT: _CORRUPT,
    sqlite3.SQLITE_NOTADB: _CORRUPT,
    sqlite3.SQLITE_READONLY: "is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened",
}

_Row = tuple[str, int, str]
_ROW_DECODER = json.Decoder(list[_Row])


def lock_journal(path: Path, resources: ExitStack) -> None:
    """Hold the exclusive lock of the journal at `path` until `resources` is closed."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    resources.callback(os.close, lock)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StoreFailure(
            f"The journal {path} is in use by another missiond daemon or kernel. "
            "Stop that one, or choose another data directory."
        ) from None


class SqliteStore:
    def __init__(self, path: str | os.PathLike[str], *, blocking: bool = True) -> None:
        self.path = Path(path).resolve()
        self.blocking = blocking
        self._closed = False
        self._writing = threading.Lock()
        self._idle_readers: list[sqlite3.Connection] = []
        try:
            with ExitStack() as resources:
                lock_journal(self.path, resources)
                with suppress(FileExistsError):
                    create_private_file(self.path)
                self._position = resources.enter_context(closing(Position(self.path)))
                self._position.isolate_backup()
                self._writer = self._connect()
                resources.callback(self._writer.close)
                sqlite_schema.prepare_connection(self._writer, str(self.path))
                self._position.verify(self._writer)
                self.journal_id = self._position.journal_id
                self._resources = resources.pop_all()
        except sqlite3.Error as error:
            raise self._translate_error(error) from error
        except OSError as error:
            raise StoreFailure(f"The journal {self.path} cannot be opened: {error.strerror}.") from error

    def commit(self, commits: Sequence[Commit]) -> None:
        with self._acquire_writer() as connection:
            self._position.write(connection, commits)

    def erase_events(self, project_id: str, mission_ids: Sequence[str]) -> None:
        with self._acquire_writer() as connection:
            connection.execute(
                "DELETE FROM events WHERE project = ? AND mission IN (SELECT value FROM json_each(?))",
                [project_id, json.encode(mission_ids).decode()],
            )

    @contextmanager
    def _acquire_writer(self) -> Iterator[sqlite3.Connection]:
        with self._writing:
            try:
                yield self._writer
            except sqlite3.IntegrityError as error:
                raise WriteConflict(str(error)) from None
            except sqlite3.Error as error:
                raise self._translate_error(error) from error
            finally:
                if self._closed:
                    self._resources.close()

    def events(self, project_id: str, mission_ids: Sequence[str]) -> dict[str, list[tuple[int, bytes]]]:
        found: dict[str, list[tuple[int, bytes]]] = {}
        unique_ids = list(dict.fromkeys(mission_ids))
        for start in range(0, len(unique_ids), _MISSIONS_PER_READ):
            batch = unique_ids[start : start + _MISSIONS_PER_READ]
            rows = self._read(
                "SELECT mission AS name, revision AS number, body FROM events "
                f"WHERE project = ? AND mission IN ({','.join('?' * len(batch))})",
                [project_id, *batch],
            )
            for mission_id, revision, body in sorted(rows):
                found.setdefault(mission_id, []).append((revision, bytes.fromhex(body)))
        return found

    def get(self, kind: str, key: str) -> bytes | None:
        rows = self._read(
            "SELECT key AS name, rank AS number, body FROM records WHERE kind = ? AND key = ?", [kind, key]
        )
        return bytes.fromhex(rows[0][2]) if rows else None

    def scan(
        self, kind: str, project_id: str | None, prefix: str, limit: int | None, offset: int
    ) -> list[tuple[str, bytes]]:
        query = "SELECT key AS name, rank AS number, body FROM records WHERE kind = :kind"
        if prefix:
            query += " AND key >= :prefix AND key < :prefix || x'ff'"
        if project_id is not None:
            # The unary plus makes SQLite use the key index, since a prefix is more selective than a project.
            query += " AND +project = :project" if prefix else " AND project = :project"
        rows = self._read(
            f"{query} ORDER BY rank DESC, key LIMIT coalesce(:limit, -1) OFFSET :offset",
            {"kind": kind, "project": project_id, "prefix": prefix, "limit": limit, "offset": offset},
        )
        rows.sort(key=lambda row: (-row[1], row[0]))
        return [(key, bytes.fromhex(body)) for key, _, body in rows]

    def search(self, project_id: str, text: bytes, limit: int) -> list[str]:
        characters = text.decode()
        trigrams = [characters[index : index + 3] for index in range(len(characters) - 2)]
        sample = trigrams[:: -(-len(trigrams) // _MAX_TRIGRAMS) or 1]
        parameters = {
            "kind": TEXT_KIND,
            "project": project_id,
            "query": " ".join('"{}"'.format(trigram.replace('"', '""')) for trigram in sample),
            "text": text,
            "limit": limit,
        }
        texts = "FROM records WHERE kind = :kind AND project = :project"
        # The index lists every match before the first is returned, so a frequent text is found sooner without it.
        is_recent = (
            f"rank >= coalesce((SELECT rank {texts} ORDER BY rank DESC LIMIT 1 OFFSET {_RECENT_TEXTS}), 0)"
        )
        for condition in (is_recent, "+rowid IN (SELECT rowid FROM trigrams(:query))" if sample else "true"):
            rows = self._read(
                f"SELECT key AS name, rank AS number, x'' AS body {texts} AND {condition} "
                "AND instr(records.body, :text) ORDER BY rank DESC, key LIMIT :limit",
                parameters,
            )
            if len(rows) == limit:
                break
        return [key for key, _, _ in sorted(rows, key=lambda row: (-row[1], row[0]))]

    def backup(self, path: str) -> None:
        with create_backup_file(Path(path)) as temp_path, self._acquire_reader() as connection:
            try:
                connection.execute("VACUUM INTO ?", [str(temp_path)])
            except sqlite3.Error as error:
                raise StoreFailure(f"Cannot write the backup {path}: {error}.") from error

    def dump(self, table: Literal["events", "records"]) -> Iterator[tuple[Any, ...]]:
        with self._acquire_reader() as connection:
            yield from connection.execute(f"SELECT * FROM {table}")

    def retire(self, path: Path) -> None:
        """Close the store and rename its file to `path`, holding the lock throughout."""
        self._closed = True
        self._close_readers()
        with self._writing:
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._writer.close()
            self.path.rename(path)
            self._resources.close()

    def close(self) -> None:
        """Close the store. If a commit hangs, the file stays locked until that commit ends."""
        self._closed = True
        self._close_readers()
        if self._writing.acquire(timeout=_CLOSE_TIMEOUT_S):
            try:
                self._resources.close()
            finally:
                self._writing.release()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=_BUSY_TIMEOUT_S,
            isolation_level=None,
            check_same_thread=False,
        )

    def _read(self, query: str, parameters: Sequence[Any] | dict[str, Any]) -> list[_Row]:
        """Return the `name`, `number` and hexadecimal `body` of each row of `query`, unordered.

        The rows are fetched as one JSON value, because each fetched row would wait for the GIL again.
        """
        with self._acquire_reader() as connection:
            [(packed,)] = connection.execute(
                f"SELECT json_group_array(json_array(name, number, hex(body))) FROM ({query})", parameters
            ).fetchall()
        try:
            return _ROW_DECODER.decode(packed)
        except DecodeError as error:
            raise StoreFailure(f"The journal {self.path} {_CORRUPT} ({error}).") from None

    @contextmanager
    def _acquire_reader(self) -> Iterator[sqlite3.Connection]:
        if self._closed:
            raise StoreFailure(f"The journal {self.path} is closed.")
        try:
            try:
                connection = self._idle_readers.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                self._idle_readers.append(connection)
                if self._closed:
                    self._close_readers()
        except sqlite3.Error as error:
            raise self._translate_error(error) from error

    def _close_readers(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle_readers.pop().close()

    def _translate_error(self, error: sqlite3.Error) -> StoreFailure:
        if self._closed:
            return StoreFailure(f"The journal {self.path} is closed.")
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return StoreFailure(f"The journal {self.path} {_CAUSES.get(primary_code, 'failed')} ({error}).")
