"""Tasks, their reports, and changes to the plan."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from .base import Input, Key, Name, Note, Record, Text
from .conversation import Delivery
from .dispatch import Dependencies, TaskMerge
from .selection import Execution
from .spec import Budget

TaskStatus = Literal[
    "withdrawn", "completed", "needs-input", "failed", "queued", "dispatching", "blocked", "ready"
]
ReportOutcome = Literal["completed", "blocked", "failed"]


class Native(Input, tag_field="kind", tag="native"):
    """The coordinator runs the task with a `subagent` call and files the readout."""

    parent_task_key: Key | None = None
    reuse_from_task_key: Key | None = None


class Independent(Input, tag_field="kind", tag="independent"):
    """missiond sends the task to a root session, which reports by itself."""

    reason: Literal["location", "lifetime", "existing-root", "playbook"]
    explanation: Note


class TaskFields(Input):
    """What a task is, whichever way its key is spelt."""

    title: Name
    brief: Annotated[Text, Meta(description="All that the worker needs: it sees nothing of your context.")]
    role: Annotated[Key, Meta(description="One of the playbook's roles, or any key if it lists none.")]
    blocked_by: Annotated[Dependencies, Meta(description="Keys of tasks to be completed first.")] = []
    execution: Annotated[Execution | None, Meta(description="Leave out to use the role's profile.")] = None
    execution_mode: Annotated[Native | Independent, Meta(description="Left out, it is native.")] = Native()


class Contract(TaskFields):
    key: Key
    replaces_task_key: Key | None = None


class Report(Record):
    id: str
    task_key: str
    session_id: str
    outcome: ReportOutcome
    summary: str
    evidence: list[str] = []
    next: list[str] = []
    artifact: Any = None
    late: bool = False
    delivery: Literal["coordinator-readout"] | None = None
    notification_status: Literal["pending", "admitted"] | None = None
    created_at: int


class TaskProgress(Record):
    """The state of a task that missiond dispatches."""

    checks: list[str] = []
    dispatch_count: int = 0
    """How often its worker was prompted: the first time, after each rejection, and for each retry."""
    rejection_count: int = 0
    """Since the last retry."""
    rejection: str | None = None
    """Why its latest report was sent back."""
    rejection_output: str = ""
    submission: Report | None = None
    """A `completed` report that waits in the merge queue."""
    merge: TaskMerge | None = None
    directory: str | None = None
    cost: float = 0.0
    tokens: int = 0
    """`cost` and `tokens` are set when its worker is released."""


class Task(Contract, omit_defaults=False, forbid_unknown_fields=False):
    id: str
    status: TaskStatus
    contract_generation: int = 1
    replaced_by_task_key: str | None = None
    actor_session_id: str | None = None
    admission_id: str | None = None
    delivery: Delivery | None = None
    report: Report | None = None
    late_reports: list[Report] = []
    outstanding_execution: bool = False
    created_at: int
    updated_at: int
    progress: TaskProgress | None = None
    """Set in `auto` mode."""

    @property
    def is_submitted(self) -> bool:
        return self.progress is not None and self.progress.submission is not None


class ContractReference(Input):
    mission_id: str = field(name="missionID")
    task_key: str
    generation: int


class Retirement(Input):
    task_key: Key
    replacement_task_key: Key | None = None


class DependencyUpdate(Input):
    task_key: Key
    blocked_by: Dependencies


class TextChange(Record):
    before: str | None
    after: str | None


class DependencyChange(Record):
    task_key: str
    before: list[str]
    after: list[str]


class PlanChange(Record):
    revision: int
    source: Literal["user", "coordinator"]
    objective: TextChange | None = None
    notes: TextChange | None = None
    budget: Budget | None = None
    """The new one, if it changed."""
    checks: list[str] | None = None
    added_task_keys: list[str] = []
    retired_tasks: list[Retirement] = []
    dependency_updates: list[DependencyChange] = []
    actor_session_id: str | None = None
    reason: str | None = None
    created_at: int
