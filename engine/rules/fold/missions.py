"""The folds of the events about a mission as a whole."""

from msgspec.structs import replace

from missiond_protocol import events as ev
from missiond_protocol.briefing import BriefingAge, BriefingResponse
from missiond_protocol.control import Control
from missiond_protocol.dispatch import MAX_PLAN_TASKS
from missiond_protocol.plan import (
    DependencyChange,
    PlanChange,
    TextChange,
)

from .. import briefings
from ..lifecycle import RUN_STATE_AFTER, get_waiting_status
from ..state import MissionState
from .common import (
    Folds,
    InvalidEventError,
    add_actor,
    add_task,
    get_task_for_step,
    list_targets,
    make_task,
    mark_plan_changed,
    record_plan_revision,
    require_state,
    store_task,
    update_progress,
    withdraw_task,
)

MAX_BRIEFING_RESPONSES = 16
_AUTO_TASK_LIMIT = 2 * MAX_PLAN_TASKS
"""The largest plan, and a replacement for each of its tasks."""
_AUTO_JOURNAL_LIMIT = 100 * MAX_PLAN_TASKS


def _apply_text_changes(mission: MissionState, event: ev.MissionUpdated | ev.MissionRevised) -> PlanChange:
    before = mission.spec
    notes = before.notes if event.notes is None else event.notes
    after = mission.spec = replace(before, objective=event.objective or before.objective, notes=notes)
    if after != before or isinstance(event, ev.MissionRevised):
        mark_plan_changed(mission)
    return PlanChange(
        revision=mission.revision + 1,
        source="user" if isinstance(event, ev.MissionUpdated) else "coordinator",
        objective=_diff_text(before.objective, after.objective),
        notes=_diff_text(before.notes, after.notes),
        created_at=event.at,
    )


def _diff_text(before: str | None, after: str | None) -> TextChange | None:
    return None if before == after else TextChange(before=before, after=after)


def _fold_created(mission: MissionState, event: ev.MissionCreated) -> None:
    mission.origin = event
    mission.spec = event.spec
    mission.run_state = "prepared" if event.prepared else "running"
    mission.started = not event.prepared
    mission.check_runs = [event.setup_run] if event.setup_run else []
    add_actor(mission, event.coordinator)
    if event.spec.task_mode == "auto":
        mission.is_auto = True
        mission.limits = replace(
            mission.limits,
            tasks=max(mission.limits.tasks, _AUTO_TASK_LIMIT),
            journal_entries=max(mission.limits.journal_entries, _AUTO_JOURNAL_LIMIT),
        )


def _fold_updated(mission: MissionState, event: ev.MissionUpdated) -> None:
    require_state(mission.active)
    new_budget = None if event.budget == mission.spec.budget else event.budget
    mission.history.append(
        replace(_apply_text_changes(mission, event), budget=new_budget, checks=event.checks)
    )
    mission.spec = replace(mission.spec, budget=new_budget or mission.spec.budget)
    if event.checks is not None:
        mission.spec = replace(mission.spec, checks=event.checks)


def _fold_revised(mission: MissionState, event: ev.MissionRevised) -> None:
    require_state(mission.accepts_work and event.actor_session_id == mission.coordinator_id)
    for retirement in event.retired:
        task = get_task_for_step(mission, retirement.task_key, "retire")
        withdraw_task(mission, task, event.at, retirement.replacement_task_key)
    for contract in event.added:
        require_state(contract.key not in mission.tasks)
        add_task(mission, make_task(mission.id, contract, mission.tasks, event.at))
        if mission.is_auto:  # A model cannot escape a user's checks by replacing the task.
            replaced = mission.tasks.get(contract.replaces_task_key or "")
            update_progress(
                mission,
                contract.key,
                checks=replaced.progress.checks if replaced and replaced.progress else [],
            )
    if mission.is_auto:
        record_plan_revision(mission, has_new_tasks=bool(event.added))
    rewired = []
    for update in event.dependency_updates:
        task = get_task_for_step(mission, update.task_key, "rewire")
        if update.blocked_by != task.blocked_by:
            rewired.append(
                DependencyChange(task_key=task.key, before=task.blocked_by, after=update.blocked_by)
            )
            status = get_waiting_status(update.blocked_by, mission.tasks)
            task = replace(task, blocked_by=update.blocked_by, status=status, updated_at=event.at)
            add_task(mission, replace(task, contract_generation=task.contract_generation + 1))
    change = replace(
        _apply_text_changes(mission, event),
        added_task_keys=[contract.key for contract in event.added],
        retired_tasks=event.retired,
        dependency_updates=rewired,
        actor_session_id=event.actor_session_id,
        reason=event.reason,
    )
    mission.history.append(change)


