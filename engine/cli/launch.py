"""Starts and stops the daemon."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ..common.daemon_file import ALREADY_SERVED, DISCOVERY_FILE, RunningDaemon, find_daemon, is_locked
from ..common.user_environment import list_provider_keys
from .environment import get_daemon_environment
from .exits import CliError
from .output import print_note

_START_TIMEOUT_S = 60
_EXIT_TIMEOUT_S = 30
_POLL_INTERVAL_S = 0.03
_LOG_LIMIT_BYTES = 20 * 1024 * 1024


def get_log_path(data_dir: Path) -> Path:
    return data_dir / "daemon.log"


def build_serve_command(data_dir: Path, *options: str) -> list[str]:
    return [sys.executable, "-P", "-m", "missiond", "serve", *options, "--data", str(data_dir)]


def should_restart(data_dir: Path, previous: RunningDaemon) -> bool:
    """Whether `previous` was started by a command and crashed. A clean shutdown removes `daemon.json`.

    A daemon from `missiond serve` may have unknown flags or a service manager, so it is not restarted.
    """
    pid_path = _get_pid_path(data_dir)
    return (
        (data_dir / DISCOVERY_FILE).exists()
        and pid_path.exists()
        and pid_path.read_text() == str(previous.pid)
    )


def _get_pid_path(data_dir: Path) -> Path:
    return data_dir / "started.pid"


def start_daemon(data_dir: Path) -> RunningDaemon:
    """Start the daemon under a file lock, so that concurrent commands start only one."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (data_dir / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return find_daemon(data_dir) or _spawn_daemon(data_dir)


def stop_daemon(data_dir: Path, daemon: RunningDaemon) -> None:
    os.kill(daemon.pid, signal.SIGTERM)
    deadline = time.monotonic() + _EXIT_TIMEOUT_S
    while is_locked(data_dir) and (find_daemon(data_dir) or daemon).pid == daemon.pid:
        if time.monotonic() > deadline:
            raise CliError(f"The daemon (process {daemon.pid}) has not ended after {_EXIT_TIMEOUT_S} s.")
        time.sleep(_POLL_INTERVAL_S)


def _spawn_daemon(data_dir: Path) -> RunningDaemon:
    path = get_log_path(data_dir)
    if path.exists() and path.stat().st_size > _LOG_LIMIT_BYTES:
        path.replace(path.with_suffix(".log.1"))
    environment = get_daemon_environment(os.environ, Path.cwd())
    deadline = time.monotonic() + _START_TIMEOUT_S
    process: subprocess.Popen[bytes] | None = None
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
        while not (running := find_daemon(data_dir)):
            if time.monotonic() > deadline:
                raise CliError(f"The daemon was not ready after {_START_TIMEOUT_S} s. Its log is {path}.")
            if process is None:
                start = log.seek(0, os.SEEK_END)
                process = subprocess.Popen(
                    build_serve_command(data_dir),
                    cwd=data_dir,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            elif process.poll() is not None:
                log.seek(start)
                last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                # A daemon that is starting or stopping still holds the data directory. Retry.
                if ALREADY_SERVED not in last_line:
                    reason = last_line.removeprefix("Error: ")
                    raise CliError(f"The daemon could not start: {reason}\nIts log is {path}.")
                process = None
            time.sleep(_POLL_INTERVAL_S)
    if process and process.pid == running.pid:
        _get_pid_path(data_dir).write_text(str(running.pid))
    keys = ", ".join(list_provider_keys(environment))
    print_note(f"Started the daemon at {running.url}" + (f", with {keys} from this shell." if keys else "."))
    return running
