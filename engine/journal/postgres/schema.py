"""The PostgreSQL journal's tables, and the function that checks the fence and writes."""

from typing import Any

import psycopg

from ..store import check_format

FORMAT = 2
"""The tables are those of format 1. Format 2 adds event types that an earlier release cannot read."""
CONFLICT = "MS409"
"""The SQLSTATE with which `missiond.write` rejects a write."""

# Keys are `bytea`, because they may contain any character and must sort identically in every locale.
_SCHEMA = f"""
CREATE TABLE missiond.format (version integer NOT NULL);
INSERT INTO missiond.format VALUES ({FORMAT});

CREATE TABLE missiond.events (
    mission bytea, revision bigint, project text NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (mission, revision)
);
CREATE TABLE missiond.records (
    kind text, key bytea, project text NOT NULL, rank bigint NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE INDEX records_by_rank ON missiond.records (kind, project, rank DESC, key);

CREATE TABLE missiond.leases (id text PRIMARY KEY, address text, token text, expires timestamptz NOT NULL);
CREATE TABLE missiond.owners (project text PRIMARY KEY, lease text NOT NULL, fence bigint NOT NULL);
CREATE SEQUENCE missiond.fences;

-- A write without a kind is an event, and one without a body is a removal.
CREATE FUNCTION missiond.write(
    fenced text[], fences bigint[],
    projects text[], kinds text[], keys bytea[], numbers bigint[], bodies bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w record;
BEGIN
    FOR w IN SELECT * FROM unnest(fenced, fences) AS given (project, fence) ORDER BY project LOOP
        -- The lock keeps a new owner out until this commit is over, so it reads all that was written.
        PERFORM FROM missiond.owners o JOIN missiond.leases l ON l.id = o.lease
        WHERE o.project = w.project AND o.fence = w.fence AND l.expires > clock_timestamp() FOR UPDATE OF o;
        IF NOT FOUND THEN
            RAISE 'This daemon does not own the project %.', w.project USING ERRCODE = '{CONFLICT}';
        END IF;
    END LOOP;
    FOR w IN
        SELECT * FROM unnest(projects, kinds, keys, numbers, bodies)
        WITH ORDINALITY AS given (project, kind, key, number, body, place) ORDER BY place
    LOOP
        IF w.kind IS NULL THEN
            INSERT INTO missiond.events VALUES (w.key, w.number, w.project, w.body) ON CONFLICT DO NOTHING;
            CONTINUE WHEN FOUND;
            PERFORM FROM missiond.events
            WHERE mission = w.key AND revision = w.number AND project = w.project AND body = w.body;
            IF NOT FOUND THEN
                RAISE 'Other content is already stored at that revision of the mission.'
                USING ERRCODE = '{CONFLICT}';
            END IF;
        ELSIF w.body IS NULL THEN
            DELETE FROM missiond.records WHERE kind = w.kind AND key = w.key;
        ELSE
            INSERT INTO missiond.records VALUES (w.kind, w.key, w.project, w.number, w.body)
            ON CONFLICT (kind, key) DO UPDATE SET project = w.project, rank = w.number, body = w.body;
        END IF;
    END LOOP;
END $$;
"""


def prepare_schema(connection: psycopg.Connection[tuple[Any, ...]], name: str) -> None:
    """Create the tables if they are missing. Raise `StoreFailure`, before any change, for a newer format."""
    with connection.transaction():
        # Two daemons may start on an empty database at the same moment.
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('missiond.format'))")
        exists = "SELECT FROM pg_tables WHERE schemaname = 'missiond' AND tablename = 'format'"
        if not connection.execute(exists).rowcount:
            # IF NOT EXISTS would need the CREATE privilege on the database even where the schema exists.
            if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'missiond'").rowcount:
                connection.execute("CREATE SCHEMA missiond")
            connection.execute(_SCHEMA)
        [(stored,)] = connection.execute("SELECT version FROM missiond.format").fetchall()
        check_format(name, stored, FORMAT)
        connection.execute(
            "UPDATE missiond.format SET version = %(to)s WHERE version < %(to)s", {"to": FORMAT}
        )
