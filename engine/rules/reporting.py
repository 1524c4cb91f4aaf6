"""The commands that file a subagent's report, a specialist's report and the final report."""

from typing import Any

from msgspec import json
from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.checks import Result
from missiond_protocol.errors import Conflict, InvalidInput, NotFound
from missiond_protocol.events import Event, MissionFinished, ReportNotified, TaskReported
from missiond_protocol.plan import Independent, Report, Task
from missiond_protocol.tools import FileReport

from .delegation import make_withdrawn_error
from .lifecycle import can_transition, require_accepts_work, require_journal_capacity, require_undamaged
from .state import MissionCommand, MissionState

ARTIFACT_LIMIT = 50_000
ARTIFACT_DEPTH_LIMIT = 32


def get_reported_task(mission: MissionState, author: str, key: str | None) -> Task:
    """Return the task that a report refers to. Raise if `author` may not report it."""
    if author == mission.coordinator_id:
        if key is None:
            raise InvalidInput("task-key-required", "Give taskKey, or final: true to end the mission.")
        task = mission.get_task(key)
        if isinstance(task.execution_mode, Independent):
            message = f"Task {key} is independent: its specialist reports it, and you are then notified."
            raise Conflict("task-not-dispatched", message)
        return task

    own = mission.list_actor_tasks(author)
    keys = ", ".join(task.key for task in own)
    if key is None:
        unreported = [task for task in own if not _has_report(task)]
        if len(unreported) > 1 or not own:
            raise InvalidInput("task-key-required", f"Give taskKey. Your tasks are: {keys}.")
        return unreported[0] if unreported else max(own, key=lambda task: task.updated_at)
    task = mission.get_task(key)
    if task.actor_session_id is None:
        raise Conflict("task-not-dispatched", f"Task {key} was not sent to you. Your tasks are: {keys}.")
    if task.actor_session_id != author:
        raise NotFound("task-not-found", f"Task {key} is not yours. Your tasks are: {keys}.")
    return task


def derive_specialist_report_id(mission: MissionState, task: Task) -> str:
    """In `auto` mode a task can be sent several times, and each dispatch has a report of its own."""
    name = f"{task.key} {task.progress.dispatch_count}" if task.progress else task.key
    return ids.derive_report_id(mission.id, name, is_native=False)


def fingerprint_report(call: FileReport) -> str:
    return ids.compute_fingerprint([call.outcome, call.summary, call.evidence, call.next, call.artifact])


def is_settled(task: Task) -> bool:
    """Return whether any report on `task` would be a replay or be rejected."""
    return _has_report(task) or (task.actor_session_id is None and not can_transition(task, "native-report"))


class FileSubagentReport(MissionCommand):
    """File a native task's report. `request_fingerprint` is computed before the playbook adds any proof."""

    key: str
    call: FileReport
    request_fingerprint: str

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        task = mission.tasks[self.key]
        report_id = ids.derive_report_id(mission.id, self.key, is_native=True)
        event_id = ids.derive_event_id(mission.id, "task.reported", report_id)
        if mission.fingerprints.get(event_id) == self.request_fingerprint:
            return []
        require_accepts_work(mission)
        if task.status == "withdrawn":
            raise make_withdrawn_error(task)
        if task.report:
            raise Conflict(
                "request-conflict",
                f"Task {self.key} has its report, which never changes. "
                "For another attempt, replace it with mission_revise.",
            )
        if not can_transition(task, "native-report"):
            waiting = [other for other in task.blocked_by if mission.tasks[other].status != "completed"]
            raise InvalidInput(
                "invalid-blocker", f"Task {self.key} waits for {', '.join(waiting)} to be completed."
            )
        require_journal_capacity(mission, 1)
        report = build_report(mission, now, report_id, task, mission.coordinator_id, self.call)
        report = replace(report, delivery="coordinator-readout")
        return [TaskReported(id=event_id, at=now, fingerprint=self.request_fingerprint, report=report)]


class FileSpecialistReport(MissionCommand):
    """File a specialist's report in any run state. Only the first one is stored."""

    key: str
    author: str
    call: FileReport

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        require_undamaged(mission)
        task = mission.tasks[self.key]
        if _has_report(task) or task.status == "ready":  # It is ready again after a retry.
            return []
        require_journal_capacity(mission, 2)
        report = replace(
            build_report(
                mission,
                now,
                derive_specialist_report_id(mission, task),
                task,
                self.author,
                self.call,
            ),
            late=task.status == "withdrawn",
            notification_status="pending" if mission.active else None,
        )
        return [
            TaskReported(
                id=ids.derive_event_id(mission.id, "task.reported", report.id), at=now, report=report
            )
        ]


class AcknowledgeNotification(MissionCommand):
    report_id: str

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        if not mission.exists or mission.damaged or self.report_id not in mission.unnotified_reports:
            return []
        return [
            ReportNotified(
                id=ids.derive_event_id(mission.id, "report.notified", self.report_id),
                at=now,
                report_id=self.report_id,
            )
        ]


class FinishMission(MissionCommand):
    call: FileReport
    result: Result | None = None

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        if mission.exists and not mission.active:
            return []
        require_accepts_work(mission)
        if self.call.outcome == "blocked":
            message = "A final outcome is completed or failed. If a person must decide something, ask them."
            raise InvalidInput("invalid-final-outcome", message)
        if outstanding := [task.key for task in mission.tasks.values() if task.outstanding_execution]:
            raise Conflict(
                "outstanding-execution",
                f"Specialists may still be at work on retired tasks: {', '.join(outstanding)}. "
                "Wait for their closing reports, or halt them with mission_interrupt.",
            )
        if self.call.outcome == "completed":
            if unfinished := [
                f"{t.key} ({t.status})" for t in mission.live_tasks() if t.status != "completed"
            ]:
                raise Conflict(
                    "open-tasks",
                    f"These tasks are not completed: {', '.join(unfinished)}. "
                    "Complete them, retire them with mission_revise, or finish as failed.",
                )
            mission.playbook.check_finish(mission)
        event = MissionFinished(
            id=ids.derive_event_id(mission.id, "mission.finished"),
            at=now,
            outcome=self.call.outcome,
            summary=self.call.summary,
            evidence=self.call.evidence,
            next=self.call.next,
            result=self.result,
        )
        return [event]


def _has_report(task: Task) -> bool:
    return bool(task.report or task.late_reports)


def build_report(
    mission: MissionState, now: int, report_id: str, task: Task, author: str, call: FileReport
) -> Report:
    if call.artifact is not None:
        _check_artifact_size(call.artifact)
    return Report(
        id=report_id,
        task_key=task.key,
        session_id=author,
        outcome=call.outcome,
        summary=call.summary,
        evidence=call.evidence,
        next=call.next,
        artifact=mission.playbook.check_report(mission, task, call),
        created_at=now,
    )


def _check_artifact_size(artifact: Any) -> None:
    level = [artifact]
    for _ in range(ARTIFACT_DEPTH_LIMIT):
        containers = (value for value in level if isinstance(value, dict | list))
        level = [
            item for value in containers for item in (value.values() if isinstance(value, dict) else value)
        ]
    if level or len(json.encode(artifact).decode()) > ARTIFACT_LIMIT:
        raise InvalidInput(
            "invalid-report-contract",
            f"artifact may be {ARTIFACT_LIMIT:,} characters long as JSON, and {ARTIFACT_DEPTH_LIMIT} levels "
            "deep. Put the bulk in a file, and name the file.",
        )
