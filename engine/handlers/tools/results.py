"""The results that tools return."""

from collections.abc import Iterable
from typing import Any

from missiond_protocol.plan import Native, Task

from ...rules import prompts
from ...rules.state import MissionState

Result = dict[str, Any]


def describe_change(mission: MissionState, disposition: str, task_keys: Iterable[str] = ()) -> Result:
    """Summarize a change. Long texts are omitted, because the model has just written them."""
    return {
        "disposition": disposition,
        "missionID": mission.id,
        "revision": mission.revision,
        "status": mission.status,
        "runState": mission.run_state,
        "frontier": mission.frontier,
        "tasks": [_summarize_task(mission.tasks[key]) for key in task_keys],
    }


def get_launch_details(mission: MissionState, task: Task) -> Result:
    """Return what the coordinator needs to launch a native task."""
    mode = task.execution_mode
    source = mode.reuse_from_task_key if isinstance(mode, Native) else None
    return {
        "contract": {"missionID": mission.id, "taskKey": task.key, "generation": task.contract_generation},
        "assignmentPrompt": prompts.format_assignment(mission, task),
        "launch": prompts.build_launch_arguments(task),
        **({"reuse": prompts.format_reuse_note(source)} if source else {}),
        **mission.playbook.launch_notes(mission, task),
    }


def _summarize_task(task: Task) -> Result:
    outline: Result = {
        "key": task.key,
        "title": task.title,
        "role": task.role,
        "status": task.status,
        "contractGeneration": task.contract_generation,
        "blockedBy": list(task.blocked_by),
        "outstandingExecution": task.outstanding_execution,
    }
    mode = task.execution_mode
    for name, value in (
        ("parentTaskKey", isinstance(mode, Native) and mode.parent_task_key),
        ("reuseFromTaskKey", isinstance(mode, Native) and mode.reuse_from_task_key),
        ("replacesTaskKey", task.replaces_task_key),
        ("replacedByTaskKey", task.replaced_by_task_key),
        ("actorSessionId", task.actor_session_id),
        ("outcome", task.report and task.report.outcome),
    ):
        if value:
            outline[name] = value
    return outline
