"""The commands of `auto` mode: start a task, accept or return its report, retry it, and release its worker.

ready ──start──▶ dispatching ──▶ queued ──submit──▶ (merge queue) ──accept──▶ completed
  ▲                   ▲                                  │
  │                   └──────────────return──────────────┤ after the last attempt
  └────────retry──────── failed or needs-input ◀─────────┘
"""

from msgspec.structs import replace

from missiond_protocol import events as ev
from missiond_protocol import ids
from missiond_protocol.dispatch import TaskMerge
from missiond_protocol.errors import Conflict
from missiond_protocol.mission import Actor
from missiond_protocol.plan import Report, Task, TaskProgress
from missiond_protocol.tools import FileReport

from .contracts import get_runtime_name
from .delegation import format_session_title
from .lifecycle import can_transition, is_replay, require_active, require_journal_capacity, require_undamaged
from .prompts import workers as prompts
from .readiness import count_free_slots, is_plan_complete, uses_task_worktrees
from .reporting import build_report, derive_specialist_report_id
from .state import MissionCommand, MissionState


def get_progress(task: Task) -> TaskProgress:
    assert task.progress
    return task.progress


def needs_verification(mission: MissionState, task: Task) -> bool:
    return uses_task_worktrees(mission) or bool(get_progress(task).checks)


class StartTask(MissionCommand):
    """Dispatch a ready task, unless the mission has halted or reached its limit in the meantime."""

    key: str
    location: str

    def decide(self, mission: MissionState, now: int) -> list[ev.Event]:
        if self.key not in mission.ready or not count_free_slots(mission):
            return []
        task = mission.tasks[self.key]
        continued_id = task.actor_session_id or mission.playbook.get_continued_session(mission, task)
        if continued_id in mission.worker_task_keys and can_transition(
            mission.tasks[mission.worker_task_keys[continued_id]], "report"
        ):
            return []  # That session is busy with another task.
        mission.playbook.check_dispatch(mission, task, mission.playbook.get_continued_session(mission, task))
        require_journal_capacity(mission, 2, new_actors=1)
        actor = Actor(
            session_id=continued_id or ids.derive_specialist_id(mission.id, task.id),
            kind="specialist",
            managed=True,
            title=format_session_title(f"{task.role}: {task.title}"),
            roles=[task.role],
            location=self.location,
            joined_at=now,
            runtime=get_runtime_name(mission, task.execution),
        )
        return [_build_dispatch(mission, task, actor, now)]


class _TaskCommand(MissionCommand):
    """A step of one dispatch. It does nothing once the task has a report, is retired, or was sent again."""

    key: str
    admission_id: str | None

    def decide(self, mission: MissionState, now: int) -> list[ev.Event]:
        require_undamaged(mission)
        task = mission.tasks[self.key]
        if not can_transition(task, "report") or task.admission_id != self.admission_id:
            return []
        require_journal_capacity(mission, 2)
        return self.decide_for_task(mission, task, now)

    def decide_for_task(self, mission: MissionState, task: Task, now: int) -> list[ev.Event]:
        raise NotImplementedError


class SubmitReport(_TaskCommand):
    """Store a `completed` claim. `is_idle` says that the worker's family has stopped working."""

    call: FileReport
    is_idle: bool

    def decide_for_task(self, mission: MissionState, task: Task, now: int) -> list[ev.Event]:
        if get_progress(task).submission:
            return []
        report = _build_worker_report(mission, task, self.call, now)
        if report.outcome != "completed" or (self.is_idle and not needs_verification(mission, task)):
            return [_build_reported(mission, report, now)]
        event_id = ids.derive_event_id(mission.id, "task.submitted", report.id)
        return [ev.TaskSubmitted(id=event_id, at=now, report=report)]


class AcceptSubmission(_TaskCommand):
    merge: TaskMerge | None

    def decide_for_task(self, mission: MissionState, task: Task, now: int) -> list[ev.Event]:
        report = get_progress(task).submission
        return [replace(_build_reported(mission, report, now), merge=self.merge)] if report else []


class ReturnTask(_TaskCommand):
    """Send `reason` to the worker's conversation. After its last attempt, fail the task instead."""

    reason: str
    output: str = ""

    def decide_for_task(self, mission: MissionState, task: Task, now: int) -> list[ev.Event]:
        progress = get_progress(task)
        remaining_count = mission.spec.max_attempts - progress.rejection_count - 1
        event = ev.TaskReturned(
            id=ids.derive_event_id(mission.id, "task.returned", task.key, str(progress.dispatch_count)),
            at=now,
            task_key=task.key,
            reason=self.reason,
            output=self.output,
        )
        if remaining_count > 0:
            actor = mission.actors[task.actor_session_id or ""]
            return [event, _build_dispatch(mission, task, actor, now)]
        summary = prompts.format_failure(mission, task, self.reason)
        return [event, _build_failure(mission, task, summary, now)]


