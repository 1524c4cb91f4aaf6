"""Display strings for the tasks that missiond dispatches."""

from missiond_protocol.activity import TaskActivity
from missiond_protocol.checks import CheckRun
from missiond_protocol.mission import MissionMap
from missiond_protocol.plan import Task


def get_task_cost(task: Task, observed: TaskActivity | None) -> float:
    """A released worker is no longer observed, and its cost is stored with its task."""
    return max(observed.usage.cost if observed else 0, task.progress.cost if task.progress else 0)


def describe_attempts(mission: MissionMap, task: Task) -> str:
    """Return a text such as `attempt 2 of 3`, or "" for a task that was never sent back."""
    if not (task.progress and task.progress.rejection_count):
        return ""
    return f"attempt {min(task.progress.rejection_count + 1, mission.max_attempts)} of {mission.max_attempts}"


def list_task_runs(mission: MissionMap, task: Task) -> list[CheckRun]:
    return [run for run in mission.check_runs if run.task_key == task.key]


def has_task_diff(mission: MissionMap, task: Task) -> bool:
    """Return whether the task has, or has merged, a worktree of its own."""
    return bool(task.progress and task.progress.directory not in (None, mission.directory))


def get_task_worktree(mission: MissionMap, task: Task) -> str | None:
    """Return the worktree of a task that has started and is not merged."""
    progress = task.progress
    return progress.directory if progress and not progress.merge and has_task_diff(mission, task) else None


def can_retry(mission: MissionMap, task: Task) -> bool:
    return bool(mission.status == "active" and task.progress and task.status in ("failed", "needs-input"))
