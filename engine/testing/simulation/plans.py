"""One seed of the plan scenario: dispatch, checks, the merge queue and a schedule under faults, on real Git."""

import subprocess
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import trio
import trio.testing

from missiond_protocol import events as ev
from missiond_protocol.api.schedules import Clock, ScheduleAction, ScheduleSpec
from missiond_protocol.dispatch import Plan, PlanTask
from missiond_protocol.errors import MissionError
from missiond_protocol.mission import MissionMap

from ...api.handles import Workspace
from ...api.mission_handle import Mission
from ...journal.store import Commit
from ...rules.prompts import parse_header
from ..clock import VirtualWallClock
from ..simulator.daemon import SimulatedDaemon, open_simulated_daemon
from ..simulator.runtime import SimulatedRuntime
from ..simulator.turn import SimulatedTurn
from .fault_injection import FaultInjector
from .invariants import CrashLog, InvariantChecker
from .ledger import StoredMission
from .run import Outcome, capture_logs
from .task_order import seed_task_order
from .workload import Move, NoCandidateError

_TASK_COUNT = 5
_MAX_PARALLEL = 3
_MOVE_COUNT = 20
_PAUSES_S = (0, 0.001, 0.01, 0.1, 0.3, 1, 1, 3, 15)
_RECOVERY_ROUNDS = 12
_ROUND_DURATION_S = 200
_CHECK = "test $(ls | grep -c owner) -le 1"
"""It passes with one task's `owner` file, and fails with those of two."""


def simulate_plans(seed: int, *, verbose: bool = False) -> Outcome:
    """Run one seed. Ids derive from a temporary directory, so they differ between runs of one seed."""
    with seed_task_order(seed), TemporaryDirectory() as directory:
        clock = trio.testing.MockClock(autojump_threshold=0)
        return trio.run(lambda: _PlanRun(seed, Path(directory).resolve(), verbose).play(), clock=clock)


