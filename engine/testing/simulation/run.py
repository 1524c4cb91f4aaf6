"""One seed: inject random faults, remove them all, and check that the engine converges."""

import gc
import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from tempfile import TemporaryDirectory

import trio
import trio.testing

from missiond_protocol.mission import MissionMap

from ...api.handles import Workspace
from ...journal.store import Commit
from ...runtime.values import Marker
from ..clock import VirtualWallClock
from ..simulator.daemon import SimulatedDaemon, open_simulated_daemon
from ..simulator.runtime import SimulatedRuntime
from .fault_injection import FaultInjector
from .invariants import CrashLog, InvariantChecker, Violation
from .task_order import seed_task_order
from .workload import Move, NoCandidateError, Workload

# Every id derives from the project's path, so it must be the same everywhere. Nothing is written there.
_PROJECT = "/"
_MOVES = 45
_PAUSES_S = (0, 0, 0, 0.001, 0.01, 0.01, 0.1, 0.1, 1, 1, 3, 15, 100)
_TIME_TO_CONVERGE_S = 300
_MAX_TASK_STEPS = 1_000_000


@dataclass(frozen=True)
class Outcome:
    violations: list[Violation]
    trace: list[str]
    """The moves, their answers and the stored events, with their virtual times."""


def simulate(seed: int, *, verbose: bool = False) -> Outcome:
    """Run one seed. With `verbose`, the trace also has every call and event of the runtime."""
    with seed_task_order(seed), _disable_gc(), TemporaryDirectory() as data_dir:
        clock = trio.testing.MockClock(autojump_threshold=0)
        return trio.run(lambda: _Run(seed, verbose).play(data_dir), clock=clock)


