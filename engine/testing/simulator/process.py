"""A simulated process that has detached from its shell."""

import signal

from ...common.processes import MarkedProcess
from .world import World


class SimulatedProcess:
    """It survives its session's turn, its shell and a restart of the runtime."""

    def __init__(self, world: World, session_id: str, command: str) -> None:
        self.pid = world.allocate_pid()
        self.value = MarkedProcess(self.pid, session_id, command, self.pid, world.clock())
        self.ignored_signals: set[int] = set()
        self.received_signals: list[int] = []
        self.is_stopped = False
        self._world = world
        world.processes[self.pid] = self

    @property
    def running(self) -> bool:
        return self.pid in self._world.processes

    def receive_signal(self, signal_number: int) -> None:
        self.received_signals.append(signal_number)
        if signal_number in (signal.SIGSTOP, signal.SIGCONT):
            self.is_stopped = signal_number == signal.SIGSTOP
        elif signal_number not in self.ignored_signals and (
            signal_number == signal.SIGKILL or not self.is_stopped
        ):
            self.exit()

    def exit(self) -> None:
        self._world.processes.pop(self.pid, None)
