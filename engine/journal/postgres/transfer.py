"""Copying of a complete journal between SQLite and PostgreSQL."""

import os
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from ..files import fsync_path
from ..lineage import LINEAGE, POSITION_KEY
from ..shared import AFFINITIES
from ..sqlite import SqliteStore
from ..store import Append, Commit, Put, StoreFailure
from . import schema
from .database import Connection, Database

_ROWS_PER_COMMIT = 2_000


class MoveResult(Struct, frozen=True):
    events: int
    records: int
    destination: str
    """The database's URL, without user and password."""
    renamed_path: Path
    """The new path of the SQLite file."""


def move_to_postgres(path: str | os.PathLike[str], url: str) -> MoveResult:
    """Atomically move an unused SQLite journal into an empty PostgreSQL database.

    The file is then renamed, so that no daemon runs the same missions from it.
    """
    source = Path(path).resolve()
    kept_at = source.with_name(f"{source.name}.moved")
    if not source.is_file():
        raise StoreFailure(f"There is no journal at {source}.")
    if kept_at.exists():
        raise StoreFailure(f"{kept_at} is left from an earlier move. Put it somewhere else first.")
    database = Database(url)
    with closing(SqliteStore(source)) as store, database.translate_errors(), database.connect() as connection:
        schema.prepare_schema(connection, database.name)
        with connection.transaction():
            _require_unused(connection, database.name)
            events, records = _copy_to_postgres(store, connection)
        try:
            store.retire(kept_at)
            fsync_path(source.parent)
        except OSError as error:
            raise StoreFailure(
                f"The journal is now in {database.name}, but {source} could not be renamed "
                f"({error.strerror}). Do not start a daemon on it."
            ) from error
    return MoveResult(events, records, database.name, kept_at)


def _require_unused(connection: Connection, name: str) -> None:
    connection.execute("LOCK missiond.leases, missiond.events, missiond.records IN EXCLUSIVE MODE")
    connection.execute("DELETE FROM missiond.records WHERE kind = %s", [LINEAGE.kind])
    if connection.execute(
        "SELECT FROM missiond.events UNION ALL SELECT FROM missiond.records LIMIT 1"
    ).rowcount:
        raise StoreFailure(f"{name} already holds a journal. Nothing was moved. Use an empty database.")
    if connection.execute("SELECT FROM missiond.leases WHERE expires > clock_timestamp()").rowcount:
        raise StoreFailure(f"A daemon is running on {name}. Nothing was moved. Stop it first.")


def _copy_to_postgres(store: SqliteStore, connection: Connection) -> tuple[int, int]:
    record_count = 0
    with connection.cursor() as events, connection.cursor() as records:
        with events.copy("COPY missiond.events (mission, revision, project, body) FROM STDIN") as copy:
            for mission_id, *rest in store.dump("events"):
                copy.write_row([mission_id.encode(), *rest])
        with records.copy("COPY missiond.records (kind, key, project, rank, body) FROM STDIN") as copy:
            for kind, key, *rest in store.dump("records"):
                # A move is not a restore, so the database starts its own position.
                if (kind, key) != (LINEAGE.kind, POSITION_KEY):
                    copy.write_row([kind, key.encode(), *rest])
                    record_count += kind != LINEAGE.kind
        return events.rowcount, record_count


def copy_to_sqlite(database: Database, store: SqliteStore) -> None:
    """Copy a consistent snapshot into `store`, without the affinities, which refer to the old data directories."""
    with (
        database.translate_errors(),
        database.connect() as connection,
        connection.transaction(),
        connection.cursor("everything", binary=True) as cursor,
    ):
        cursor.execute(
            "SELECT project, NULL, mission, revision, body FROM missiond.events "
            "UNION ALL SELECT project, kind, key, rank, body FROM missiond.records WHERE kind <> %s",
            [AFFINITIES.kind],
        )
        while rows := cursor.fetchmany(_ROWS_PER_COMMIT):
            store.commit([_convert_to_commit(*row) for row in rows])


def _convert_to_commit(project_id: str, kind: str | None, key: bytes, number: int, body: bytes) -> Commit:
    write = Append(key.decode(), number, body) if kind is None else Put(kind, key.decode(), body, number)
    return Commit(project_id, [write])
