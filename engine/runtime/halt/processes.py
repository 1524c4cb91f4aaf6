"""The part of a Stop that terminates the processes that outlive their shell."""

import math
import signal
from collections.abc import Iterable

import trio

from ...common.processes import MarkedProcess
from ..interface import Runtime

KILL_DELAY_S = 2.0
"""The delay between the first SIGTERM and SIGKILL. All processes share it, so a job cannot extend it by forking."""


class ProcessTerminator:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._kill_at = math.inf
        self.signalled_pids: set[int] = set()

    def signal_processes(self, processes: Iterable[MarkedProcess]) -> None:
        """Send each process SIGTERM once, or SIGKILL when `KILL_DELAY_S` has passed."""
        now = trio.current_time()
        for process in processes:
            self._kill_at = min(self._kill_at, now + KILL_DELAY_S)
            if now >= self._kill_at or process.pid not in self.signalled_pids:
                signal_number = signal.SIGKILL if now >= self._kill_at else signal.SIGTERM
                if self._runtime.signal_process(process, signal_number):
                    self.signalled_pids.add(process.pid)
