"""Decides whether a `completed` report is accepted, by running the mission's checks."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import trio
from msgspec.structs import replace

from missiond_protocol.checks import Rejection, Result
from missiond_protocol.errors import Conflict, MissionError
from missiond_protocol.plan import Task
from missiond_protocol.tools import FileReport

from ...actors.mission import MissionActor
from ...common.supervision import ChildSpec
from ...display.checks import describe_run
from ...display.display_text import format_count
from ...rules.checks import RejectReport, count_remaining_attempts
from ...rules.commit_messages import format_commit_message
from ...rules.prompts.checks import describe_rejection
from ...vcs.trees import overlay_directory
from ..control.controls import Controls
from ..notifications.notifier import Notifier
from ..observation import Observation
from .runner import CheckRunner
from .sites import Site, Sites
from .verifier import CheckError, Verifier

_VERIFICATION = ChildSpec("verification of a report", restart="temporary")
_IDLE_TIMEOUT_S = 30
_IDLE_POLL_INTERVAL_S = 0.1


@dataclass
class ReportChecker:
    """Each method returns the report to store, which has the outcome `failed` after the last attempt."""

    sites: Sites
    runner: CheckRunner
    verifier: Verifier
    controls: Controls
    notifier: Notifier

    async def check_final_report(
        self, mission: MissionActor, call: FileReport
    ) -> tuple[FileReport, Result | None]:
        state, checks = mission.state, mission.state.spec.checks
        commands = (checks or []) if state.playbook.checks_final_report else []
        is_checked = bool(commands or state.spec.protected_paths)
        if call.outcome != "completed" or not (is_checked or state.origin.branch):
            return call, None
        if commands:
            await _wait_for_workers(mission)

        async def verify() -> Result:
            async with self.runner.open_job(mission, state.directory, "report") as job:
                site = await self.sites.get_site(mission)
                if site.checkout:
                    return await self.verifier.verify_and_commit(
                        job, site, commands, format_commit_message(state.spec, call.summary)
                    )
                return Result(tree=(await self.verifier.verify(job, site, commands)).tree)

        try:
            call, result = await self._attempt(mission, None, call, verify)
        except Conflict as error:
            # Without checks, a worktree that Git cannot read only prevents the commit.
            if is_checked or error.code not in ("git-failed", "worktree-unavailable"):
                raise
            result = Result(tree="", commit_error=error.message)
        if result and mission.state.spec.checks != checks:  # They were edited while they ran.
            return await self.check_final_report(mission, call)
        if result and result.commit_error:
            text = f"could not be committed, and its work stays in the worktree. {result.commit_error}"
            self.notifier.announce(mission, "needs-you", "commit", text)
        return call, result

    async def check_task_report(self, mission: MissionActor, task: Task, call: FileReport) -> FileReport:
        """Run the checks for a task whose role the playbook backs with them."""
        state = mission.state
        commands = state.spec.checks
        if not commands or call.outcome != "completed" or task.role not in state.playbook.checked_roles:
            return call
        if task.status == "withdrawn" or not state.active:
            return call
        state.playbook.check_report(state, task, call)  # An invalid artifact must not cost a run.

        async def verify() -> list[str]:
            async with self.runner.open_job(mission, state.directory, "report", task.key) as job:
                site = await self.sites.get_site(mission)
                if tree := await build_task_tree(mission, site, task):
                    runs = await self.verifier.run_in_clean_copy(job, site, tree, commands)
                    return [describe_run(run).text for run in runs]
                snapshot = await self.verifier.verify(job, site, commands)
                return [f"{format_count(len(commands), 'check')} passed on tree {snapshot.tree[:10]}"]

        call, outcomes = await self._attempt(mission, task.key, call, verify)
        return replace(call, evidence=[*call.evidence, *(f"missiond: {each}" for each in outcomes or ())])

    async def _attempt[T](
        self,
        mission: MissionActor,
        task_key: str | None,
        call: FileReport,
        verify: Callable[[], Awaitable[T]],
    ) -> tuple[FileReport, T | None]:
        """`verify` outlives the tool call, so a caller that timed out and reports again joins it."""
        try:
            return call, await mission.supervisor.start(_VERIFICATION, verify, task_key or "").result()
        except Conflict as error:
            if error.code == "check-cannot-start":
                self.notifier.announce(
                    mission, "needs-you", f"check {mission.state.revision}", f"needs you. {error}"
                )
                self.controls.halt_automatically(mission, "check", error.message)
                message = "A check cannot start, so the mission pauses for the person. Report again once it resumes."
                raise Conflict(error.code, message) from None
            if error.code not in ("check-failed", "worktree-state"):
                raise
            reason, run = (
                (error.reason, error.run) if isinstance(error, CheckError) else (error.message, None)
            )
        remaining_count = count_remaining_attempts(mission.state, task_key) - 1
        if remaining_count <= 0 and run and run.kind == "check":
            reason += await self._describe_baseline(mission, run.command, run.tree)
        await mission.ask(RejectReport(Rejection(task_key=task_key, reason=reason)))
        if remaining_count > 0:
            raise Conflict(
                "check-failed", describe_rejection(reason, run.output if run else "", remaining_count)
            )
        summary = (
            f"missiond rejected this report after {format_count(mission.state.spec.max_attempts, 'attempt')}. {reason} "
            f"The work is kept in {mission.state.directory}.\n\nThe model had claimed: {call.summary}"
        )
        return replace(call, outcome="failed", summary=summary), None

    async def _describe_baseline(self, mission: MissionActor, command: str, tree: str) -> str:
        """Say whether `command` also fails on the tree that the mission started from."""
        with suppress(MissionError):
            async with self.runner.open_job(mission, mission.state.directory, "baseline") as job:
                site = await self.sites.get_site(mission)
                if tree == await site.git.read_text("rev-parse", f"{site.base}^{{tree}}"):
                    return " No file has changed, so it failed before any change."
                run = (await self.verifier.run_in_clean_copy(job, site, site.base, [command]))[-1]
            if run.kind == "check" and run.status == "passed":
                return " It passes on the starting tree."
            if run.kind == "check" and run.status != "cannot-start":
                hint = "" if mission.state.spec.setup else " If it lacks dependencies there, give --setup."
                return f" It failed before any change too, in a clean copy of the starting tree.{hint}"
        return ""


async def build_task_tree(mission: MissionActor, site: Site, task: Task) -> str | None:
    """Return the starting tree with the task's output directory laid over it, or None if it has no such directory."""
    if not (directory := mission.state.playbook.get_output_directory(mission.state, task)):
        return None
    snapshot, source = (
        await site.working_tree.take_snapshot(),
        str(PurePosixPath(site.subdirectory, directory)),
    )
    return await overlay_directory(site.git, site.base, snapshot.tree, source, site.subdirectory)


async def _wait_for_workers(mission: MissionActor) -> None:
    """Files that an agent writes while a check runs could not be told from the check's own output."""
    list_workers = partial(_list_active_workers, mission)
    with trio.move_on_after(_IDLE_TIMEOUT_S):
        while list_workers():  # noqa: ASYNC110 - they belong to several families, which share no signal
            await trio.sleep(_IDLE_POLL_INTERVAL_S)
    if session_ids := list_workers():
        message = f"The checks cannot run while these sessions work: {', '.join(session_ids)}. Wait for them."
        raise Conflict("workers-active", message)


def _list_active_workers(mission: MissionActor) -> list[str]:
    observation = Observation(mission)
    member_ids = {member.id for member in observation.iter_members()} - {mission.state.coordinator_id}
    return sorted(member_ids & observation.active_ids)