class _PlanRun:
    def __init__(self, seed: int, directory: Path, verbose: bool) -> None:
        self._random = Random(seed)
        self._directory, self._project = directory, directory / "project"
        self._trace: list[str] = []
        self._runtime = SimulatedRuntime(
            clock=VirtualWallClock(),
            latency_s=self._random.choice([0, 0.004, 0.05]),
            gate=seed % 2 == 0,
            script=self._play_turn,
        )
        self._checker = InvariantChecker(self._runtime, self._log_trace)
        self._is_healed = False
        if verbose:
            self._runtime.listen(lambda event: self._log_trace(f"    {event}"[:200]))

    async def play(self) -> Outcome:
        self._project.mkdir()
        (self._project / "shared").write_text("base\n")
        for command in (
            "init",
            "config user.name a",
            "config user.email a@example.invalid",
            "add .",
            "commit -ma",
        ):
            self._run_git(*command.split())
        trio.lowlevel.add_instrument(self._checker)
        with trio.move_on_after(86_400) as scope, capture_logs(CrashLog(self._checker)):
            try:
                async with open_simulated_daemon(self._directory / "data", self._runtime) as daemon:
                    await self._inject_and_heal(daemon)
            except Exception:
                self._checker.require(False, "crash", traceback.format_exc())
        self._checker.require(not scope.cancel_called, "convergence", "something never ends")
        return Outcome(self._checker.violations, self._trace)

    async def _inject_and_heal(self, daemon: SimulatedDaemon) -> None:
        random, injector = self._random, FaultInjector(self._random, daemon, self._log_trace)

        def on_commit(commits: Sequence[Commit]) -> None:
            self._checker.committed(commits)
            injector.count_down()

        daemon.store.on_commit = on_commit
        workspace = await daemon.open_workspace(self._project)
        mission = await workspace.create_mission(
            "Work.", request_id="plan", plan=self._build_plan(), worktree=True, max_parallel=_MAX_PARALLEL
        )
        plan = Plan(tasks=[PlanTask(key="scheduled", brief="Do it.")])
        spec = ScheduleSpec(instructions="Work.", clock=Clock(cron="* * * * *", zone="UTC"), plan=plan)
        schedule_id = (await workspace.create_schedule(spec, request_id="schedule")).id
        await workspace.control_schedule(schedule_id, "play")
        await mission.play()

        async def control_schedule() -> None:
            actions: list[ScheduleAction] = ["run-now", "pause", "resume", "play"]
            await workspace.control_schedule(schedule_id, random.choice(actions))

        async def control_mission(action: str) -> None:
            await getattr(mission, action)()

        moves: dict[Move, float] = {
            **{move: weight * random.choice([0, 1, 2]) for move, weight in injector.moves.items()},
            injector.crash_soon: 4,
            injector.heal: 6,
            partial(control_mission, "pause"): 2,
            partial(control_mission, "play"): 5,
            partial(self._unblock, mission): 2,
            control_schedule: 2,
        }
        async with trio.open_nursery() as nursery:
            for move in random.choices(list(moves), list(moves.values()), k=_MOVE_COUNT):
                nursery.start_soon(_make_move, move)
                await trio.sleep(random.choice(_PAUSES_S))
            await trio.sleep(0.001)
            await injector.heal()
        self._is_healed = True
        await _make_move(partial(_stop_schedule, workspace, schedule_id))
        for _ in range(_RECOVERY_ROUNDS):
            await trio.sleep(_ROUND_DURATION_S)
            await _make_move(partial(self._unblock, mission))
        self._check_mission(await mission.snapshot())
        [schedule] = await workspace.schedules()
        self._checker.require(not schedule.pending, "convergence", f"a run is open: {schedule.pending}")
        for stored in self._checker.ledger.missions.values():
            self._check_dispatches(stored)

    def _build_plan(self) -> Plan:
        keys = [f"task-{index}" for index in range(_TASK_COUNT)]
        dependencies = [
            [key for key in keys[:index] if self._random.random() < 0.25] for index in range(len(keys))
        ]
        return Plan(
            tasks=[
                PlanTask(key=key, brief="Do it.", blocked_by=blocked_by, checks=[_CHECK])
                for key, blocked_by in zip(keys, dependencies, strict=True)
            ]
        )

    async def _play_turn(self, turn: SimulatedTurn) -> str:
        """A worker edits, and until the faults end it also causes conflicts, fails checks and ignores both."""
        await trio.sleep(self._random.choice(_PAUSES_S))
        header = next(filter(None, (parse_header(item.text) for item in turn.session.received)), None)
        directory = Path(turn.session.directory)
        if header is None or directory == self._project or not directory.exists():
            return "Done."
        key = header[1]
        (directory / key).write_text("work")
        behaviour = (
            "fix" if self._is_healed else self._random.choice(["fix", "conflict", "own", "ignore", "fail"])
        )
        if behaviour == "fix":
            (directory / f"owner-{key}").unlink(missing_ok=True)
        if behaviour == "conflict" or (
            behaviour == "fix" and "=======" in (directory / "shared").read_text()
        ):
            (directory / "shared").write_text(f"{key}\n")
        if behaviour in ("own", "conflict"):
            (directory / f"owner-{key}").touch()
        if behaviour == "fail":
            await turn.call("report", {"outcome": "failed", "summary": f"Gave up in turn {turn.number}."})
        return "Done."

    async def _unblock(self, mission: Mission) -> None:
        """Do what the user is told to: repeat Play, retry a failed task, and nudge a worker whose turn failed."""
        current = await mission.snapshot()
        if current.control and current.control.action == "start" and current.control.pending:
            await mission.play(request_id=current.control.request_id)
        elif current.run_state == "paused":
            await mission.play()
        stalled_ids = {stall.session_id for stall in (await mission.activity()).stalls}
        for task in current.tasks:
            if task.status == "failed":
                await mission.retry_task(task.key)
            elif task.status == "queued" and task.actor_session_id in stalled_ids:
                await mission.recover(task.key)

    def _check_mission(self, mission: MissionMap) -> None:
        require, branch = self._checker.require, mission.branch or ""
        self._checker.check_read_back(mission)
        statuses = {task.key: task.status for task in mission.tasks}
        require(mission.status == "completed", "convergence", f"it is {mission.run_state}, with {statuses}")
        passed_trees = {run.tree for run in mission.check_runs if run.status == "passed"}
        for tree in self._run_git("reflog", "--format=%T", branch).split()[:-1]:
            owners = [
                name for name in self._run_git("ls-tree", "--name-only", tree).split() if "owner" in name
            ]
            has_marker = "=======" in self._run_git("show", f"{tree}:shared")
            is_verified = tree in passed_trees and len(owners) <= 1 and not has_marker
            require(is_verified, "unverified-merge", f"{branch} advanced to the tree {tree}")
        merged = self._run_git("ls-tree", "--name-only", branch).split()
        lost = [key for key, status in statuses.items() if status == "completed" and key not in merged]
        require(not lost, "lost-write", f"{branch} lacks the work of {lost}")
        leftovers = [line for line in self._run_git("branch").splitlines() if "--task" in line]
        require(not leftovers or mission.status != "completed", "convergence", f"{leftovers} are left over")

    def _check_dispatches(self, mission: StoredMission) -> None:
        """Replay the stored events without the engine's rules."""
        require, is_halted = self._checker.require, False
        dependencies: dict[str, list[str]] = {}
        running, completed = set[str](), set[str]()
        for event in mission.events:
            match event:
                case ev.PlanSet():
                    dependencies = {contract.key: contract.blocked_by for contract in event.contracts}
                case ev.ControlRequested():
                    is_halted = event.action != "start"
                case ev.TaskDispatching(task_key=key) if key not in running:
                    running.add(key)
                    may_start = completed.issuperset(dependencies[key]) and len(running) <= _MAX_PARALLEL
                    require(may_start and not is_halted, "early-start", f"{key} started beside {running}")
                case ev.TaskReported(report=report):
                    running.discard(report.task_key)
                    completed.update([report.task_key] if report.outcome == "completed" else [])
        sessions = Counter(
            header
            for session in self._runtime.sessions.values()
            for header in {parse_header(item.text) for item in session.received}
            if header and header[0] == mission.id
        )
        require(max(sessions.values(), default=0) <= 1, "sent-twice", f"a task has two sessions: {sessions}")

    def _run_git(self, *arguments: str) -> str:
        command = ["git", "-C", str(self._project), "-c", "commit.gpgSign=false", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def _log_trace(self, text: str) -> None:
        self._trace.append(f"{trio.current_time():9.3f} {text}")


async def _stop_schedule(workspace: Workspace, schedule_id: str) -> None:
    await workspace.control_schedule(schedule_id, "stop")


async def _make_move(move: Move) -> None:
    with suppress(NoCandidateError, MissionError):
        await move()
