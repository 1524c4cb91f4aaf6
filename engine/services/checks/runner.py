"""Runs commands for a mission, records each run, and ends them when the mission is halted."""

import codecs
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4
from weakref import WeakValueDictionary

import trio
from msgspec.structs import asdict, replace

from missiond_protocol.api.review import LOG_PAGE_BYTES, CheckLog
from missiond_protocol.checks import CheckKind, CheckRun, CheckStage, CheckStatus, RunningCheck
from missiond_protocol.errors import Conflict, NotFound

from ...actors.mission import MissionActor
from ...common.concurrency import Signal
from ...common.errors import EXPECTED_ERRORS
from ...common.feed import Feed
from ...common.settings import Settings
from ...rules.checks import RecordCheckRun, classify_exit_status
from ...vcs.errors import translate_os_errors
from ...vcs.logged_command import OUTPUT_TAIL_BYTES, LoggedCommand
from ...vcs.process import kill_processes
from ...vcs.trees import Snapshot
from ..base import Service
from ..missions import publish_activity
from .sites import Site, Sites

_RECORD_TIMEOUT_S = 2


@dataclass(eq=False)
class Job:
    """A sequence of commands that a Pause or Stop cancels as a whole."""

    mission: MissionActor
    stage: CheckStage
    task_key: str | None
    cancel_scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    running: RunningCheck | None = None