class _Run(trio.abc.Instrument):
    def __init__(self, seed: int, verbose: bool) -> None:
        self._random = Random(seed)
        self._trace: list[str] = []
        self._verbose = verbose
        self._runtime = SimulatedRuntime(
            clock=VirtualWallClock(), latency_s=self._random.choice([0, 0.004, 0.05]), gate=seed % 2 == 0
        )
        self._checker = InvariantChecker(self._runtime, self._log_trace)
        self._scope = trio.CancelScope(deadline=86_400)
        self._task_steps = 0
        self._calls_noted = 0
        if verbose:
            self._runtime.listen(lambda event: self._log_trace(f"    {event}"[:200]))

    async def play(self, data_dir: str) -> Outcome:
        for instrument in (self, self._checker):
            trio.lowlevel.add_instrument(instrument)
        with self._scope, capture_logs(CrashLog(self._checker)):
            try:
                async with open_simulated_daemon(data_dir, self._runtime) as daemon:
                    await self._inject_and_heal(daemon)
            except Exception:
                self._checker.require(False, "crash", traceback.format_exc())
        self._checker.require(not self._scope.cancel_called, "convergence", "something never ends")
        return Outcome(self._checker.violations, self._trace)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._task_steps += 1
        if self._task_steps == _MAX_TASK_STEPS:
            self._scope.cancel()
        if self._verbose:
            for call in self._runtime.calls[self._calls_noted :]:
                self._log_trace(f"  calls {call.operation} {call.session_id or ''}")
            self._calls_noted = len(self._runtime.calls)

    def _log_trace(self, text: str) -> None:
        self._trace.append(f"{trio.current_time():9.3f} {text}")

    async def _inject_and_heal(self, daemon: SimulatedDaemon) -> None:
        random, checker = self._random, self._checker
        workspace = await daemon.open_workspace(_PROJECT)
        workload = Workload(random, daemon, workspace, checker, self._log_trace)
        injector = FaultInjector(random, daemon, self._log_trace)

        def committed(commits: Sequence[Commit]) -> None:
            checker.committed(commits)
            injector.count_down()

        daemon.store.on_commit = committed
        # Each seed omits some kinds of fault, so that the others reach deeper states.
        fault_kinds = {move: weight * random.choice([0, 1, 2]) for move, weight in injector.moves.items()}
        halt_calls = (
            "interrupt",
            "interrupt",
            "interrupt",
            "list_active_sessions",
            "list_inbox",
            "list_shells",
            "end_shell",
        )
        moves = {
            **workload.moves,
            **fault_kinds,
            injector.inject_targeted_fault(partial(workload.control, "pause"), *halt_calls): 2,
            injector.inject_targeted_fault(partial(workload.control, "stop"), *halt_calls): 0.7,
            injector.inject_targeted_fault(partial(workload.control, "play"), "send"): 1,
            injector.inject_targeted_fault(workload.delegate, "send", "create_session"): 2,
            injector.inject_targeted_fault(workload.report, "send"): 2,
            injector.heal: random.choice([1, 4, 8]),
        }
        await workload.start_mission()
        async with trio.open_nursery() as nursery:
            for move in random.choices(list(moves), list(moves.values()), k=_MOVES):
                nursery.start_soon(_make, move)
                await trio.sleep(random.choice(_PAUSES_S))
            await trio.sleep(0.001)
            await injector.heal()

        await trio.sleep(_TIME_TO_CONVERGE_S)
        checker.check_hold()
        for mission in await self._list_missions(workspace):
            control = mission.control
            halt_is_pending = control and control.pending and control.action != "start"
            checker.require(not halt_is_pending, "convergence", f"a halt of {mission.id} is still pending")
        await _make(workload.repeat_every_request)
        if random.random() < 0.5:
            await daemon.restart()
        await trio.sleep(_TIME_TO_CONVERGE_S)
        for mission in await self._list_missions(workspace):
            checker.check_read_back(mission)
            self._check_delivered(mission)
        gc.collect(0)  # Collect all garbage, so that an archived mission has to be reloaded.
        await self._check_that_the_hold_lasts()

    async def _list_missions(self, workspace: Workspace) -> list[MissionMap]:
        missions = (await workspace.snapshot()).missions
        expected = sorted(each.id for each in self._checker.ledger.missions.values() if not each.deleted)
        listed = sorted(mission.id for mission in missions)
        self._checker.require(listed == expected, "lost-write", f"{listed} are listed, and {expected} stored")
        return missions

    def _check_delivered(self, mission: MissionMap) -> None:
        require, control = self._checker.require, mission.control
        require(
            not (control and control.pending), "convergence", f"a control of {mission.id} is still pending"
        )
        if mission.status == "active" and mission.run_state == "running":
            coordinator = self._runtime[mission.coordinator_session_id]
            markers = (item.marker for item in (*coordinator.received, *coordinator.inbox))
            notified = sum(marker == Marker(mission_id=mission.id, kind="report") for marker in markers)
            detail = f"{coordinator.id} was told of {notified} of {len(mission.reports)} reports"
            require(notified == len(mission.reports), "convergence", detail)
            waiting = [member for member in coordinator.family if member.active and member.is_gated]
            require(all(member.waits for member in waiting), "convergence", f"{waiting} wait at the gate")
            stopped = [process.pid for process in coordinator.processes if process.is_stopped]
            require(not stopped, "convergence", f"the processes {stopped} are still suspended")

    async def _check_that_the_hold_lasts(self) -> None:
        list_held_sessions = list(self._checker.list_held_sessions())
        for member in self._random.sample(list_held_sessions, min(len(list_held_sessions), 3)):
            member.receive("A late result.", "shell-result")
        await trio.sleep(5)
        self._checker.check_hold()
        if list_held_sessions:
            released = self._random.choice(list_held_sessions)
            released.say()
            await trio.sleep(30)
            self._checker.require(released.active, "convergence", f"a person could not release {released.id}")


async def _make(move: Move) -> None:
    with suppress(NoCandidateError):
        await move()


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Disable automatic garbage collection.

    Actors are weakly referenced, so its timing decides whether a mission is reloaded.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def capture_logs(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("missiond")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
