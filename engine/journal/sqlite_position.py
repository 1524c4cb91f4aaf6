"""Detection of a SQLite journal that was replaced with a copy.

Each commit stores a position in the journal, and then in a sidecar file. The journal can therefore be ahead
of the sidecar after a crash, but only a copy can be behind it, or on another branch.
"""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from . import sqlite_schema
from .files import fsync_path
from .lineage import JOURNAL_ID_KEY, LINEAGE, POSITION_KEY, RESTORED, generate_id
from .store import EVERY_PROJECT, Commit, Write

_SIDECAR_SIZE = 128
_HEADER_SIZE = 100
_ROLLBACK_MODE = b"\x01\x01"


class Position:
    """Create it while holding the journal's lock, before SQLite opens the file."""

    def __init__(self, journal_path: Path) -> None:
        self._journal_path = journal_path
        self._path = Path(f"{journal_path}.position")
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        self._inode = os.fstat(self._descriptor).st_ino
        """Stored in the sidecar, so that a copy of the whole data directory is detected too."""
        self._expected = os.read(self._descriptor, _SIDECAR_SIZE).decode(errors="replace").split()
        self.journal_id = self._expected[0] if self._expected else generate_id()
        self._branch = generate_id()
        self._sequence = 0

    def close(self) -> None:
        os.close(self._descriptor)

    def isolate_backup(self) -> None:
        """A backup is in rollback mode, so a write-ahead log beside it belongs to the journal that it replaced."""
        with self._journal_path.open("rb") as file:
            header = file.read(_HEADER_SIZE)
        if header[18:20] == _ROLLBACK_MODE and int.from_bytes(header[68:72]) == sqlite_schema.APPLICATION_ID:
            # Opening the journal changes its mode, so the mismatch has to be durable first.
            self._expected = self._write_sidecar(durable=True)
            move_log_files(self._journal_path, build_replaced_path(self._journal_path))

    def verify(self, connection: sqlite3.Connection) -> None:
        """If the journal is a copy, mark each of its projects as restored and start a new branch."""
        rows = connection.execute("SELECT key, body FROM records WHERE kind = ?", [LINEAGE.kind]).fetchall()
        stored = {key: LINEAGE.decode(key, body) for key, body in rows}
        self.journal_id = stored.get(JOURNAL_ID_KEY, self.journal_id)
        match self._expected, stored.get(POSITION_KEY, "").split():
            case [_, branch, sequence, inode], [stored_branch, stored_sequence] if (
                (branch, inode) == (stored_branch, str(self._inode))
                and sequence.isdecimal()
                and int(sequence) <= int(stored_sequence)
            ):
                self._branch, self._sequence = branch, int(stored_sequence)
                return
            case [], []:
                project_ids = []  # A new journal, or one from a version that stored no position.
            case _:
                query = "SELECT DISTINCT project FROM records WHERE project <> ?"
                project_ids = [row[0] for row in connection.execute(query, [EVERY_PROJECT])]
        commits = [Commit(project_id, [RESTORED.put(project_id, True)]) for project_id in project_ids]
        commits.append(Commit(EVERY_PROJECT, [LINEAGE.put(JOURNAL_ID_KEY, self.journal_id)]))
        self.write(connection, commits)
        self._write_sidecar(durable=True)

    def write(self, connection: sqlite3.Connection, commits: Sequence[Commit]) -> None:
        """Write `commits` and the next position in one transaction."""
        if any(commit.writes for commit in commits):
            position: Write = LINEAGE.put(POSITION_KEY, f"{self._branch} {self._sequence + 1}")
            sqlite_schema.write_commits(connection, [*commits, Commit(EVERY_PROJECT, [position])])
            self._sequence += 1
            with suppress(OSError):  # The commit is durable, and a sidecar that is behind is valid.
                self._write_sidecar(durable=False)

    def _write_sidecar(self, *, durable: bool) -> list[str]:
        text = f"{self.journal_id} {self._branch} {self._sequence} {self._inode}"
        os.pwrite(self._descriptor, text.ljust(_SIDECAR_SIZE).encode(), 0)
        if durable:
            os.fsync(self._descriptor)
            fsync_path(self._path.parent)
        return text.split()


def build_replaced_path(journal_path: Path) -> Path:
    return Path(f"{journal_path}.replaced-{time.strftime('%Y%m%dT%H%M%S')}-{generate_id()[:4]}")


def move_log_files(journal_path: Path, destination: Path) -> None:
    """Keep the write-ahead log as that of `destination`: it may hold the only copy of recent commits."""
    with suppress(FileNotFoundError):
        Path(f"{journal_path}-wal").rename(f"{destination}-wal")
    Path(f"{journal_path}-shm").unlink(missing_ok=True)
    fsync_path(journal_path.parent)
