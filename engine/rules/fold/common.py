"""The state changes that several events share."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from missiond_protocol import events as ev
from missiond_protocol import ids
from missiond_protocol.control import Target
from missiond_protocol.mission import Actor
from missiond_protocol.plan import (
    Contract,
    Task,
    TaskProgress,
)

from ..lifecycle import can_transition, get_waiting_status, owes_report
from ..state import MissionState

type Folds = Mapping[type[ev.Event], Callable[[MissionState, Any], None]]


class InvalidEventError(Exception):
    """No command could have produced this event in the current state."""


def make_task(mission_id: str, contract: Contract, plan: Mapping[str, Task], at: int) -> Task:
    return Task(
        id=ids.derive_task_id(mission_id, contract.key),
        key=contract.key,
        title=contract.title,
        brief=contract.brief,
        role=contract.role,
        blocked_by=contract.blocked_by,
        execution=contract.execution,
        execution_mode=contract.execution_mode,
        replaces_task_key=contract.replaces_task_key,
        status=get_waiting_status(contract.blocked_by, plan),
        created_at=at,
        updated_at=at,
    )


def list_targets(mission: MissionState) -> list[Target]:
    return [Target(session_id=actor.session_id, location=actor.location) for actor in mission.actors.values()]


def add_actor(mission: MissionState, actor: Actor) -> None:
    known = mission.actors.get(actor.session_id, actor)
    mission.actors[actor.session_id] = replace(known, roles=list(dict.fromkeys(known.roles + actor.roles)))
    if known.runtime:
        mission.runtime_names[actor.session_id] = known.runtime


def require_state(condition: object) -> None:
    if not condition:
        raise InvalidEventError


def get_task_for_step(mission: MissionState, key: str, step: str) -> Task:
    require_state(key in mission.tasks and can_transition(mission.tasks[key], step))
    return mission.tasks[key]


def store_task(mission: MissionState, task: Task) -> None:
    mission.tasks[task.key] = task
    if task.status == "ready":
        mission.ready[task.key] = (task.created_at, task.key)
    else:
        mission.ready.pop(task.key, None)


def add_task(mission: MissionState, task: Task) -> None:
    store_task(mission, task)
    for key in task.blocked_by:
        mission.dependants.setdefault(key, {})[task.key] = None


def withdraw_task(mission: MissionState, task: Task, at: int, successor: str | None = None) -> None:
    changes = {"outstanding_execution": owes_report(task), "replaced_by_task_key": successor}
    store_task(mission, replace(task, status="withdrawn", updated_at=at, **changes))


def mark_plan_changed(mission: MissionState) -> None:
    if not mission.briefing_age.plan_changed:
        mission.briefing_age = replace(mission.briefing_age, plan_changed=True)


def update_progress(mission: MissionState, key: str, **changes: Any) -> None:
    task = mission.tasks[key]
    mission.tasks[key] = replace(task, progress=replace(task.progress or TaskProgress(), **changes))


def record_plan_revision(mission: MissionState, *, has_new_tasks: bool) -> None:
    mission.plan_revision, mission.final_request = mission.revision + 1, None
    mission.awaits_approval |= has_new_tasks and mission.spec.approve_plan