def _fold_briefed(mission: MissionState, event: ev.MissionBriefed) -> None:
    briefing = event.briefing
    require_state(event.author == mission.coordinator_id)
    briefings.check_briefing(mission, briefing, briefing.based_on_revision)
    mission.briefing = briefing
    mission.briefing_age = BriefingAge(newer_results=0, plan_changed=False)
    if not briefings.is_automatic(briefing.request_id):
        mission.briefing_responses.append(
            BriefingResponse(request_id=briefing.request_id, briefing_id=briefing.id)
        )
        del mission.briefing_responses[:-MAX_BRIEFING_RESPONSES]


def _fold_finished(mission: MissionState, event: ev.MissionFinished) -> None:
    require_state(mission.accepts_work)
    mission.status = event.outcome
    mission.final = event
    mission.control = Control(
        id=event.id,
        action="finish",
        request_id="finish",
        targets=list_targets(mission),
        pending=list(mission.actors),
        requested_at=event.at,
    )


def _fold_deleted(mission: MissionState, event: ev.MissionDeleted) -> None:
    require_state(mission.exists and not mission.active)
    mission.deletion = event


def _fold_session_cleaned(mission: MissionState, event: ev.SessionCleaned) -> None:
    require_state(mission.deletion and event.session_id in (mission.deletion.sessions_to_remove or ()))
    mission.cleaned[event.session_id] = event.retained


def _fold_control_requested(mission: MissionState, event: ev.ControlRequested) -> None:
    require_state(mission.exists if event.action == "stop" else mission.active)
    mission.run_state = RUN_STATE_AFTER[event.action]
    mission.pause_reason, mission.pause_detail = event.pause_reason, event.pause_detail
    mission.control = Control(
        id=event.id,
        action=event.action,
        request_id=event.request_id,
        targets=event.targets,
        pending=[target.session_id for target in event.targets],
        requested_at=event.at,
    )
    if event.action == "start":
        mission.play_count += 1
        mission.started_at = mission.started_at or event.at
    elif event.action == "pause":
        mission.last_pause = mission.control
    elif event.action == "stop" and mission.active:
        mission.status = "stopped"
        mark_plan_changed(mission)
        for task in list(mission.live_tasks()):
            if not task.report:
                withdraw_task(mission, task, event.at)


def _fold_control_applied(mission: MissionState, event: ev.ControlApplied) -> None:
    control, receipt = mission.control, event.receipt
    if control is None or control.id != event.control_id or receipt.session_id not in control.pending:
        raise InvalidEventError
    pending = [session_id for session_id in control.pending if session_id != receipt.session_id]
    mission.control = replace(control, pending=pending, receipts=[*control.receipts, receipt])
    if control.action == "pause":
        mission.last_pause = mission.control
    if control.action == "start" and receipt.session_id == mission.coordinator_id:
        mission.started = True
    if control.action == "stop" or receipt.disposition == "target-missing":
        for task in mission.list_actor_tasks(receipt.session_id):
            store_task(mission, replace(task, outstanding_execution=False))


def _fold_final_requested(mission: MissionState, event: ev.FinalReportRequested) -> None:
    mission.final_request = event


def _fold_check_finished(mission: MissionState, event: ev.CheckFinished) -> None:
    mission.check_runs.append(event.run)


def _fold_report_rejected(mission: MissionState, event: ev.ReportRejected) -> None:
    mission.rejections.append(event.rejection)


def _fold_landing_finished(mission: MissionState, event: ev.LandingFinished) -> None:
    mission.landing = event.landing


MISSION_FOLDS: Folds = {
    ev.MissionCreated: _fold_created,
    ev.MissionUpdated: _fold_updated,
    ev.MissionRevised: _fold_revised,
    ev.MissionBriefed: _fold_briefed,
    ev.MissionFinished: _fold_finished,
    ev.MissionDeleted: _fold_deleted,
    ev.SessionCleaned: _fold_session_cleaned,
    ev.ControlRequested: _fold_control_requested,
    ev.ControlApplied: _fold_control_applied,
    ev.CheckFinished: _fold_check_finished,
    ev.ReportRejected: _fold_report_rejected,
    ev.LandingFinished: _fold_landing_finished,
    ev.FinalReportRequested: _fold_final_requested,
}
