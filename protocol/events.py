"""The journal's events. These are stored: add fields with defaults, and never change one that exists."""

from typing import Literal

from msgspec import field

from .base import Record
from .briefing import Briefing
from .checks import CheckRun, Landing, ParentMission, Rejection, Result
from .control import Action, PauseReason, Receipt, Target
from .conversation import Delivery
from .dispatch import TaskMerge
from .mission import Actor, PassageOf, PreparedBy, RetainReason
from .plan import Contract, DependencyUpdate, Report, Retirement
from .spec import Budget, MissionSpec


class _Event(Record, tag_field="type", omit_defaults=True):
    id: str
    at: int
    fingerprint: str = ""
    """The fingerprint of the request that caused the event, if that request can be replayed."""


class MissionCreated(_Event, tag="mission.created"):
    project_id: str = field(name="projectID")
    spec: MissionSpec
    """With every default resolved."""
    coordinator: Actor
    prepared: bool
    branch: str | None = None
    prepared_by: PreparedBy | None = None
    passage: PassageOf | None = None
    start_text: str | None = None
    """The message of the first Play, instead of the default one."""
    parent: ParentMission | None = None
    setup_run: CheckRun | None = None
    exclusive_checkout: bool = False
    """Whether its first Play is refused while another mission has started in the same checkout."""


class MissionUpdated(_Event, tag="mission.updated"):
    objective: str | None = None
    notes: str | None = None
    budget: Budget | None = None
    checks: list[str] | None = None


class MissionRevised(_Event, tag="mission.revised"):
    actor_session_id: str
    reason: str
    objective: str | None = None
    notes: str | None = None
    retired: list[Retirement] = []
    added: list[Contract] = []
    dependency_updates: list[DependencyUpdate] = []


class MissionBriefed(_Event, tag="mission.briefed"):
    author: str
    briefing: Briefing


class MissionFinished(_Event, tag="mission.finished"):
    outcome: Literal["completed", "failed"]
    summary: str
    evidence: list[str] = []
    next: list[str] = []
    result: Result | None = None


class MissionDeleted(_Event, tag="mission.deleted"):
    request_id: str
    expected_revision: int | None = None
    sessions_to_remove: list[str] | None = None


class SessionCleaned(_Event, tag="mission.session-cleaned"):
    session_id: str
    retained: RetainReason | None = None


class ControlRequested(_Event, tag="mission.control-requested"):
    action: Action
    request_id: str
    targets: list[Target]
    pause_reason: PauseReason | None = None
    pause_detail: str | None = None


class ControlApplied(_Event, tag="mission.control-applied"):
    control_id: str
    """The event that asked for it: a control request or a final report."""
    receipt: Receipt


class TaskCreated(_Event, tag="task.created"):
    contract: Contract


class TaskDispatching(_Event, tag="task.dispatching"):
    task_key: str
    actor: Actor
    admission_id: str
    delivery: Delivery


class TaskDispatched(_Event, tag="task.dispatched"):
    task_key: str


class TaskHalted(_Event, tag="task.halted"):
    """A withdrawn task's specialist was interrupted or no longer exists, so no report is outstanding."""

    task_key: str


class TaskReported(_Event, tag="task.reported"):
    report: Report
    merge: TaskMerge | None = None


class ReportNotified(_Event, tag="report.notified"):
    report_id: str


class CheckFinished(_Event, tag="check.finished"):
    run: CheckRun


class ReportRejected(_Event, tag="report.rejected"):
    rejection: Rejection


class LandingFinished(_Event, tag="landing.finished"):
    landing: Landing


class PlanSet(_Event, tag="plan.set"):
    """A user's tasks replace those that have not started."""

    contracts: list[Contract]
    checks: dict[str, list[str]] = {}
    """By task key."""


class PlanApproved(_Event, tag="plan.approved"):
    pass


class TaskSubmitted(_Event, tag="task.submitted"):
    report: Report


class TaskReturned(_Event, tag="task.returned"):
    """A report was rejected. The same commit dispatches the task again, or fails it."""

    task_key: str
    reason: str
    output: str = ""


class TaskRetried(_Event, tag="task.retried"):
    task_key: str


class WorkerReleased(_Event, tag="worker.released"):
    session_id: str
    cost: float
    tokens: int


class FinalReportRequested(_Event, tag="mission.final-requested"):
    text: str


Event = (
    MissionCreated
    | MissionUpdated
    | MissionRevised
    | MissionBriefed
    | MissionFinished
    | MissionDeleted
    | SessionCleaned
    | ControlRequested
    | ControlApplied
    | TaskCreated
    | TaskDispatching
    | TaskDispatched
    | TaskHalted
    | TaskReported
    | ReportNotified
    | PlanSet
    | PlanApproved
    | TaskSubmitted
    | TaskReturned
    | TaskRetried
    | WorkerReleased
    | FinalReportRequested
    | CheckFinished
    | ReportRejected
    | LandingFinished
)
