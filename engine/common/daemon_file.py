"""Daemon discovery through a locked `daemon.json` in the data directory.

The lock is released when the process exits, so a stale file never sends the token to the port's next owner.
"""

import fcntl
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from missiond_protocol.errors import Conflict, NotSignedIn

TOKEN_VARIABLE = "MISSIOND_TOKEN"
DISCOVERY_FILE = "daemon.json"
ALREADY_SERVED = "Another missiond already serves"
"""The prefix of a second daemon's error. The command that started it searches the log for this."""


class RunningDaemon(msgspec.Struct, frozen=True):
    url: str
    pid: int
    token: str

    def __repr__(self) -> str:
        return f"RunningDaemon(url={self.url!r}, pid={self.pid})"


class _DaemonRecord(msgspec.Struct):
    url: str
    pid: int
    token_is_stored: bool


def find_daemon(data_dir: Path, environ: Mapping[str, str] = os.environ) -> RunningDaemon | None:
    """Return the daemon that serves `data_dir`, or None if there is none or it is still starting."""
    record = _read_record(data_dir)
    if record is None:
        return None
    token = _read_token(data_dir) if record.token_is_stored else environ.get(TOKEN_VARIABLE)
    if not token:
        source = data_dir / "token" if record.token_is_stored else TOKEN_VARIABLE
        raise NotSignedIn(
            None, f"The daemon at {record.url} takes its token from {source}, which is empty here."
        )
    return RunningDaemon(record.url, record.pid, token)


@contextmanager
def lock_data_dir(data_dir: Path) -> Iterator[None]:
    """Hold the exclusive daemon lock of `data_dir`, or raise `Conflict`."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _open_private(data_dir / "daemon.lock") as lock:
        if not _try_lock(lock, fcntl.LOCK_EX):
            other = _read_record(data_dir)
            where = f"at {other.url} (process {other.pid})" if other else "and is starting or stopping"
            raise Conflict("daemon-running", f"{ALREADY_SERVED} {data_dir} {where}.")
        yield


def is_locked(data_dir: Path) -> bool:
    try:
        with lock_data_dir(data_dir):
            return False
    except Conflict:
        return True


def ensure_token(data_dir: Path) -> str:
    """Return the token of `data_dir`, creating it on first use. Requires `lock_data_dir`."""
    if not (token := _read_token(data_dir)):
        token = secrets.token_urlsafe(32)
        with _open_private(data_dir / "token") as file:
            file.write(token.encode())
    (data_dir / "token").chmod(0o600)
    return token


@contextmanager
def publish_daemon(data_dir: Path, url: str, *, token_is_stored: bool) -> Iterator[None]:
    """Make this process visible to `find_daemon` during the block. Requires `lock_data_dir`."""
    path, temp_path = data_dir / DISCOVERY_FILE, data_dir / f"{DISCOVERY_FILE}.new"
    with _open_private(temp_path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(_DaemonRecord(url, os.getpid(), token_is_stored)))
        file.flush()
        temp_path.replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _read_record(data_dir: Path) -> _DaemonRecord | None:
    try:
        with (data_dir / DISCOVERY_FILE).open("rb") as file:
            return (
                None
                if _try_lock(file, fcntl.LOCK_SH)
                else msgspec.json.decode(file.read(), type=_DaemonRecord)
            )
    except FileNotFoundError, NotADirectoryError:
        return None


def _read_token(data_dir: Path) -> str:
    try:
        return (data_dir / "token").read_text(encoding="utf-8-sig").strip()
    except FileNotFoundError:
        return ""


def _open_private(path: Path) -> BinaryIO:
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
