"""Plans that a user supplies or edits, and their approval."""

from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.dispatch import DEFAULT_ROLE, Plan, PlanTask, sort_into_waves
from missiond_protocol.errors import Conflict, InvalidInput
from missiond_protocol.events import Event, MissionCreated, PlanApproved, PlanSet
from missiond_protocol.plan import Contract, Task
from missiond_protocol.plan_file import export_task
from missiond_protocol.spec import MissionSpec

from . import contracts
from .fold import fold_event, make_task
from .lifecycle import is_replay, require_active, require_journal_capacity, require_plan_unchanged
from .readiness import get_max_parallel, uses_task_worktrees
from .state import MissionCommand, MissionState


def resolve_task_mode(spec: MissionSpec) -> MissionSpec:
    """Select `auto` for a spec with a plan, a parallelism or an approval, which only that mode has."""
    if not (spec.plan or spec.max_parallel or spec.approve_plan):
        return spec
    if spec.task_mode not in (None, "auto"):
        message = f"plan, maxParallel and approvePlan need the task mode auto, not {spec.task_mode}."
        raise InvalidInput("invalid-input", message)
    if spec.plan:
        sort_into_waves(spec.plan.tasks)
    return replace(spec, task_mode="auto")


def freeze_task(mission: MissionState, task: PlanTask) -> Contract:
    fields = Contract(
        key=task.key,
        title=task.title or task.key,
        brief=task.brief,
        role=task.role,
        blocked_by=task.blocked_by,
        execution=task.execution,
        execution_mode=contracts.DISPATCHED,
    )
    return contracts.freeze_contract(mission, task.key, fields)


def build_initial_plan(mission: MissionState, created: MissionCreated) -> list[PlanSet]:
    """Return the event that stores the plan of the mission that `created` is about to create, if it has one."""
    if created.spec.plan is None:
        return []
    preview = MissionState(mission.id, mission.limits, mission.playbooks)
    fold_event(preview, created)
    event_id = ids.derive_event_id(mission.id, "plan.set")
    return [_build_plan_event(preview, created.spec.plan, event_id, created.at)]


class ApprovePlanCommand(MissionCommand):
    request_id: str
    expected_revision: int | None
    plan: Plan | None

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        event_id = ids.derive_event_id(mission.id, "plan.approved", self.request_id)
        fingerprint = ids.compute_fingerprint(self.plan)
        if is_replay(mission, event_id, fingerprint):
            return []
        require_active(mission)
        if not mission.awaits_approval:
            raise Conflict("no-plan-held", "This mission has no plan that waits for approval.")
        require_plan_unchanged(mission, self.expected_revision)
        require_journal_capacity(mission, 2)
        approval = PlanApproved(id=event_id, at=now, fingerprint=fingerprint)
        if self.plan is None:
            return [approval]
        edit_id = ids.derive_event_id(mission.id, "plan.set", self.request_id)
        return [_build_plan_event(mission, self.plan, edit_id, now), approval]


def _build_plan_event(mission: MissionState, plan: Plan, event_id: str, now: int) -> PlanSet:
    """`plan` replaces the tasks that have not started. It must repeat the other live ones unchanged."""
    sort_into_waves(plan.tasks)
    tasks = {key: task for key, task in mission.tasks.items() if not contracts.is_unstarted(task)}
    by_key = {task.key: task for task in plan.tasks}
    for task in tasks.values():
        _require_unedited(task, by_key.get(task.key))
    new_tasks = [task for task in plan.tasks if task.key not in tasks]
    added = [freeze_task(mission, task) for task in new_tasks]
    tasks |= {contract.key: make_task(mission.id, contract, tasks, now) for contract in added}
    contracts.check_task_limit(mission, len(tasks) - len(mission.tasks))
    for contract in added:
        try:
            mission.playbook.check_task(mission, contract, tasks)
        except InvalidInput as error:
            hint = " Set its role." if contract.role == DEFAULT_ROLE else ""
            raise InvalidInput(error.code, f"Task {contract.key}: {error}{hint}") from None
    checks = {task.key: task.checks for task in new_tasks if task.checks}
    if checks and get_max_parallel(mission) > 1 and not uses_task_worktrees(mission):
        raise InvalidInput(
            "invalid-plan",
            f"Task {next(iter(checks))} has checks, which cannot verify a checkout that other tasks edit at the "
            "same time. Give each task a worktree with --worktree, or leave out --parallel.",
        )
    return PlanSet(id=event_id, at=now, contracts=added, checks=checks)


def _require_unedited(task: Task, edited: PlanTask | None) -> None:
    if task.status == "withdrawn":
        if edited:
            raise InvalidInput("invalid-plan", f"Task {task.key} was retired, and a key is never reused.")
    elif edited != export_task(task):
        raise InvalidInput(
            "invalid-plan", f"Task {task.key} has started, so the plan must keep it unchanged."
        )