@dataclass
class CheckRunner(Service):
    sites: Sites
    feed: Feed
    clock: Callable[[], int]
    get_settings: Callable[[], Settings]

    def __post_init__(self) -> None:
        self.listeners: list[Callable[[MissionActor], None]] = []
        """Called when a job starts or ends."""
        self._jobs: dict[str, list[Job]] = {}
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._surviving_tags: dict[str, list[str]] = {}
        self._changed = Signal()
        self._tags_directory = self.sites.directory / "running"

    async def load(self) -> None:
        """Kill the processes that left the process group of a check which a crash cut short."""
        for file in list(self._tags_directory.glob("*")):
            await self.sites.worktrees.get_git().run_blocking(kill_processes, file.name)
            file.unlink()

    def is_busy(self) -> bool:
        return bool(self._jobs)

    def has_job(self, mission: MissionActor) -> bool:
        return mission.id in self._jobs

    def list_mission_ids(self) -> list[str]:
        return list(self._jobs)

    def list_running(self, mission: MissionActor) -> list[RunningCheck]:
        return [job.running for job in self._jobs.get(mission.id, ()) if job.running]

    @asynccontextmanager
    async def open_job(
        self, mission: MissionActor, directory: str, stage: CheckStage, task_key: str | None = None
    ) -> AsyncIterator[Job]:
        """Take exclusive use of `directory`. Raise `check-interrupted` if the mission is halted meanwhile."""
        job = Job(mission, stage, task_key)
        self._jobs.setdefault(mission.id, []).append(job)
        self._notify(mission)
        try:
            with job.cancel_scope:
                if mission.state.active and not mission.may_work:
                    job.cancel_scope.cancel()
                async with self._locks.setdefault(directory, trio.Lock()):
                    yield job
        finally:
            self._jobs[mission.id].remove(job)
            if not self._jobs[mission.id]:
                del self._jobs[mission.id]
            self._notify(mission)
        if job.cancel_scope.cancelled_caught:
            message = "A Pause or Stop interrupted the checks. They run again at the next report or landing."
            raise Conflict("check-interrupted", message)

    def cancel_jobs(self, mission: MissionActor) -> None:
        for job in self._jobs.get(mission.id, ()):
            job.cancel_scope.cancel()

    async def wait_for_cancelled_jobs(self, mission: MissionActor) -> list[int]:
        """Wait until they have ended, with any Git step that cannot be cancelled. Return the unkillable pids."""
        await self._changed.wait_until(
            lambda: not any(job.cancel_scope.cancel_called for job in self._jobs.get(mission.id, ()))
        )
        tags = self._surviving_tags.get(mission.id, ())
        return [pid for tag in tags for pid in await trio.to_thread.run_sync(kill_processes, tag)]

    async def run(
        self,
        job: Job,
        site: Site,
        snapshot: Snapshot,
        command: str,
        kind: CheckKind = "check",
        label: str = "",
    ) -> CheckRun:
        """Run `command` at `site`, whose files are `snapshot`. `label` replaces the command in the record."""
        mission, started_at = job.mission, trio.current_time()
        running = self._describe(job, label or command, kind, snapshot.tree)
        directory = site.git.directory if kind == "hook" else site.location
        process = self.create_command(mission.id, running.id, command, directory, site)

        def publish_output() -> None:
            output, log_bytes = process.read_tail()
            if job.running and log_bytes != job.running.log_bytes:
                job.running = replace(running, output=output, log_bytes=log_bytes)
                publish_activity(self.feed, mission)

        def make_run(status: CheckStatus, exit_status: int | None) -> CheckRun:
            output, log_bytes = process.read_tail()
            fields = asdict(replace(running, output=output, log_bytes=log_bytes))
            duration_ms = round((trio.current_time() - started_at) * 1_000)
            return CheckRun(**fields, status=status, exit_status=exit_status, duration_ms=duration_ms)

        await site.working_tree.begin_command(snapshot, process.log_file)
        tag_file = self._tags_directory / process.tag
        job.running = running
        publish_activity(self.feed, mission)
        try:
            with translate_os_errors():
                tag_file.parent.mkdir(parents=True, exist_ok=True)
                tag_file.touch()
                exit_status = await process.run(publish_output, inline=site.git.inline)
        except trio.Cancelled:
            if job.cancel_scope.cancel_called:
                with trio.move_on_after(_RECORD_TIMEOUT_S, shield=True), suppress(*EXPECTED_ERRORS):
                    await mission.ask(RecordCheckRun(make_run("interrupted", None)))
            raise
        finally:
            if process.surviving_pids:
                self._surviving_tags.setdefault(mission.id, []).append(process.tag)
            else:
                tag_file.unlink(missing_ok=True)
            job.running = None
        run = make_run(classify_exit_status(exit_status), exit_status)
        await mission.ask(RecordCheckRun(run))
        return run

    async def record_violation(self, job: Job, label: str, tree: str, output: str) -> CheckRun:
        """Record a change to protected files as a failed run."""
        running = self._describe(job, label, "protect", tree)
        log_file, content = self._get_log_file(job.mission.id, running.id), output.encode()
        with translate_os_errors():
            log_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            log_file.write_bytes(content)
        fields = asdict(replace(running, output=output[-OUTPUT_TAIL_BYTES:], log_bytes=len(content)))
        run = CheckRun(**fields, status="failed", exit_status=1, duration_ms=0)
        await job.mission.ask(RecordCheckRun(run))
        return run

    def create_command(
        self, mission_id: str, run_id: str, command: str, directory: str, site: Site
    ) -> LoggedCommand:
        limits, log_file = self.get_settings().checks, self._get_log_file(mission_id, run_id)
        return LoggedCommand(
            command, directory, site.environment, log_file, run_id, limits.timeout_s, limits.max_log_bytes
        )

    def read_log(self, mission: MissionActor, run_id: str, offset: int) -> CheckLog:
        file = self._get_log_file(mission.id, run_id)
        if not file.exists():
            raise NotFound(
                "check-not-found", f"The mission has no log of a check run {run_id} on this machine."
            )
        with file.open("rb") as log:
            log.seek(offset)
            page, size = log.read(LOG_PAGE_BYTES), file.stat().st_size
        # A character that the page boundary splits is left for the next page.
        text, length = codecs.utf_8_decode(page, "replace", len(page) < LOG_PAGE_BYTES)
        return CheckLog(text=text, next_offset=offset + length, size=size)

    def _describe(self, job: Job, command: str, kind: CheckKind, tree: str) -> RunningCheck:
        return RunningCheck(
            id=create_run_id(),
            command=command,
            kind=kind,
            stage=job.stage,
            task_key=job.task_key,
            tree=tree,
            started_at=self.clock(),
        )

    def _get_log_file(self, mission_id: str, run_id: str) -> Path:
        return self.sites.get_mission_directory(mission_id) / f"{run_id}.log"

    def _notify(self, mission: MissionActor) -> None:
        self._changed.notify()
        publish_activity(self.feed, mission)
        for listener in self.listeners:
            listener(mission)


def create_run_id() -> str:
    """Unlike other ids it is random: a run that a crash cut short must not be mistaken for its repetition."""
    return f"chk_{uuid4().hex[:24]}"
