"""The state tables of missions and tasks, and the preconditions that commands share."""

from collections.abc import Mapping

from missiond_protocol.control import Action
from missiond_protocol.errors import Conflict, NotFound, Unavailable
from missiond_protocol.mission import RunState
from missiond_protocol.plan import ReportOutcome, Task, TaskStatus

from .state import MissionState

#   prepared ──start──▶ running ◀──start── paused
#       │                  └─────pause─────▶ ▲
#       └────────────────pause───────────────┘        and from any state: ──stop──▶ stopped
CONTROL_VALID_FROM: Mapping[Action, set[RunState]] = {
    "start": {"prepared", "paused"},
    "pause": {"prepared", "running"},
    "stop": {"prepared", "running", "paused", "stopped"},
}
RUN_STATE_AFTER: Mapping[Action, RunState] = {"start": "running", "pause": "paused", "stop": "stopped"}

#   blocked ◀──▶ ready ──native-report──────────────────▶ completed, needs-input or failed
#                  └──▶ dispatching ──▶ queued ──report──┘       and from any status: ──▶ withdrawn
TASK_STEP_VALID_FROM: Mapping[str, set[TaskStatus]] = {
    "rewire": {"blocked", "ready"},
    "native-report": {"ready"},
    "dispatch": {"ready"},
    "acknowledge": {"dispatching"},
    "report": {"dispatching", "queued"},
    "retry": {"needs-input", "failed"},
    "late-report": {"withdrawn"},
    "retire": {"blocked", "ready", "dispatching", "queued", "completed", "needs-input", "failed"},
}
STATUS_AFTER_REPORT: Mapping[ReportOutcome, TaskStatus] = {
    "completed": "completed",
    "blocked": "needs-input",
    "failed": "failed",
}


def can_transition(task: Task, step: str) -> bool:
    return task.status in TASK_STEP_VALID_FROM[step]


def is_task_open(task: Task) -> bool:
    return task.status not in ("withdrawn", "completed", "failed")


def owes_report(task: Task) -> bool:
    return can_transition(task, "report") or task.outstanding_execution


def awaits_report(task: Task) -> bool:
    """Return whether the specialist is known to have the assignment. Until then, the coordinator must resend it."""
    return task.status == "queued" and not task.is_submitted


def get_waiting_status(blocked_by: list[str], plan: Mapping[str, Task]) -> TaskStatus:
    """Return the status of a task that has not started."""
    for key in blocked_by:
        if key not in plan or plan[key].status != "completed":
            return "blocked"
    return "ready"


def is_replay(mission: MissionState, event_id: str, fingerprint: str) -> bool:
    """Return whether the request is already stored. Call it first, so that a retry succeeds in any later state."""
    known = mission.fingerprints.get(event_id)
    if known is not None and known != fingerprint:
        raise make_id_reused_error()
    return known is not None


def make_id_reused_error() -> Conflict:
    return Conflict("request-conflict", "This request id was used for something else. Use a new one.")


def require_exists(mission: MissionState) -> None:
    if mission.deletion:
        raise NotFound("mission-deleted", f"Mission {mission.id} was deleted.")
    if not mission.revision:
        raise NotFound("mission-not-found", f"There is no mission {mission.id}.")


def require_undamaged(mission: MissionState) -> None:
    require_exists(mission)
    if mission.damaged:
        message = "This mission's journal is damaged. It can only be paused, stopped or deleted."
        raise Conflict("invalid-journal", message)


def require_active(mission: MissionState) -> None:
    require_undamaged(mission)
    if mission.status != "active":
        raise Conflict("mission-finished", f"The mission has ended as {mission.status}.")


def require_accepts_work(mission: MissionState) -> None:
    if mission.accepts_work:
        return
    require_undamaged(mission)
    if not mission.running:
        raise make_not_running_error(mission)
    raise Unavailable("control-pending", "Play has not reached every session yet. Wait until it has.")


def make_not_running_error(mission: MissionState) -> Conflict:
    if mission.status != "active":
        return Conflict(
            "mission-not-running",
            f"The mission has ended as {mission.status}, and takes no more work or messages.",
        )
    state = "being halted" if mission.run_state == "running" else mission.run_state
    return Conflict(
        "mission-not-running",
        f"The mission is {state}. No work is done until a person plays it.",
    )


def require_revision(mission: MissionState, expected: int | None) -> None:
    if expected is not None and expected != mission.revision:
        raise Conflict(
            "revision-conflict",
            f"The mission is at revision {mission.revision}, not {expected}. "
            "Read it again, then repeat the request with that revision.",
        )


def require_plan_unchanged(mission: MissionState, expected: int | None) -> None:
    """In `auto` mode the revision rises with every step of a task, so only a change to the plan conflicts."""
    if expected is not None and not (
        mission.is_auto and mission.plan_revision <= expected <= mission.revision
    ):
        require_revision(mission, expected)


def require_journal_capacity(mission: MissionState, entries: int, *, new_actors: int = 0) -> None:
    """Require capacity for `entries` events, beyond the reserve for a Pause, a Stop and a deletion with receipts."""
    pending_count = len(mission.pending) + len(mission.unnotified_reports)
    reserved = pending_count + 3 * (1 + len(mission.actors) + new_actors)
    if mission.revision + entries + reserved > mission.limits.journal_entries:
        raise Conflict(
            "journal-limit",
            f"This mission's journal is full, at {mission.limits.journal_entries} entries. "
            "It can still be paused, stopped and deleted.",
        )
