"""The command that revises the plan, atomically and as one event."""

from collections.abc import Iterable

from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.errors import InvalidInput
from missiond_protocol.events import Event, MissionRevised
from missiond_protocol.plan import Contract, DependencyUpdate, Task
from missiond_protocol.tools import Revise

from . import contracts
from .fold import make_task
from .lifecycle import (
    can_transition,
    is_replay,
    require_accepts_work,
    require_journal_capacity,
    require_plan_unchanged,
)
from .state import MissionCommand, MissionState


def derive_revision_id(mission: MissionState, call: Revise) -> str:
    return ids.derive_event_id(mission.id, "mission.revised", call.request_id)


def list_added_contracts(mission: MissionState, call: Revise) -> list[Contract]:
    tasks = call.add_tasks
    if mission.is_auto:
        tasks = [replace(task, execution_mode=contracts.DISPATCHED) for task in tasks]
    return [contracts.freeze_contract(mission, task.key, task, task.replaces_task_key) for task in tasks]


class RevisePlan(MissionCommand):
    call: Revise

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        fingerprint = ids.compute_fingerprint(replace(self.call, mission_id=None))
        if is_replay(mission, derive_revision_id(mission, self.call), fingerprint):
            return []
        require_accepts_work(mission)
        if self.call.notes is None and not (
            self.call.objective
            or self.call.retire_tasks
            or self.call.add_tasks
            or self.call.dependency_updates
        ):
            message = "Give at least one of objective, notes, retireTasks, addTasks and dependencyUpdates."
            raise InvalidInput("empty-revision", message)
        require_plan_unchanged(mission, self.call.expected_revision)
        event = MissionRevised(
            id=derive_revision_id(mission, self.call),
            at=now,
            fingerprint=fingerprint,
            actor_session_id=mission.coordinator_id,
            reason=self.call.reason,
            objective=self.call.objective and self.call.objective.strip(),
            notes=self.call.notes,
            retired=self.call.retire_tasks,
            added=list_added_contracts(mission, self.call),
            dependency_updates=[
                DependencyUpdate(task_key=update.task_key, blocked_by=sorted(set(update.blocked_by)))
                for update in self.call.dependency_updates
            ],
        )
        contracts.check_task_limit(mission, len(event.added))
        _check_plan(mission, event, _build_revised_plan(mission, event))
        require_journal_capacity(mission, 1)
        return [event]


def _make_revision_error(message: str) -> InvalidInput:
    return InvalidInput("invalid-revision", message)


def _require_distinct(keys: Iterable[str], field: str) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise _make_revision_error(f"{field} names {key} twice.")
        seen.add(key)


def _build_revised_plan(mission: MissionState, event: MissionRevised) -> dict[str, Task]:
    _require_distinct((retirement.task_key for retirement in event.retired), "retireTasks")
    _require_distinct((contract.key for contract in event.added), "addTasks")
    _require_distinct((update.task_key for update in event.dependency_updates), "dependencyUpdates")
    plan = dict(mission.tasks)
    for retirement in event.retired:
        task = mission.get_task(retirement.task_key)
        if not can_transition(task, "retire"):
            raise _make_revision_error(f"Task {task.key} is already retired.")
        plan[task.key] = replace(task, status="withdrawn")
    for update in event.dependency_updates:
        task = plan[mission.get_task(update.task_key).key]
        if not can_transition(task, "rewire"):
            raise _make_revision_error(
                f"Dependencies can change only on a ready or blocked task that stays, and {task.key} "
                f"would be {task.status}. Retire it and add a replacement."
            )
        plan[task.key] = replace(task, blocked_by=update.blocked_by)
    for contract in event.added:
        if contract.key in plan:
            raise _make_revision_error(
                f"The key {contract.key} has been used, and a key is never reused. Choose a new one."
            )
        plan[contract.key] = make_task(mission.id, contract, plan, event.at)
    return plan


def _check_plan(mission: MissionState, event: MissionRevised, plan: dict[str, Task]) -> None:
    _check_replacements(event)
    rewired = [plan[update.task_key] for update in event.dependency_updates]
    retired = {retirement.task_key for retirement in event.retired}
    handled = retired | {task.key for task in rewired}
    for task in mission.live_tasks():
        if task.key not in handled and (retired_keys := sorted(retired.intersection(task.blocked_by))):
            hint = (
                "Give it a dependencyUpdates entry"
                if can_transition(task, "rewire")
                else "It has begun, so retire it too"
            )
            message = f"Task {task.key} depends on {', '.join(retired_keys)}, which this retires. {hint}."
            raise InvalidInput("dependency-update-required", message)
    for task in rewired:
        contracts.check_dependencies(task, plan)
    for contract in event.added:
        contracts.check_new_contract(mission, contract, plan)
    contracts.check_acyclic(plan)
    for contract in (*event.added, *rewired):
        mission.playbook.check_task(mission, contract, plan)


def _check_replacements(event: MissionRevised) -> None:
    successors = {retirement.task_key: retirement.replacement_task_key for retirement in event.retired}
    predecessors = {contract.key: contract.replaces_task_key for contract in event.added}
    for key, successor in successors.items():
        if successor and not predecessors.get(successor):
            raise _make_revision_error(
                f"{key} names {successor} as its replacement, so addTasks must have {successor} "
                f"with replacesTaskKey {key}."
            )
    for key, predecessor in predecessors.items():
        if predecessor and successors.get(predecessor) != key:
            raise _make_revision_error(
                f"{key} replaces {predecessor}, so retireTasks must have {predecessor} with replacementTaskKey {key}."
            )
