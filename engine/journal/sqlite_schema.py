"""The SQLite journal's tables, and the statement that writes to them.

Python releases the GIL at each row that SQLite reads or writes, and a busy Trio thread then holds it for up to 5
ms. So one statement writes a whole batch, through a view whose triggers route the rows.
"""

import sqlite3
from collections.abc import Sequence
from itertools import chain
from typing import Any

from .store import TEXT_KIND, Commit, StoreFailure, check_format, convert_to_rows

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"msnd")

_TABLES = f"""
BEGIN;
CREATE TABLE events (
    mission TEXT NOT NULL, revision INTEGER NOT NULL, project TEXT NOT NULL, body BLOB NOT NULL,
    UNIQUE (mission, revision)
);
CREATE TABLE records (
    kind TEXT NOT NULL, key TEXT NOT NULL, project TEXT NOT NULL, rank INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (kind, key)
);
CREATE INDEX records_by_rank ON records (kind, project, rank DESC, key);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""

# The index stores only which records contain each trigram. `records` has indexes, so VACUUM keeps its rowids.
_FORMAT_2 = f"""
BEGIN;
CREATE VIRTUAL TABLE trigrams USING fts5(
    body, content = '', columnsize = 0, detail = none, tokenize = 'trigram case_sensitive 1'
);
CREATE TRIGGER text_inserted AFTER INSERT ON records WHEN NEW.kind = '{TEXT_KIND}' BEGIN
    INSERT INTO trigrams (rowid, body) VALUES (NEW.rowid, NEW.body);
END;
CREATE TRIGGER text_updated AFTER UPDATE ON records WHEN NEW.kind = '{TEXT_KIND}' BEGIN
    INSERT INTO trigrams (trigrams, rowid, body) VALUES ('delete', OLD.rowid, OLD.body);
    INSERT INTO trigrams (rowid, body) VALUES (NEW.rowid, NEW.body);
END;
CREATE TRIGGER text_deleted AFTER DELETE ON records WHEN OLD.kind = '{TEXT_KIND}' BEGIN
    INSERT INTO trigrams (trigrams, rowid, body) VALUES ('delete', OLD.rowid, OLD.body);
END;
PRAGMA user_version = 2;
COMMIT;
"""

# A row without a kind is an event, and one without a body is a removal.
_WRITES = """
CREATE TEMP VIEW writes (project, kind, key, number, body) AS SELECT NULL, NULL, NULL, NULL, NULL;
CREATE TEMP TRIGGER append INSTEAD OF INSERT ON writes WHEN NEW.kind IS NULL BEGIN
    INSERT INTO events VALUES (NEW.key, NEW.number, NEW.project, NEW.body)
    ON CONFLICT (mission, revision) DO UPDATE
    SET body = RAISE(ABORT, 'Other content is already stored at that revision of the mission.')
    WHERE body <> excluded.body OR project <> excluded.project;
END;
CREATE TEMP TRIGGER put INSTEAD OF INSERT ON writes WHEN NEW.kind NOT NULL AND NEW.body NOT NULL BEGIN
    INSERT INTO records VALUES (NEW.kind, NEW.key, NEW.project, NEW.number, NEW.body)
    ON CONFLICT (kind, key) DO UPDATE
    SET project = excluded.project, rank = excluded.rank, body = excluded.body;
END;
CREATE TEMP TRIGGER remove INSTEAD OF INSERT ON writes WHEN NEW.body IS NULL BEGIN
    DELETE FROM records WHERE kind = NEW.kind AND key = NEW.key;
END;
"""

_ROWS_PER_STATEMENT = 512


def prepare_connection(connection: sqlite3.Connection, name: str) -> None:
    """Configure `connection` for writing. Raise `StoreFailure`, before any change, for a foreign or newer file."""
    application, stored, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise StoreFailure(f"{name} is another program's database. It was left as it is.")
    check_format(name, stored, FORMAT)
    connection.executescript(
        """
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;  -- on macOS a plain fsync stops at the drive's cache
        PRAGMA temp_store = MEMORY;
        PRAGMA cache_size = -16384;
        PRAGMA journal_size_limit = 67108864;
        """
    )
    if not tables:
        connection.executescript(_TABLES)
    if stored < 2:
        connection.executescript(_FORMAT_2)
    connection.executescript(_WRITES)


def write_commits(connection: sqlite3.Connection, commits: Sequence[Commit]) -> None:
    rows = convert_to_rows(commits)
    if len(rows) > _ROWS_PER_STATEMENT:
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            for start in range(0, len(rows), _ROWS_PER_STATEMENT):
                _insert_rows(connection, rows[start : start + _ROWS_PER_STATEMENT])
    elif rows:
        _insert_rows(connection, rows)


def _insert_rows(connection: sqlite3.Connection, rows: list[tuple[Any, ...]]) -> None:
    further_rows = ",(?,?,?,?,?)" * (len(rows) - 1)
    connection.execute(f"INSERT INTO writes VALUES (?,?,?,?,?){further_rows}", [*chain.from_iterable(rows)])
