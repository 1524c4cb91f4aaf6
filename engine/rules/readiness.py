"""Which tasks missiond starts in `auto` mode, and what such a mission waits for."""

from itertools import islice

from missiond_protocol.dispatch import DEFAULT_MAX_PARALLEL
from missiond_protocol.plan import Task

from .lifecycle import owes_report
from .state import MissionState


def uses_task_worktrees(mission: MissionState) -> bool:
    playbook = mission.playbooks.get(mission.spec.template)
    return bool(mission.is_auto and mission.origin.branch and playbook and playbook.isolates_tasks)


def get_max_parallel(mission: MissionState) -> int:
    """Tasks that share a checkout run one at a time, unless the user chose otherwise."""
    return mission.spec.max_parallel or (DEFAULT_MAX_PARALLEL if uses_task_worktrees(mission) else 1)


def list_running_tasks(mission: MissionState) -> list[Task]:
    """List the tasks that count against the limit, from their dispatch until they have a report."""
    return [task for key in mission.worker_task_keys.values() if owes_report(task := mission.tasks[key])]


def count_free_slots(mission: MissionState) -> int:
    if not (mission.is_auto and mission.accepts_work) or mission.awaits_approval:
        return 0
    return max(0, get_max_parallel(mission) - len(list_running_tasks(mission)))


def select_tasks_to_start(mission: MissionState) -> list[str]:
    """Return the keys of the ready tasks that fit under the limit, in the order in which they became ready."""
    return list(islice(mission.ready, count_free_slots(mission)))


def is_starting(mission: MissionState) -> bool:
    """Return whether a task is on its way to a worker. Work that can wait should not compete with that."""
    return bool(select_tasks_to_start(mission)) or any(
        task.status == "dispatching" for task in list_running_tasks(mission)
    )


def select_upcoming_tasks(mission: MissionState) -> list[str]:
    """Return the keys of the tasks that are likely to start next, whose worktrees can be created early."""
    running_keys = [task.key for task in list_running_tasks(mission)]
    dependant_keys = sorted({key for each in running_keys for key in mission.dependants.get(each, ())})
    limit = get_max_parallel(mission)
    upcoming = list(islice(mission.ready, count_free_slots(mission), count_free_slots(mission) + limit))
    for key in dependant_keys:
        task = mission.tasks[key]
        if task.status == "blocked" and all(
            each in running_keys or mission.tasks[each].status == "completed" for each in task.blocked_by
        ):
            upcoming.append(key)
    return upcoming[:limit]


def is_plan_complete(mission: MissionState) -> bool:
    if mission.ready or mission.awaits_approval or list_running_tasks(mission):
        return False
    return {task.status for task in mission.live_tasks()} == {"completed"}


def needs_final_report(mission: MissionState) -> bool:
    """Return whether a model writes the final report, because it made or revised the plan."""
    return mission.spec.plan is None or any(change.source == "coordinator" for change in mission.history)


def has_pending_dispatch(mission: MissionState) -> bool:
    """Return whether the next step is missiond's or an approval, so that an idle coordinator is no stall."""
    if not mission.is_auto:
        return False
    if mission.ready or mission.awaits_approval or list_running_tasks(mission):
        return True
    return mission.final_request is None and is_plan_complete(mission)
