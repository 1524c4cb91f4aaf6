"""A connection pool that reconnects after a server restart, and whose errors omit the password."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, LiteralString

import psycopg
from psycopg.abc import Params
from psycopg.conninfo import conninfo_to_dict

from ..shared import PASSWORD_VARIABLE
from ..store import StoreFailure, WriteConflict
from .schema import CONFLICT

Connection = psycopg.Connection[tuple[Any, ...]]

_RECONNECT_TIMEOUT_S = 3.0
_RECONNECT_INTERVAL_S = 0.1

# Without TCP keepalives, a call to an unreachable server blocks for 15 minutes.
_DEFAULTS = {
    "fallback_application_name": "missiond",
    "connect_timeout": "5",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
}

# Override the server's defaults, so that commits are synced and each statement sees the latest owner.
_SESSION = """
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off';
SET default_transaction_isolation = 'read committed';
SET lock_timeout = '5s';
"""


def _parse_url(url: str) -> dict[str, Any]:
    # libpq quotes an invalid URL in its error, and parses the rest of an unescaped password as the host.
    with suppress(psycopg.Error, UnicodeError):
        parts = conninfo_to_dict(url)
        host, port, name = (str(parts.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" not in host + name and set(port) <= set("0123456789,"):
            return parts
    raise StoreFailure(
        "The journal's URL is not valid. Write postgresql://user:password@host:port/database, "
        "and percent-encode any @, /, ? or % in the password."
    )


class Database:
    def __init__(self, url: str, password: str | None = None) -> None:
        parts = {"password": password} | _parse_url(url)
        self._parameters: dict[str, Any] = _DEFAULTS | parts | {"client_encoding": "UTF8"}
        self._password = parts.get("password") or os.environ.get(PASSWORD_VARIABLE)
        port = f":{parts['port']}" if "port" in parts else ""
        self.name = f"postgresql://{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        self._idle: list[Connection] = []
        self._closed = False

    def run(self, statement: LiteralString, parameters: Params = ()) -> list[tuple[Any, ...]]:
        """Run `statement` in its own transaction. It may run twice if the connection is lost.

        No transaction spans two round trips, so a frozen daemon holds no lock.
        """
        deadline = time.monotonic() + _RECONNECT_TIMEOUT_S
        may_have_run = False
        with self.translate_errors():
            while True:
                connection = None
                try:
                    with self._acquire_connection() as connection:
                        cursor = connection.execute(statement, parameters, binary=True)
                        return cursor.fetchall() if cursor.description else []
                except psycopg.Error as error:
                    if error.sqlstate == CONFLICT:
                        error_type = StoreFailure if may_have_run else WriteConflict
                        raise error_type(error.diag.message_primary) from None
                    if time.monotonic() > deadline or (connection is not None and not connection.closed):
                        raise
                    may_have_run |= connection is not None
                self._close_idle()
                time.sleep(_RECONNECT_INTERVAL_S)

    def connect(self) -> Connection:
        """Open a connection that the caller must close. Use it within `translate_errors`."""
        self.check_open()
        connection: Connection = psycopg.connect(autocommit=True, **self._parameters)
        try:
            connection.execute(_SESSION)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            detail = " ".join((error.diag.message_primary or str(error)).split())
            if self._password:
                detail = detail.replace(self._password, "***")
            if isinstance(error, psycopg.errors.DiskFull):
                cause = "cannot grow: the disk is full"
            else:
                cause = "is not available" if isinstance(error, psycopg.OperationalError) else "failed"
            raise StoreFailure(f"The journal {self.name} {cause} ({detail}).") from None

    def check_open(self) -> None:
        if self._closed:
            raise StoreFailure(f"The journal {self.name} is closed.")

    def close(self) -> None:
        """Close the idle connections now, and each of the others when its call ends."""
        self._closed = True
        self._close_idle()

    @contextmanager
    def _acquire_connection(self) -> Iterator[Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.connect()
        try:
            yield connection
        finally:
            if not connection.closed:
                self._idle.append(connection)
            if self._closed:
                self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
