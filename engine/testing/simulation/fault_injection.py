"""The faults of a simulation: in calls, the event stream, the runtime, the journal and the daemon."""

from collections.abc import Callable
from random import Random

from ..simulator.daemon import SimulatedDaemon
from ..simulator.faults import OPERATIONS, Scope
from .workload import Move, pick

_OPERATIONS = sorted(OPERATIONS)


class FaultInjector:
    def __init__(self, random: Random, daemon: SimulatedDaemon, note: Callable[[str], None]) -> None:
        self._random = random
        self._daemon = daemon
        self._runtime = daemon.runtime
        self._log_trace = note
        self._steps_until_crash = 0
        self.moves: dict[Move, float] = {
            self.inject_call_fault: 4,
            self.ignore_interrupts: 0.5,
            self.inject_stream_fault: 2,
            self.go_away: 0.5,
            self.restart_runtime: 1,
            self.inject_journal_fault: 1,
            self.crash_soon: 2,
            self.restart_daemon: 1,
        }
        if self._runtime.gate:
            self.moves[self.inject_gate_fault] = 1.5

    async def inject_gate_fault(self) -> None:
        gate = self._runtime.gate
        assert gate
        fault = self._random.choice([gate.reconnect, gate.uninstall, gate.install])
        self._log_trace(f"gate fault: {fault.__name__}")
        fault()

    async def inject_call_fault(self) -> None:
        self._inject_fault(self._random.sample(_OPERATIONS, self._random.choice([1, 1, 2, 4])))

    def inject_targeted_fault(self, move: Move, *operations: str) -> Move:
        """Inject a fault into a call that `move` needs, then run it. Random faults would rarely hit that call."""

        async def inject_and_act() -> None:
            self._inject_fault([self._random.choice(operations)])
            await move()

        return inject_and_act

    def _inject_fault(self, operations: list[str]) -> None:
        random, faults = self._random, self._runtime.faults
        scope = Scope(after=random.choice([0, 0, 0, 1, 3]), times=random.choice([1, 3, 1_000]))
        if random.random() < 0.2:
            scope["session"] = pick(random, list(self._runtime.sessions))
        kind = random.choice(["hang", "fail", "lose_reply", "delay", "delay_reply", "land_late"])
        timed = kind in ("delay", "delay_reply", "land_late")
        duration = {"seconds": random.choice([0.01, 0.3, 3, 20, 100])} if timed else {}
        self._log_trace(f"{kind} {operations} {duration} {scope}")
        getattr(faults, kind)(*operations, **duration, **scope)

    async def ignore_interrupts(self) -> None:
        session = pick(self._random, self._runtime.busy)
        self._log_trace(f"{session.id} ignores interrupts")
        session.ignores_interrupts = True

    async def inject_stream_fault(self) -> None:
        kind = self._random.choice(["dropped", "down", "late"])
        self._log_trace(f"the stream is {kind}")
        if kind == "late":
            self._runtime.faults.event_delay_s = self._random.choice([0.005, 0.2, 3])
            return
        if kind == "down":
            self._runtime.faults.fail("events")
        self._runtime.drop_stream()

    async def go_away(self) -> None:
        self._log_trace("the runtime goes away")
        self._runtime.go_away()

    async def restart_runtime(self) -> None:
        kind = self._random.choice(["restarts", "resumes", "unloads"])
        self._log_trace(f"the runtime {kind}")
        if kind == "unloads":
            self._runtime.unload_location(pick(self._random, list(self._runtime.sessions.values())).directory)
        else:
            self._runtime.restart(resume=kind == "resumes")

    async def inject_journal_fault(self) -> None:
        fault_name = self._random.choice(["refuses_writes", "loses_acknowledgements"])
        self._log_trace(f"the journal {fault_name}")
        setattr(self._daemon.store, fault_name, True)

    async def crash_soon(self) -> None:
        """Crash the daemon during one of its next calls or writes."""
        self._steps_until_crash = self._random.randint(1, 12)
        self._runtime.faults.delay(seconds=0, when=self.count_down)

    def count_down(self) -> None:
        self._steps_until_crash -= 1
        if self._steps_until_crash == 0:
            self._log_trace("the daemon crashes")
            self._daemon.crash()

    async def restart_daemon(self) -> None:
        self._log_trace("the daemon restarts")
        await self._daemon.restart()

    async def heal(self) -> None:
        self._log_trace("everything heals")
        self._steps_until_crash = 0
        self._runtime.faults.heal()
        self._runtime.come_back()
        self._daemon.store.refuses_writes = self._daemon.store.loses_acknowledgements = False
        for session in self._runtime.sessions.values():
            session.ignores_interrupts = False
        if not self._daemon.is_up:
            await self.restart_daemon()
