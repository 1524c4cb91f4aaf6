"""Detection of a PostgreSQL journal that was loaded from a dump or cloned from another database."""

from msgspec import json

from ..lineage import JOURNAL_ID_KEY, LINEAGE, POSITION_KEY, RESTORED, generate_id
from ..store import EVERY_PROJECT
from .database import Connection

# A replica keeps all three values, so a failover is not taken for a restore.
_READ_POSITION = """
SELECT concat_ws(' ', system_identifier, oid, 'missiond.events'::regclass::oid)
FROM pg_control_system(), pg_database WHERE datname = current_database()
"""
_MARK_PROJECTS = """
INSERT INTO missiond.records
SELECT DISTINCT %s::text, convert_to(project, 'UTF8'), project, 0, 'true'::bytea
FROM missiond.records WHERE project <> %s ON CONFLICT DO NOTHING
"""
_PUT = """
INSERT INTO missiond.records VALUES (%s, %s, %s, 0, %s)
ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body
"""


def verify_position(connection: Connection) -> str:
    """If the journal is a copy, mark each of its projects as restored. Return the journal id."""
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('missiond.position'))")
        rows = connection.execute("SELECT key, body FROM missiond.records WHERE kind = %s", [LINEAGE.kind])
        stored: dict[str, str] = {key.decode(): LINEAGE.decode(key.decode(), body) for key, body in rows}
        [(position,)] = connection.execute(_READ_POSITION).fetchall()
        if stored.get(POSITION_KEY, position) != position:
            connection.execute(_MARK_PROJECTS, [RESTORED.kind, EVERY_PROJECT])
        journal_id = stored.get(JOURNAL_ID_KEY) or generate_id()
        current = {JOURNAL_ID_KEY: journal_id, POSITION_KEY: position}
        for key, value in current.items() - stored.items():
            connection.execute(_PUT, [LINEAGE.kind, key.encode(), EVERY_PROJECT, json.encode(value)])
    return journal_id
