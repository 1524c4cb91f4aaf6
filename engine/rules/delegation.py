"""The commands that declare a task and record the steps of its dispatch."""

from missiond_protocol import ids
from missiond_protocol.errors import Conflict, InvalidInput
from missiond_protocol.events import Event, TaskCreated, TaskDispatched, TaskDispatching, TaskHalted
from missiond_protocol.mission import Actor
from missiond_protocol.plan import Contract, Independent, Task, TaskFields
from missiond_protocol.tools import Delegate

from . import contracts
from .fold import make_task
from .lifecycle import can_transition, is_task_open, require_accepts_work, require_journal_capacity
from .state import MissionCommand, MissionState

SESSION_TITLE_LIMIT = 160


def format_session_title(name: str) -> str:
    return f"Mission · {name}"[:SESSION_TITLE_LIMIT]


class DelegateTask(MissionCommand):
    """Declare the task if it is new, and assign its actor if it is independent and ready.

    `target` is the actor to add for the session that `targetSessionID` names.
    """

    call: Delegate
    target: Actor | None

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        contract = contracts.freeze_contract(mission, self.call.task_key, self.call)
        independent = isinstance(contract.execution_mode, Independent)
        if not independent and (self.call.target_session_id or self.call.delivery):
            message = "targetSessionID and delivery are only for independent tasks. Leave them out."
            raise InvalidInput("invalid-contract", message)

        task = mission.tasks.get(contract.key)
        events: list[Event] = []
        if task:
            _check_repeat(mission, task, contract, self.call.target_session_id)
        else:
            events.append(_declare_task(mission, now, contract))
        if independent:
            if mission.is_auto:
                raise contracts.make_auto_mode_error()
            task = task or make_task(mission.id, contract, mission.tasks, now)
            if task.actor_session_id is None:
                mission.playbook.check_dispatch(mission, task, self.call.target_session_id)
            if can_transition(task, "dispatch"):
                events.append(_begin_dispatch(mission, now, task, self.call, self.target))
                require_journal_capacity(mission, len(events) + 1, new_actors=1)
        return events


class AcknowledgeDispatch(MissionCommand):
    """Record that the runtime admitted the assignment, unless the task was reported or withdrawn meanwhile."""

    key: str
    admission_id: str

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        if (
            not mission.exists
            or mission.tasks[self.key].admission_id != self.admission_id
            or mission.damaged
            or not can_transition(mission.tasks[self.key], "acknowledge")
        ):
            return []
        return [
            TaskDispatched(
                id=ids.derive_event_id(mission.id, "task.dispatched", self.admission_id),
                at=now,
                task_key=self.key,
            )
        ]


class EndExecution(MissionCommand):
    """Record that a withdrawn task has stopped running and will not be reported."""

    key: str

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        if not mission.exists or mission.damaged or not mission.tasks[self.key].outstanding_execution:
            return []
        return [
            TaskHalted(id=ids.derive_event_id(mission.id, "task.halted", self.key), at=now, task_key=self.key)
        ]


def _declare_task(mission: MissionState, now: int, contract: Contract) -> TaskCreated:
    require_accepts_work(mission)
    contracts.check_task_limit(mission, 1)
    contracts.check_new_contract(mission, contract, mission.tasks)
    mission.playbook.check_task(mission, contract, mission.tasks)
    require_journal_capacity(mission, 1)
    return TaskCreated(
        id=ids.derive_event_id(mission.id, "task.created", contract.key), at=now, contract=contract
    )


def _check_repeat(mission: MissionState, task: Task, contract: Contract, target_id: str | None) -> None:
    if task.status == "withdrawn":
        raise make_withdrawn_error(task)
    # A replay of the original call still matches after a revision has changed the task's dependencies.
    earlier_dependencies = [
        update.before
        for change in mission.history
        for update in change.dependency_updates
        if update.task_key == task.key
    ]
    differing = [
        wire_name
        for name, wire_name in zip(
            TaskFields.__struct_fields__, TaskFields.__struct_encode_fields__, strict=True
        )
        if getattr(task, name) != getattr(contract, name)
        and not (name == "blocked_by" and contract.blocked_by in earlier_dependencies)
    ]
    if target_id and task.actor_session_id not in (None, target_id):
        differing.append("targetSessionID")
    if differing:
        raise Conflict(
            "task-conflict",
            f"Task {task.key} exists with another {' and '.join(differing)}. Repeat its contract exactly "
            "(mission_inspect with taskKey shows it), use a new key, or replace it with mission_revise.",
        )


def make_withdrawn_error(task: Task) -> Conflict:
    successor = f"Use {task.replaced_by_task_key}" if task.replaced_by_task_key else "Use a new key"
    return Conflict(
        "task-withdrawn", f"Task {task.key} was withdrawn, and a key is never reused. {successor}."
    )


def _begin_dispatch(
    mission: MissionState, now: int, task: Task, call: Delegate, target: Actor | None
) -> TaskDispatching:
    require_accepts_work(mission)
    actor = target or Actor(
        session_id=ids.derive_specialist_id(mission.id, task.id),
        kind="specialist",
        managed=True,
        title=format_session_title(f"{task.role}: {task.title}"),
        roles=[task.role],
        location=mission.directory,
        joined_at=now,
        runtime=contracts.get_runtime_name(mission, task.execution),
    )
    if actor.session_id not in mission.actors and len(mission.actors) >= mission.limits.actors:
        specialists = [session_id for session_id in mission.actors if session_id != mission.coordinator_id]
        raise Conflict(
            "actor-limit",
            f"A mission has at most {mission.limits.actors} actors. Give the task to one of them with "
            f"targetSessionID: {', '.join(specialists) or 'there is no specialist'}.",
        )
    check_root_is_created(mission, actor.session_id)
    return TaskDispatching(
        id=ids.derive_event_id(mission.id, "task.dispatching", task.key),
        at=now,
        task_key=task.key,
        actor=actor,
        admission_id=ids.derive_message_id(mission.id, task.key),
        delivery=call.delivery or "queue",
    )


def check_root_is_created(mission: MissionState, session_id: str) -> None:
    """Reject a managed session that is still being created for another task."""
    for task in mission.list_actor_tasks(session_id):
        if task.status == "dispatching" and session_id == ids.derive_specialist_id(mission.id, task.id):
            message = f"That session is still being made for {task.key}. Delegate {task.key} again first."
            raise Conflict("invalid-dispatch", message)


def check_interruptible(mission: MissionState, key: str) -> None:
    """Require that task `key` is withdrawn, and that no open task uses its sessions."""
    task = mission.get_task(key)
    if task.status != "withdrawn":
        raise Conflict("task-not-retired", f"Task {key} is live. Retire it with mission_revise first.")
    for other in filter(is_task_open, mission.tasks.values()):
        shares_actor = task.actor_session_id and other.actor_session_id == task.actor_session_id
        if shares_actor or key in contracts.find_all_source_keys(other, mission.tasks):
            message = f"The open task {other.key} works in the conversations of {key}. Retire it too, or let it finish."
            raise Conflict("task-reused", message)
