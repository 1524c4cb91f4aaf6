"""A private PostgreSQL server, from Debian's binaries."""

import itertools
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.programs import skip_or_fail


def _find_binaries():
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    if folders:
        return folders[-1]
    if found := shutil.which("initdb"):
        return Path(found).parent
    return skip_or_fail("PostgreSQL's server")


class PostgreSQL:
    """Without `fsync` it still survives its own crash, though not the machine's, and recovers much sooner."""

    def __init__(self, *, fsync=False):
        self._fsync = "on" if fsync else "off"
        # Not under pytest's directory, which only its owner can enter: as root, the server runs as postgres.
        self._home = Path(tempfile.mkdtemp(prefix="missiond-postgresql-"))
        self._as_owner = {}
        if os.geteuid() == 0:
            account = pwd.getpwnam("postgres")
            self._as_owner = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            os.chown(self._home, account.pw_uid, account.pw_gid)
        self._numbers = itertools.count()
        self.password = secrets.token_hex(8)
        self.running = False
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        try:
            password_file = self._home / "password"
            password_file.write_text(self.password)
            password_file.chmod(0o644)
            self._run("initdb", "-Umissiond", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "--no-sync")
            self.start()
        except BaseException:
            shutil.rmtree(self._home)
            raise
        return self

    def __exit__(self, *_):
        if self.running:
            self.crash()
        shutil.rmtree(self._home)

    def start(self):
        options = (
            f"-p {self.port} -c fsync={self._fsync} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        )
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        self.running = True

    def crash(self):
        """End it with no checkpoint, so that it has to recover from its log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")
        self.running = False

    def url(self, database):
        return f"postgresql://missiond:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"journal_{next(self._numbers)}"
        execute(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        result = subprocess.run(
            [_find_binaries() / program, *arguments],
            cwd=self._home,
            env={"PGDATA": str(self._home / "data"), "LC_ALL": "C", "PATH": os.defpath},
            capture_output=True,
            text=True,
            **self._as_owner,
        )
        log = self._home / "log"
        assert result.returncode == 0, result.stderr + (log.read_text() if log.exists() else "")


def execute(url, statement, parameters=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture
def database_url(postgresql):
    """An empty database. A test may leave the server down."""
    if not postgresql.running:
        postgresql.start()
    return postgresql.new_database()
