"""The in-memory state of one mission. Only `fold_event` changes it."""

from collections.abc import Iterator, Mapping

from missiond_protocol import ids
from missiond_protocol.briefing import Briefing, BriefingAge, BriefingResponse
from missiond_protocol.checks import CheckRun, Landing, Rejection, Verification
from missiond_protocol.control import Control, PauseReason
from missiond_protocol.errors import Conflict, NotFound
from missiond_protocol.events import (
    Event,
    FinalReportRequested,
    MissionCreated,
    MissionDeleted,
    MissionFinished,
)
from missiond_protocol.mission import (
    Actor,
    Cleanup,
    MissionMap,
    RetainReason,
    RunState,
    Status,
    Usage,
    derive_label,
)
from missiond_protocol.plan import PlanChange, Report, Task
from missiond_protocol.spec import Budget, MissionSpec

from ..common.message import Message
from ..common.settings import Limits
from .playbooks.base import Playbook

MAX_HISTORY_LENGTH = 50


def get_label(spec: MissionSpec) -> str:
    return spec.title or derive_label(spec.objective)


class MissionState:
    """At revision 0 the mission does not exist, and `origin` and `spec` are not set."""

    origin: MissionCreated
    spec: MissionSpec

    def __init__(self, mission_id: str, limits: Limits, playbooks: Mapping[str, Playbook]) -> None:
        self.id = mission_id
        self.limits = limits
        self.playbooks = playbooks
        self.revision = 0
        self.updated_at = 0
        self.damaged = False
        self.last_event: Event | None = None
        self.fingerprints: dict[str, str] = {}
        """The request fingerprint of each event, by event id."""

        self.status: Status = "active"
        self.run_state: RunState = "prepared"
        self.started = False
        """Whether the coordinator has ever been started."""
        self.play_count = 0
        self.started_at: int | None = None
        self.control: Control | None = None
        self.last_pause: Control | None = None
        self.pause_reason: PauseReason | None = None
        self.pause_detail: str | None = None
        self.final: MissionFinished | None = None
        self.deletion: MissionDeleted | None = None
        self.cleaned: dict[str, RetainReason | None] = {}

        self.actors: dict[str, Actor] = {}
        self.runtime_names: dict[str, str] = {}
        """The runtime of each actor that does not use the project's default, by session id."""
        self.tasks: dict[str, Task] = {}
        self.ready: dict[str, tuple[int, str]] = {}
        """The sort key of each ready task, by task key."""
        self.dependants: dict[str, dict[str, None]] = {}
        """The keys of each task's dependants, in the order of their declaration."""
        self.reports: dict[str, Report] = {}
        self.unnotified_reports: dict[str, Report] = {}
        self.history: list[PlanChange] = []

        self.is_auto = False
        """Whether missiond dispatches its tasks."""
        self.awaits_approval = False
        self.plan_revision = 0
        """The revision of the latest change to the plan of an `auto` mission."""
        self.worker_task_keys: dict[str, str] = {}
        """The latest task of each worker that is not released, by session id."""
        self.released_actors: dict[str, Actor] = {}
        """Workers that were verified to have stopped, and are no longer in `actors`."""
        self.final_request: FinalReportRequested | None = None

        self.check_runs: list[CheckRun] = []
        self.rejections: list[Rejection] = []
        self.landing: Landing | None = None

        self.briefing: Briefing | None = None
        self.briefing_age = BriefingAge(newer_results=0, plan_changed=False)
        self.briefing_responses: list[BriefingResponse] = []

    @property
    def exists(self) -> bool:
        return self.revision > 0 and self.deletion is None

    @property
    def active(self) -> bool:
        return self.status == "active" and self.exists

    @property
    def running(self) -> bool:
        return self.run_state == "running" and self.active and not self.damaged

    @property
    def pending(self) -> list[str]:
        """The targets of the newest control that have no receipt yet."""
        return self.control.pending if self.control else []

    @property
    def accepts_work(self) -> bool:
        return self.running and not self.pending

    @property
    def halted_at(self) -> int | None:
        """The time of the current Pause, Stop or final report. None while the families may work."""
        return self.control.requested_at if self.control and self.control.action != "start" else None

    @property
    def is_schedule_run(self) -> bool:
        return self.origin.passage is not None

    @property
    def coordinator_id(self) -> str:
        return self.origin.coordinator.session_id

    @property
    def directory(self) -> str:
        return self.origin.coordinator.location

    @property
    def label(self) -> str:
        return get_label(self.spec)

    @property
    def frontier(self) -> list[str]:
        return sorted(self.ready, key=self.ready.__getitem__)

    @property
    def playbook(self) -> Playbook:
        try:
            return self.playbooks[self.spec.template]
        except KeyError:
            message = f"This mission uses the playbook {self.spec.template}, which this kernel was not given."
            raise Conflict("unknown-playbook", message) from None

    def get_task(self, key: str) -> Task:
        try:
            return self.tasks[key]
        except KeyError:
            known = ", ".join(self.tasks) or "none yet"
            raise NotFound("task-not-found", f"There is no task {key}. The tasks are: {known}.") from None

    def live_tasks(self) -> Iterator[Task]:
        return (task for task in self.tasks.values() if task.status != "withdrawn")

    def list_actor_tasks(self, session_id: str) -> list[Task]:
        """List the tasks that were dispatched to the actor `session_id`."""
        return [task for task in self.tasks.values() if task.actor_session_id == session_id]

    @property
    def verification(self) -> Verification:
        if self.status == "failed" and self.rejections:
            return "failed"
        if not self.spec.checks:
            return "no-checks"
        tree = self.final.result.tree if self.final and self.final.result else None
        passed = {
            run.command
            for run in self.check_runs
            if (run.kind, run.status, run.tree) == ("check", "passed", tree)
        }
        return "verified" if passed.issuperset(self.spec.checks) else "unverified"

    def owns_environment(self, session_id: str) -> bool:
        """Return whether missiond created an actor's session, for this mission or for one that it continues."""
        parent = self.origin.parent
        is_inherited = parent is not None and parent.owns_coordinator and session_id == self.coordinator_id
        return is_inherited or not self.is_preexisting(session_id)

    def get_actor(self, session_id: str) -> Actor:
        """Return a current or a released actor."""
        return self.actors.get(session_id) or self.released_actors[session_id]

    def is_preexisting(self, session_id: str) -> bool:
        """Return whether the actor's session existed before the mission."""
        return not self.get_actor(session_id).managed and session_id != ids.derive_coordinator_id(self.id)

    def build_cleanup(self) -> Cleanup | None:
        if self.deletion is None or self.deletion.sessions_to_remove is None:
            return None
        reasons = [reason for reason in self.cleaned.values() if reason]
        return Cleanup(
            mission_id=self.id,
            request_id=self.deletion.request_id,
            expected_revision=self.deletion.expected_revision,
            objective=self.spec.objective,
            removed=len(self.cleaned) - len(reasons),
            retained=len(reasons),
            pending=len(self.deletion.sessions_to_remove) - len(self.cleaned),
            reasons=sorted(set(reasons)),
        )

    def build_snapshot(self, usage: Usage) -> MissionMap:
        spec, final = self.spec, self.final
        tasks = list(self.tasks.values())
        if not self.is_auto:  # A plan keeps the order in which it was written.
            tasks.sort(key=lambda task: (task.created_at, task.key))
        return MissionMap(
            id=self.id,
            project_id=self.origin.project_id,
            label=self.label,
            title=spec.title,
            objective=spec.objective,
            notes=spec.notes,
            template=spec.template,
            profiles=spec.profiles,
            task_mode=spec.task_mode or "native",
            budget=spec.budget or Budget(),
            nudges=spec.nudges,
            worktree=spec.worktree,
            directory=self.directory,
            branch=self.origin.branch,
            status=self.status,
            run_state=self.run_state,
            pause_reason=self.pause_reason,
            control=self.control,
            revision=self.revision,
            coordinator_session_id=self.coordinator_id,
            actors=list(self.actors.values()),
            tasks=tasks,
            reports=list(self.reports.values()),
            frontier=self.frontier,
            claims=[task.key for task in tasks if task.status in ("dispatching", "queued")],
            history=self.history[-MAX_HISTORY_LENGTH:],
            history_truncated=len(self.history) > MAX_HISTORY_LENGTH,
            briefing=self.briefing,
            briefing_age=self.briefing_age if self.briefing else None,
            briefing_responses=list(self.briefing_responses),
            summary=final.summary if final else None,
            evidence=final.evidence if final else [],
            next=final.next if final else [],
            prepared_by=self.origin.prepared_by,
            passage=self.origin.passage,
            usage=usage,
            damaged=self.damaged,
            created_at=self.origin.at,
            updated_at=self.updated_at,
            plan=spec.plan,
            max_parallel=spec.max_parallel,
            approve_plan=spec.approve_plan,
            awaits_approval=self.awaits_approval and self.active,
            pause_detail=self.pause_detail,
            started_at=self.started_at,
            checks=spec.checks or [],
            setup=spec.setup or "",
            protected_paths=spec.protected_paths,
            max_attempts=spec.max_attempts,
            land=spec.land,
            check_runs=list(self.check_runs),
            rejections=list(self.rejections),
            verification=self.verification,
            result=final.result if final else None,
            landing=self.landing,
            parent_mission_id=self.origin.parent.mission_id if self.origin.parent else None,
        )


class MissionCommand(Message[list[Event]]):
    """A request to change a mission. `decide` returns the events to append, or raises a `MissionError`."""

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        raise NotImplementedError
