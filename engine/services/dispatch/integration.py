"""What the merge queue does with one task: rebase its work on the branch, run its checks, commit, and advance."""

from dataclasses import dataclass

from missiond_protocol.api.review import Diff
from missiond_protocol.dispatch import TaskMerge
from missiond_protocol.errors import Conflict
from missiond_protocol.plan import Task

from ...actors.merge_queue import WorkRejectedError
from ...actors.mission import MissionActor
from ...rules.commit_messages import format_task_commit_message
from ...rules.lifecycle import can_transition
from ...rules.readiness import uses_task_worktrees
from ...rules.workers import get_progress
from ...vcs import commits, merges, rebasing
from ...vcs.diff import read_diff
from ...vcs.errors import format_paths
from ..checks.runner import CheckRunner, Job
from ..checks.sites import Site
from ..checks.verifier import CheckError, Verifier
from .task_worktrees import TaskWorktrees

_MERGE_FILE = "missiond-merge"
"""In a task's Git directory: the branch's tip before and after the advance that was last attempted."""
_COPY_HINT = (
    "A file named PATH~COMMIT is one side of a conflict in PATH that cannot have markers, such as your version "
    "of a binary file. Rename or delete it."
)
_MAX_REBASES = 5
"""How often a task is verified again because something else moved the branch during its checks."""


@dataclass
class Integrator:
    worktrees: TaskWorktrees
    runner: CheckRunner
    verifier: Verifier

    async def integrate(self, mission: MissionActor, task: Task) -> TaskMerge | None:
        location = mission.state.actors[task.actor_session_id or ""].location
        try:
            async with self.runner.open_job(mission, location, "report", task.key) as job:
                if uses_task_worktrees(mission.state):
                    return await self._merge(job, task)
                site = await self.worktrees.sites.get_site(mission)
                await self.verifier.verify(job, site, get_progress(task).checks)
                return None
        except Conflict as error:
            if error.code not in ("check-failed", "worktree-state"):
                raise
            details = (error.reason, error.run.output) if isinstance(error, CheckError) else (error.message,)
            raise WorkRejectedError(*details) from None

    async def read_diff(self, mission: MissionActor, task: Task, *, with_patches: bool) -> Diff:
        """Return what the task merged, or else what its worktree has."""
        if merge := get_progress(task).merge:
            git = self.worktrees.sites.worktrees.get_git()
            return await read_diff(git, merge.base, merge.commit, with_patches=with_patches)
        if not task.actor_session_id:
            raise Conflict("diff-unavailable", f"Task {task.key} has not started.")
        tip = await self.worktrees.read_tip(mission)
        site = await self.worktrees.get_site(mission, task, tip)
        base = await site.git.read_text("merge-base", "HEAD", tip)
        tree = (await site.working_tree.take_snapshot()).tree
        return await read_diff(site.git, base, tree, with_patches=with_patches)

    async def _merge(self, job: Job, task: Task) -> TaskMerge:
        mission, progress, project = job.mission, get_progress(task), self.worktrees.sites.worktrees.get_git()
        assert progress.submission
        branch = (await self.worktrees.get_mission_checkout(mission)).branch
        for _ in range(_MAX_REBASES):
            tip = await self.worktrees.read_tip(mission)
            site = await self.worktrees.get_site(mission, task, tip)
            merge_file = site.working_tree.state_directory / _MERGE_FILE
            match merge_file.read_text().split() if merge_file.exists() else []:
                case [base, commit] if await commits.is_ancestor(project, commit, tip):
                    return TaskMerge(base=base, commit=commit)  # A crash came before the report was stored.
            await self._rebase(site, tip)
            message = format_task_commit_message(task, progress.submission.summary)
            result = await self.verifier.verify_and_commit(job, site, progress.checks, message)
            if not result.commit:
                raise Conflict("commit-failed", result.commit_error or "")
            if not (mission.may_work and can_transition(mission.state.tasks[task.key], "report")):
                raise Conflict("check-interrupted", f"Task {task.key} was halted before its merge.")
            merge_file.write_text(f"{tip} {result.commit}")
            if result.commit == tip or await merges.advance_branch(project, branch, tip, result.commit):
                return TaskMerge(base=tip, commit=result.commit)
        raise Conflict("target-busy", f"{branch} moved each time that the checks of {task.key} ran.")

    async def _rebase(self, site: Site, tip: str) -> None:
        """Make the worktree's files the merged tree, so that its worker can reproduce a failure."""
        assert site.checkout
        base = await site.git.read_text("merge-base", "HEAD", tip)
        if paths := await rebasing.list_unresolved_paths(site.working_tree, base):
            raise WorkRejectedError(
                f"These files still have conflict markers: {format_paths(paths)}. {_COPY_HINT}"
            )
        if base == tip:
            return
        await commits.attach_head(site.git, site.checkout)
        project = self.worktrees.sites.worktrees.get_git()
        if paths := await rebasing.rebase_working_tree(project, site.working_tree, site.checkout.ref, tip):
            raise WorkRejectedError(
                f"The work conflicts with a task that was merged first, in {format_paths(paths)}. Text files "
                "now have conflict markers, with the merged side first. Edit them to keep the intent of both. "
                f"{_COPY_HINT}"
            )
