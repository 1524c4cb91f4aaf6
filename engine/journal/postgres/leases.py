"""Project ownership, decided by PostgreSQL's row locks and clock alone."""

import secrets
import threading
from collections.abc import Sequence

from msgspec import Struct

from ..shared import SIGNAL_BYTES, Peer
from .database import Connection, Database

_JOIN = """
WITH ended AS (DELETE FROM missiond.leases WHERE id = %s)
INSERT INTO missiond.leases VALUES (%s, %s, %s, clock_timestamp() + make_interval(secs => %s))
ON CONFLICT DO NOTHING
"""

_RENEW = """
WITH renewed AS (
    UPDATE missiond.leases SET expires = clock_timestamp() + make_interval(secs => %(seconds)s)
    WHERE id = %(me)s AND expires > clock_timestamp() RETURNING id
)
SELECT ARRAY(SELECT project FROM missiond.owners WHERE lease NOT IN (SELECT id FROM missiond.leases))
FROM renewed
"""

# A lease ends by the deletion of its row, which cannot overlap its renewal. Only then are its projects free.
_END_EXPIRED = """
DELETE FROM missiond.leases
WHERE id IN (SELECT id FROM missiond.leases WHERE expires <= clock_timestamp() FOR UPDATE SKIP LOCKED)
"""

# Read the expired leases first. A row that another daemon has just claimed may name a lease that is too new for
# this statement's snapshot, and must not be treated as expired.
_CLAIM = """
WITH orphans AS MATERIALIZED (
    SELECT project, lease FROM missiond.owners
    WHERE project = ANY(%(projects)s) AND lease NOT IN (SELECT id FROM missiond.leases)
)
INSERT INTO missiond.owners AS o
SELECT project, l.id, nextval('missiond.fences')
FROM unnest(%(projects)s::text[]) AS project, missiond.leases l WHERE l.id = %(me)s ORDER BY project
ON CONFLICT (project) DO UPDATE
SET lease = excluded.lease, fence = CASE WHEN o.lease = excluded.lease THEN o.fence ELSE excluded.fence END
WHERE o.lease = excluded.lease OR (o.project, o.lease) IN (SELECT * FROM orphans)
RETURNING project, fence
"""

_OWNERS = """
SELECT project, address, token FROM missiond.owners JOIN missiond.leases ON id = lease
WHERE project = ANY(%s::text[]) AND id <> %s AND expires > clock_timestamp()
"""

_NOTICE_BYTES = SIGNAL_BYTES + 900
"""Below PostgreSQL's payload limit of 8,000 bytes, including the sender's id."""


class _Lease(Struct):
    id: str
    fences: dict[str, int] = {}


class PostgresLeases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lease = _Lease("")
        self._listener: Connection | None = None
        self._listening = threading.Lock()

    @property
    def fences(self) -> dict[str, int]:
        return self._lease.fences

    def join(self, peer: Peer, seconds: float) -> None:
        # Swap before blocking, so that an abandoned call cannot modify the next lease when it returns.
        earlier, self._lease = self._lease, (lease := _Lease(secrets.token_hex(8)))
        self._database.run(_JOIN, [earlier.id, lease.id, peer.address, peer.token, seconds])

    def renew(self, seconds: float) -> list[str] | None:
        lease = self._lease
        self._database.run(_END_EXPIRED)
        rows = self._database.run(_RENEW, {"me": lease.id, "seconds": seconds})
        return rows[0][0] if rows else None

    def leave(self) -> None:
        lease, self._lease = self._lease, _Lease("")
        if lease.id:
            self._database.run("DELETE FROM missiond.leases WHERE id = %s", [lease.id])

    def claim(self, project_ids: Sequence[str]) -> list[str]:
        lease = self._lease
        self._database.run(_END_EXPIRED)
        claimed = dict(self._database.run(_CLAIM, {"me": lease.id, "projects": list(set(project_ids))}))
        lease.fences.update(claimed)
        return list(claimed)

    def release(self, project_id: str) -> None:
        self._database.run(
            "DELETE FROM missiond.owners WHERE project = %s AND fence = %s",
            [project_id, self.fences.pop(project_id, None)],
        )

    def get_owners(self, project_ids: Sequence[str]) -> dict[str, Peer]:
        rows = self._database.run(_OWNERS, [list(project_ids), self._lease.id])
        return {project_id: Peer(address, token) for project_id, address, token in rows}

    def broadcast(self, signals: Sequence[bytes]) -> None:
        notices: list[bytes] = []
        for signal in signals:
            if not notices or len(notices[-1]) + len(signal) >= _NOTICE_BYTES:
                notices.append(self._lease.id.encode())
            notices[-1] += b"\n" + signal
        self._database.run(
            "SELECT pg_notify('missiond', notice) FROM unnest(%s::text[]) AS notice",
            [[notice.decode() for notice in notices]],
        )

    def receive(self, seconds: float) -> list[bytes] | None:
        with self._listening, self._database.translate_errors():
            self._database.check_open()
            if self._listener is None or self._listener.closed:
                self._listener = self._database.connect()
                self._listener.execute("LISTEN missiond")
                return None
            signals = []
            for notice in self._listener.notifies(timeout=seconds, stop_after=1):
                sender, *lines = notice.payload.split("\n")
                if sender != self._lease.id:
                    signals += [line.encode() for line in lines]
            return signals

    def close(self) -> None:
        with self._listening:
            if self._listener is not None:
                self._listener.close()
