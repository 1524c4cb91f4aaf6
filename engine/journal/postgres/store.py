"""A journal in PostgreSQL, which several daemons can share."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..files import create_backup_file
from ..sqlite import SqliteStore
from ..store import EVERY_PROJECT, TEXT_KIND, Commit, convert_to_rows
from . import schema
from .database import Database
from .leases import PostgresLeases
from .position import verify_position
from .transfer import copy_to_sqlite

_WRITE = """
SELECT missiond.write(
    %s::text[], %s::bigint[], %s::text[], %s::text[], %b::bytea[], %s::bigint[], %b::bytea[]
)
"""


class PostgresStore:
    """A store that writes only to the projects claimed through `leases`. A kernel claims them automatically."""

    blocking = True

    def __init__(self, url: str, *, password: str | None = None) -> None:
        self._database = Database(url, password)
        self.leases = PostgresLeases(self._database)
        with self._database.translate_errors(), self._database.connect() as connection:
            schema.prepare_schema(connection, self._database.name)
            self.journal_id = verify_position(connection)

    def commit(self, commits: Sequence[Commit]) -> None:
        rows = convert_to_rows(commits)
        if not rows:
            return
        projects, kinds, keys, numbers, bodies = map(list, zip(*rows, strict=True))
        fenced = list(set(projects) - {EVERY_PROJECT})
        fences = [self.leases.fences.get(project_id) for project_id in fenced]
        self._database.run(
            _WRITE, [fenced, fences, projects, kinds, [key.encode() for key in keys], numbers, bodies]
        )

    def events(self, project_id: str, mission_ids: Sequence[str]) -> dict[str, list[tuple[int, bytes]]]:
        found: dict[str, list[tuple[int, bytes]]] = {}
        for mission_id, revision, body in self._database.run(
            "SELECT mission, revision, body FROM missiond.events "
            "WHERE project = %s AND mission = ANY(%b::bytea[]) ORDER BY mission, revision",
            [project_id, [mission_id.encode() for mission_id in mission_ids]],
        ):
            found.setdefault(mission_id.decode(), []).append((revision, body))
        return found

    def get(self, kind: str, key: str) -> bytes | None:
        rows = self._database.run(
            "SELECT body FROM missiond.records WHERE kind = %s AND key = %s", [kind, key.encode()]
        )
        return rows[0][0] if rows else None

    def scan(
        self, kind: str, project_id: str | None, prefix: str, limit: int | None, offset: int
    ) -> list[tuple[str, bytes]]:
        rows = self._database.run(
            "SELECT key, body FROM missiond.records WHERE kind = %(kind)s"
            + (" AND key >= %(first)s AND key < %(beyond)s" if prefix else "")
            + (" AND project = %(project)s" if project_id is not None else "")
            + " ORDER BY rank DESC, key LIMIT %(limit)s OFFSET %(offset)s",
            {
                "kind": kind,
                "first": prefix.encode(),
                "beyond": prefix.encode() + b"\xff",
                "project": project_id,
                "limit": limit,
                "offset": offset,
            },
        )
        return [(key.decode(), body) for key, body in rows]

    def search(self, project_id: str, text: bytes, limit: int) -> list[str]:
        rows = self._database.run(
            "SELECT key FROM missiond.records WHERE kind = %s AND project = %s AND position(%s IN body) > 0 "
            "ORDER BY rank DESC, key LIMIT %s",
            [TEXT_KIND, project_id, text, limit],
        )
        return [key.decode() for (key,) in rows]

    def erase_events(self, project_id: str, mission_ids: Sequence[str]) -> None:
        self._database.run(
            "DELETE FROM missiond.events WHERE project = %s AND mission = ANY(%b::bytea[])",
            [project_id, [mission_id.encode() for mission_id in mission_ids]],
        )

    def backup(self, path: str) -> None:
        """Write a SQLite journal to `path`. A daemon can run on it, and it can be moved back to PostgreSQL."""
        with create_backup_file(Path(path)) as temp_path:
            with closing(SqliteStore(temp_path)) as copy:
                copy_to_sqlite(self._database, copy)
            with closing(sqlite3.connect(temp_path)) as connection:
                connection.execute("PRAGMA journal_mode = DELETE")  # This mode identifies a backup.

    def close(self) -> None:
        self._database.close()
        self.leases.close()
