"""Validation of task contracts, whether they are declared or added by a revision."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from missiond_protocol.errors import Conflict, InvalidInput
from missiond_protocol.plan import Contract, Independent, Native, Task, TaskFields
from missiond_protocol.selection import Execution

from .state import MissionState

type Plan = Mapping[str, Task]

DISPATCHED = Independent(reason="playbook", explanation="missiond dispatches it.")
"""The execution mode of every task in `auto` mode."""


def is_unstarted(task: Task) -> bool:
    return task.status in ("blocked", "ready") and task.actor_session_id is None


def make_auto_mode_error() -> InvalidInput:
    return InvalidInput(
        "invalid-contract",
        "missiond starts the tasks of this mission. Add them with mission_revise, as addTasks.",
    )


def get_runtime_name(mission: MissionState, execution: Execution | None) -> str | None:
    """Return the runtime of a task with `execution`. None is the project's."""
    return (execution and execution.runtime) or mission.runtime_names.get(mission.coordinator_id)


def freeze_contract(
    mission: MissionState, key: str, fields: TaskFields, replaces: str | None = None
) -> Contract:
    """Build the contract to store, with sorted dependencies and the role's profile resolved."""
    execution, profiles = fields.execution, mission.spec.profiles
    if execution is None and profiles:
        execution = profiles.roles.get(mission.playbook.get_profile_slot(fields.role))
    mode = fields.execution_mode
    if isinstance(mode, Native) and get_runtime_name(mission, execution) != get_runtime_name(mission, None):
        mode = Independent(reason="playbook", explanation="It runs on another runtime than the coordinator.")
    return Contract(
        key=key,
        title=fields.title,
        brief=fields.brief,
        role=fields.role,
        blocked_by=sorted(set(fields.blocked_by)),
        execution=execution,
        execution_mode=mode,
        replaces_task_key=replaces,
    )


def list_source_keys(contract: Contract) -> list[str]:
    """List the keys of the tasks whose sessions `contract` is launched from or continues."""
    mode = contract.execution_mode
    links = (mode.parent_task_key, mode.reuse_from_task_key) if isinstance(mode, Native) else ()
    return [key for key in links if key]


def find_all_source_keys(contract: Contract, plan: Plan) -> set[str]:
    found: set[str] = set()
    unvisited = list_source_keys(contract)
    while unvisited:
        if (key := unvisited.pop()) not in found:
            found.add(key)
            unvisited += list_source_keys(plan[key])
    return found


def check_task_limit(mission: MissionState, added_count: int) -> None:
    if len(mission.tasks) + added_count > mission.limits.tasks:
        raise Conflict(
            "task-limit",
            f"A mission holds {mission.limits.tasks} tasks, retired ones included, and this one has "
            f"{len(mission.tasks)}. Do what is left within those tasks, or finish and say what remains.",
        )


def check_new_contract(mission: MissionState, contract: Contract, plan: Plan) -> None:
    mode = contract.execution_mode
    check_dependencies(contract, plan)
    if isinstance(mode, Native):
        if mission.spec.task_mode != "native" and mission.spec.task_mode:
            if mission.is_auto:
                raise make_auto_mode_error()
            raise InvalidInput(
                "invalid-contract",
                "This mission takes only independent tasks. Set executionMode to "
                '{"kind": "independent", "reason": "playbook", "explanation": "…"}.',
            )
        if mode.parent_task_key:
            _require_live(contract, mode.parent_task_key, plan, "invalid-parent", "parentTaskKey")
        if mode.reuse_from_task_key:
            _check_reuse(contract, mode.reuse_from_task_key, mode.parent_task_key, plan)


def check_dependencies(contract: Contract, plan: Plan) -> None:
    for key in contract.blocked_by:
        _require_live(contract, key, plan, "invalid-blocker", "blockedBy")


def check_acyclic(plan: Plan) -> None:
    """Reject a dependency cycle. Only a revision can create one, since a new task has no dependants."""
    links = {
        key: task.blocked_by + list_source_keys(task)
        for key, task in plan.items()
        if task.status != "withdrawn"
    }
    try:
        TopologicalSorter(links).prepare()
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        message = f"These tasks would wait for one another: {cycle}. Remove one of the links."
        raise InvalidInput("dependency-cycle", message) from None


def _require_live(contract: Contract, key: str, plan: Plan, code: str, field: str) -> None:
    if key == contract.key or key not in plan or plan[key].status == "withdrawn":
        live = [other for other, task in plan.items() if task.status != "withdrawn" and other != contract.key]
        raise InvalidInput(
            code,
            f"{field} of {contract.key} names {key}, which is not another live task. "
            f"Declare that task first, or choose from: {', '.join(live) or 'none yet'}.",
        )


def _check_reuse(contract: Contract, source_key: str, parent_key: str | None, plan: Plan) -> None:
    mode = plan[source_key].execution_mode if source_key in plan and source_key != contract.key else None
    if not isinstance(mode, Native) or mode.parent_task_key != parent_key:
        raise InvalidInput(
            "invalid-reuse",
            f"reuseFromTaskKey of {contract.key} must name another native task with the same parentTaskKey, "
            f"and {source_key} is not one.",
        )
    _require_live(contract, source_key, plan, "invalid-role-policy", "reuseFromTaskKey")
