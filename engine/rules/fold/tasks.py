"""The folds of the events about tasks and the plan."""

from msgspec.structs import replace

from missiond_protocol import events as ev
from missiond_protocol.plan import (
    Report,
    Task,
    TaskProgress,
)

from ..contracts import is_unstarted
from ..lifecycle import STATUS_AFTER_REPORT, get_waiting_status
from ..state import MissionState
from .common import (
    Folds,
    add_actor,
    add_task,
    get_task_for_step,
    make_task,
    mark_plan_changed,
    record_plan_revision,
    require_state,
    store_task,
    update_progress,
)


def _fold_task_created(mission: MissionState, event: ev.TaskCreated) -> None:
    require_state(mission.accepts_work and event.contract.key not in mission.tasks)
    add_task(mission, make_task(mission.id, event.contract, mission.tasks, event.at))
    mark_plan_changed(mission)


def _fold_task_dispatching(mission: MissionState, event: ev.TaskDispatching) -> None:
    previous = mission.tasks.get(event.task_key)
    if previous and previous.progress:
        count = previous.progress.dispatch_count + 1
        update_progress(mission, previous.key, dispatch_count=count, directory=event.actor.location)
        mission.worker_task_keys[event.actor.session_id] = previous.key
        mission.released_actors.pop(event.actor.session_id, None)
    task = replace(
        get_task_for_step(mission, event.task_key, "dispatch"),
        status="dispatching",
        actor_session_id=event.actor.session_id,
        admission_id=event.admission_id,
        delivery=event.delivery,
        updated_at=event.at,
    )
    store_task(mission, task)
    add_actor(mission, event.actor)


def _fold_task_dispatched(mission: MissionState, event: ev.TaskDispatched) -> None:
    task = get_task_for_step(mission, event.task_key, "acknowledge")
    store_task(mission, replace(task, status="queued", updated_at=event.at))


def _fold_task_halted(mission: MissionState, event: ev.TaskHalted) -> None:
    task = get_task_for_step(mission, event.task_key, "late-report")
    store_task(mission, replace(task, outstanding_execution=False, updated_at=event.at))


def _fold_task_reported(mission: MissionState, event: ev.TaskReported) -> None:
    report = event.report
    step = "late-report" if report.late else "native-report" if report.delivery else "report"
    task = mission.tasks.get(report.task_key)
    if task and task.progress and not report.late:
        # missiond fails a task that cannot be dispatched, or whose last attempt it has just returned.
        step = "dispatch" if task.status == "ready" and report.outcome == "failed" else step
        update_progress(mission, task.key, submission=None, merge=event.merge)
    task = get_task_for_step(mission, report.task_key, step)
    status = task.status if report.late else STATUS_AFTER_REPORT[report.outcome]
    _store_report(
        mission, replace(task, status=status, outstanding_execution=False, updated_at=event.at), report
    )
    _unblock_dependants(mission, task.key)
    if report.notification_status == "pending":
        mission.unnotified_reports[report.id] = report
    if mission.briefing:
        newer_results = mission.briefing_age.newer_results + 1
        mission.briefing_age = replace(mission.briefing_age, newer_results=newer_results)


def _fold_plan_set(mission: MissionState, event: ev.PlanSet) -> None:
    require_state(mission.active and mission.is_auto)
    for task in list(filter(is_unstarted, mission.tasks.values())):
        del mission.tasks[task.key]
        mission.ready.pop(task.key, None)
        for key in task.blocked_by:
            mission.dependants[key].pop(task.key, None)
    for contract in event.contracts:
        require_state(contract.key not in mission.tasks)
        add_task(mission, make_task(mission.id, contract, mission.tasks, event.at))
        update_progress(mission, contract.key, checks=event.checks.get(contract.key, []))
    record_plan_revision(mission, has_new_tasks=True)
    mark_plan_changed(mission)


def _fold_plan_approved(mission: MissionState, event: ev.PlanApproved) -> None:
    require_state(mission.awaits_approval)
    mission.awaits_approval = False


def _fold_task_submitted(mission: MissionState, event: ev.TaskSubmitted) -> None:
    task = get_task_for_step(mission, event.report.task_key, "report")
    store_task(mission, replace(task, status="queued", updated_at=event.at))
    update_progress(mission, task.key, submission=event.report)


def _fold_task_returned(mission: MissionState, event: ev.TaskReturned) -> None:
    task = get_task_for_step(mission, event.task_key, "report")
    store_task(mission, replace(task, status="ready", updated_at=event.at))
    count = (task.progress or TaskProgress()).rejection_count + 1
    update_progress(
        mission,
        task.key,
        submission=None,
        rejection_count=count,
        rejection=event.reason,
        rejection_output=event.output,
    )


def _fold_task_retried(mission: MissionState, event: ev.TaskRetried) -> None:
    task = get_task_for_step(mission, event.task_key, "retry")
    mission.unnotified_reports.pop(task.report.id if task.report else "", None)
    store_task(mission, replace(task, status="ready", report=None, updated_at=event.at))
    update_progress(mission, task.key, rejection_count=0)


def _fold_report_notified(mission: MissionState, event: ev.ReportNotified) -> None:
    require_state(event.report_id in mission.unnotified_reports)
    report = replace(mission.unnotified_reports.pop(event.report_id), notification_status="admitted")
    _store_report(mission, mission.tasks[report.task_key], report)


def _fold_worker_released(mission: MissionState, event: ev.WorkerReleased) -> None:
    require_state(event.session_id in mission.worker_task_keys)
    mission.released_actors[event.session_id] = mission.actors.pop(event.session_id)
    update_progress(
        mission, mission.worker_task_keys.pop(event.session_id), cost=event.cost, tokens=event.tokens
    )


def _unblock_dependants(mission: MissionState, key: str) -> None:
    for dependant in mission.dependants.get(key, ()):
        task = mission.tasks[dependant]
        if task.status == "blocked" and get_waiting_status(task.blocked_by, mission.tasks) == "ready":
            store_task(mission, replace(task, status="ready"))


def _store_report(mission: MissionState, task: Task, report: Report) -> None:
    mission.reports[report.id] = report
    store_task(mission, replace(task, late_reports=[report]) if report.late else replace(task, report=report))


TASK_FOLDS: Folds = {
    ev.TaskCreated: _fold_task_created,
    ev.TaskDispatching: _fold_task_dispatching,
    ev.TaskDispatched: _fold_task_dispatched,
    ev.TaskHalted: _fold_task_halted,
    ev.TaskReported: _fold_task_reported,
    ev.PlanSet: _fold_plan_set,
    ev.PlanApproved: _fold_plan_approved,
    ev.TaskSubmitted: _fold_task_submitted,
    ev.TaskReturned: _fold_task_returned,
    ev.TaskRetried: _fold_task_retried,
    ev.WorkerReleased: _fold_worker_released,
    ev.ReportNotified: _fold_report_notified,
}
