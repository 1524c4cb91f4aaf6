"""Rules for check runs, rejected reports and landings."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from missiond_protocol import ids
from missiond_protocol.checks import CheckRun, CheckStatus, Landing, Rejection
from missiond_protocol.events import CheckFinished, Event, LandingFinished, ReportRejected

from .lifecycle import require_accepts_work, require_journal_capacity, require_undamaged
from .state import MissionCommand, MissionState

_CANNOT_START_STATUSES = (126, 127)


def classify_exit_status(exit_status: int | None) -> CheckStatus:
    if exit_status is None:
        return "timed-out"
    if exit_status in _CANNOT_START_STATUSES:
        return "cannot-start"
    return "failed" if exit_status else "passed"


def find_reusable_run(
    mission: MissionState, command: str, tree: str, *, passed_only: bool
) -> CheckRun | None:
    """Return the run that makes running `command` on `tree` unnecessary."""
    statuses = ("passed",) if passed_only else ("passed", "failed", "timed-out")
    runs = (run for run in reversed(mission.check_runs) if run.kind == "check" and run.status in statuses)
    return next((run for run in runs if (run.command, run.tree) == (command, tree)), None)


def count_remaining_attempts(mission: MissionState, task_key: str | None) -> int:
    """Count the attempts that the report has left, including the current one."""
    return mission.spec.max_attempts - sum(each.task_key == task_key for each in mission.rejections)


def filter_protected_paths(paths: Iterable[str], patterns: Sequence[str], subdirectory: str) -> list[str]:
    """Match as `.gitignore` in `subdirectory` would: a pattern without an inner slash applies at any depth."""
    globs = [
        PurePosixPath(pattern.lstrip("/") if "/" in pattern.rstrip("/") else f"**/{pattern}")
        for pattern in patterns
    ]

    def is_protected(path: PurePosixPath) -> bool:
        if not path.is_relative_to(subdirectory):
            return False
        relative = path.relative_to(subdirectory)
        return any(each.full_match(glob) for each in (relative, *relative.parents) for glob in globs)

    return [path for path in paths if is_protected(PurePosixPath(path))]


class RecordCheckRun(MissionCommand):
    run: CheckRun

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        require_undamaged(mission)
        require_journal_capacity(mission, 1)
        event_id = ids.derive_event_id(mission.id, "check.finished", self.run.id)
        return [] if event_id in mission.fingerprints else [CheckFinished(id=event_id, at=now, run=self.run)]


class RejectReport(MissionCommand):
    rejection: Rejection

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        require_accepts_work(mission)
        require_journal_capacity(mission, 1)
        event_id = ids.derive_event_id(mission.id, "report.rejected", str(len(mission.rejections)))
        return [ReportRejected(id=event_id, at=now, rejection=self.rejection)]


class RecordLanding(MissionCommand):
    """The journal limit does not apply, because the branch has already moved."""

    landing: Landing

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        require_undamaged(mission)
        if mission.landing == self.landing:
            return []
        event_id = ids.derive_event_id(mission.id, "landing.finished", str(mission.revision))
        return [LandingFinished(id=event_id, at=now, landing=self.landing)]