class FailTask(MissionCommand):
    """Fail a task that cannot be dispatched, or whose session is gone."""

    key: str
    reason: str

    def decide(self, mission: MissionState, now: int) -> list[ev.Event]:
        task = mission.tasks[self.key]
        if not (mission.accepts_work and (task.status == "ready" or can_transition(task, "report"))):
            return []
        require_journal_capacity(mission, 2)
        return [_build_failure(mission, task, f"missiond could not run this task. {self.reason}", now)]


class RetryTaskCommand(MissionCommand):
    request_id: str
    key: str

    def decide(self, mission: MissionState, now: int) -> list[ev.Event]:
        event_id = ids.derive_event_id(mission.id, "task.retried", self.request_id)
        if is_replay(mission, event_id, self.key):
            return []
        require_active(mission)
        task = mission.get_task(self.key)
        if not mission.is_auto:
            message = "Only a mission in auto mode retries tasks. Ask its coordinator with `missiond say`."
            raise Conflict("retry-unavailable", message)
        if not can_transition(task, "retry"):
            message = f"Task {self.key} has the status {task.status}, and has not reported failed or blocked."
            raise Conflict("retry-unavailable", message)
        require_journal_capacity(mission, 1)
        return [ev.TaskRetried(id=event_id, at=now, fingerprint=self.key, task_key=self.key)]


def is_releasable(mission: MissionState, session_id: str) -> bool:
    """Return whether a worker has nothing left to do, so that it need not be supervised or halted."""
    if session_id not in mission.worker_task_keys or not mission.playbook.isolates_tasks:
        return False
    task = mission.tasks[mission.worker_task_keys[session_id]]
    return bool(task.report or task.status == "withdrawn") and not task.outstanding_execution


class ReleaseWorker(MissionCommand):
    """Remove an actor whose family was verified to have stopped, and keep the family's usage on its task."""

    session_id: str
    cost: float
    tokens: int

    def decide(self, mission: MissionState, now: int) -> list[ev.Event]:
        if not (mission.accepts_work and is_releasable(mission, self.session_id)):
            return []
        event_id = ids.derive_event_id(mission.id, "worker.released", str(mission.revision))
        return [
            ev.WorkerReleased(
                id=event_id, at=now, session_id=self.session_id, cost=self.cost, tokens=self.tokens
            )
        ]


class RequestFinalReport(MissionCommand):
    text: str

    def decide(self, mission: MissionState, now: int) -> list[ev.Event]:
        if not (mission.accepts_work and is_plan_complete(mission)):
            return []
        event_id = ids.derive_event_id(mission.id, "mission.final-requested", str(mission.revision))
        return [ev.FinalReportRequested(id=event_id, at=now, text=self.text)]


def _build_dispatch(mission: MissionState, task: Task, actor: Actor, now: int) -> ev.TaskDispatching:
    number = str(get_progress(task).dispatch_count + 1)
    return ev.TaskDispatching(
        id=ids.derive_event_id(mission.id, "task.dispatching", task.key, number),
        at=now,
        task_key=task.key,
        actor=actor,
        admission_id=ids.derive_message_id(mission.id, "assignment", task.key, number),
        delivery="queue",
    )


def _build_worker_report(mission: MissionState, task: Task, call: FileReport, now: int) -> Report:
    report_id = derive_specialist_report_id(mission, task)
    return build_report(mission, now, report_id, task, task.actor_session_id or "", call)


def _build_failure(mission: MissionState, task: Task, summary: str, now: int) -> ev.TaskReported:
    report = _build_worker_report(mission, task, FileReport(outcome="failed", summary=summary), now)
    report_id = ids.derive_report_id(mission.id, f"{task.key} at {mission.revision}", is_native=False)
    return _build_reported(mission, replace(report, id=report_id), now)


def _build_reported(mission: MissionState, report: Report, now: int) -> ev.TaskReported:
    """Only a task that did not complete wakes the coordinator."""
    if report.outcome != "completed":
        report = replace(report, notification_status="pending")
    return ev.TaskReported(
        id=ids.derive_event_id(mission.id, "task.reported", report.id), at=now, report=report
    )
