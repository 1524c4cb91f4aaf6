"""Discovery and signalling of local processes by a marker variable in their environment.

A process inherits its environment across `nohup`, `setsid` and reparenting, which a process group does not survive.
"""

import os
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import psutil

_COMMAND_LENGTH_LIMIT = 200


@dataclass(frozen=True, slots=True)
class MarkedProcess:
    pid: int
    marker: str
    """The value of the marker variable: its own, or else that of its nearest marked ancestor."""
    command: str
    root_pid: int
    """The topmost process of its tree that has the same marker."""
    root_started_at: int
    """The start time of `root_pid`, in epoch milliseconds."""
    handle: psutil.Process | None = None
    """Identifies the process by pid and start time, so that a reused pid is never signalled."""

    def send_signal(self, signal_number: int) -> bool:
        """Return False if the process has exited or may not be signalled."""
        with suppress(psutil.Error):
            if self.handle and not _has_exited(self.handle):
                self.handle.send_signal(signal_number)
                return True
        return False


class ProcessScanner:
    """Finds the processes that have `variable` in their environment, and their descendants."""

    def __init__(self, variable: str) -> None:
        self._variable = variable
        self._lock = threading.Lock()
        self._previous: dict[int, MarkedProcess] = {}
        """The last result. It keeps a process attributed after the ancestor that identified it has exited."""

    def scan(self, protected_pids: Collection[int] = ()) -> list[MarkedProcess]:
        """Blocking. Parents precede their children, and zombies are omitted.

        The result excludes this process, its ancestors, `protected_pids`, and those descendants of this process
        or of `protected_pids` that only inherited the marker from them.
        """
        with self._lock:
            pids = psutil.pids()
            markers = {pid: marker for pid in pids if (marker := self._read_marker(pid))}
            if markers or self._previous:
                self._previous = self._attribute(pids, markers, {os.getpid(), *protected_pids})
            return list(self._previous.values())

    def _attribute(
        self, pids: list[int], markers: dict[int, str], protected_pids: set[int]
    ) -> dict[int, MarkedProcess]:
        children: dict[int, list[int]] = {}
        parents = _read_parents(pids, markers)
        for pid, parent_pid in parents.items():
            children.setdefault(parent_pid if parent_pid in parents else -1, []).append(pid)
        excluded_pids = protected_pids | {ancestor.pid for ancestor in psutil.Process().parents()}
        found: dict[int, MarkedProcess] = {}
        # The second item is the marker of the nearest protected ancestor.
        stack: list[tuple[int, str | None]] = [(pid, None) for pid in children.get(-1, ())]
        while stack:
            pid, protected_marker = stack.pop()
            marker, parent = markers.get(pid), found.get(parents[pid])
            if pid in protected_pids:
                protected_marker = marker
            elif pid not in excluded_pids and (marker is None or marker != protected_marker):
                with suppress(psutil.Error):
                    if process := self._describe(pid, marker, parent):
                        found[pid] = process
            stack.extend((child_pid, protected_marker) for child_pid in children.get(pid, ()))
        return found

    def _describe(self, pid: int, marker: str | None, parent: MarkedProcess | None) -> MarkedProcess | None:
        previous = self._previous.get(pid)
        if not (marker or parent or previous):
            return None
        handle = psutil.Process(pid)
        if _has_exited(handle):
            return None
        command = _read_command(handle)
        for source in (parent, previous if previous and previous.handle == handle else None):
            if source and marker in (None, source.marker):
                root_pid = source.root_pid if source is parent else pid
                return MarkedProcess(pid, source.marker, command, root_pid, source.root_started_at, handle)
        return MarkedProcess(pid, marker, command, pid, _read_start_time(handle), handle) if marker else None

    def _read_marker(self, pid: int) -> str | None:
        with suppress(OSError, psutil.Error):
            if sys.platform != "linux":
                return psutil.Process(pid).environ().get(self._variable)
            # psutil parses every variable, which would dominate the cost of a scan.
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                _, _, rest = (b"\0" + file.readall()).partition(f"\0{self._variable}=".encode())
            return rest.partition(b"\0")[0].decode(errors="replace")
        return None


def find_listener(pid: int, ports: Collection[int | None]) -> psutil.Process | None:
    """Return the local process `pid` if it can be inspected and listens on one of `ports`."""
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(pid)
        sockets = process.net_connections("tcp")
        if any(each.status == psutil.CONN_LISTEN and each.laddr.port in ports for each in sockets):
            return process
    return None


def _read_parents(pids: list[int], markers: dict[int, str]) -> dict[int, int]:
    """Map each pid to its parent. An orphan is mapped to its session leader if that is a marked process."""
    parents: dict[int, int] = {}
    session_ids: dict[int, int] = {}
    for pid in pids:
        with suppress(OSError, IndexError, psutil.Error):
            if pid:
                parents[pid], session_ids[pid] = _read_parent_pid(pid), os.getsid(pid)
    for pid, leader_pid in session_ids.items():
        if leader_pid in markers and leader_pid not in (pid, session_ids.get(parents[pid])):
            parents[pid] = leader_pid
    return parents


def _read_parent_pid(pid: int) -> int:
    if sys.platform != "linux":
        return psutil.Process(pid).ppid()
    # psutil reads this file three times for one value. The command name before ")" can contain anything.
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return int(file.readall().rpartition(b")")[2].split(maxsplit=2)[1])


def _read_start_time(process: psutil.Process) -> int:
    started_at = process.create_time()
    if sys.platform == "linux":
        # psutil adds a boot time that is truncated to whole seconds.
        started_at += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return int(started_at * 1_000)


def _read_command(process: psutil.Process) -> str:
    try:
        command = " ".join(process.cmdline())
    except psutil.AccessDenied, psutil.ZombieProcess:
        command = ""
    return (command or process.name())[:_COMMAND_LENGTH_LIMIT].encode(errors="replace").decode()


def _has_exited(process: psutil.Process) -> bool:
    """Linux also reports a process as a zombie when only its main thread has exited."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
