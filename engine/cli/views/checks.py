"""A mission's check runs, its landing and its diff."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from missiond_protocol.api.review import Diff
from missiond_protocol.api.worktrees import FileChange
from missiond_protocol.checks import CheckRun, RunningCheck
from missiond_protocol.mission import MissionMap
from missiond_protocol.spec import MissionSpec

from ...display import checks
from ...display.display_text import format_count, format_duration
from ..output import build_table, mark_status, shorten_id, to_heading, to_hint, to_line, to_text

_MAX_LISTED_RUNS = 10
_MAX_OUTPUT_LINES = 15
_PATCH_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}


def render_checks(mission: MissionMap) -> Iterator[RenderableType]:
    if mission.checks or mission.check_runs:
        yield to_heading("Checks")
    elif mission.status != "completed" and not mission.landing:
        return
    else:
        yield ""
    for run in mission.check_runs[-_MAX_LISTED_RUNS:]:
        yield render_run(run)
        if run is mission.check_runs[-1] and run.status != "passed":
            yield from map(render_output_line, run.output.splitlines()[-_MAX_OUTPUT_LINES:])
    yield mark_status(checks.describe_verification(mission))
    if mission.result and mission.result.commit_error and not mission.landing:
        yield to_text(f"The work is not committed. {mission.result.commit_error}", "yellow")
    if mission.landing:
        yield mark_status(checks.describe_landing(mission.landing))


def render_run(run: CheckRun) -> Text:
    details = f"{format_duration(run.duration_ms)} · tree {run.tree[:10]} · {shorten_id(run.id)}"
    return Text.assemble(mark_status(checks.describe_run(run)), "  ", to_line(details, "dim"))


def render_output_line(line: str) -> Text:
    """A progress bar redraws itself after a carriage return, so only its last state is shown."""
    return Text("  │ ", "dim") + to_text(checks.strip_styles(line).rstrip("\r").rpartition("\r")[2])


def render_next_steps(mission: MissionMap) -> Iterator[RenderableType]:
    name, landing = shorten_id(mission.id), mission.landing
    if mission.status == "active" and mission.pause_reason == "check":
        yield to_hint("Change the checks", f"edit {name} --check CMD")
    elif landing and landing.status == "failed":
        yield from render_landing_hints(mission.id, landing.error_code)
    elif mission.status == "failed" and mission.rejections:
        yield to_hint("Read the full log", f"checks {name} --log")
        yield to_hint("Have it go on", f'continue {name} "TEXT"')


def render_landing_hints(mission_id: str, error_code: str | None) -> Iterator[Text]:
    name = shorten_id(mission_id)
    if error_code in ("merge-conflict", "check-failed", "worktree-state"):
        yield to_hint("Have an agent resolve it", f'continue {name} "Resolve what blocks the landing"')
    elif error_code != "mission-active":
        yield to_hint("Once that is fixed", f"land {name}")


def list_options(source: MissionMap | MissionSpec) -> list[tuple[str, str | None]]:
    return [
        *(("Check", command) for command in source.checks or ()),
        ("Set-up", source.setup),
        ("Protected", " ".join(source.protected_paths)),
        ("Attempts", str(source.max_attempts) if source.checks or source.protected_paths else None),
        ("Landing", "after a verified finish" if source.land else None),
    ]


def render_line_counts(change: FileChange) -> tuple[Text, Text]:
    added, removed = ("binary", "") if change.binary else (f"+{change.added}", f"-{change.removed}")
    return to_line(added, "green"), to_line(removed, "red")


def render_diffstat(diff: Diff) -> Iterator[RenderableType]:
    rows = [
        (
            f"{file.old_path} → {file.path}" if file.old_path else file.path,
            *render_line_counts(file),
        )
        for file in diff.files
    ]
    if rows:
        yield build_table(["", "", ""], rows)
    added, removed = sum(file.added for file in diff.files), sum(file.removed for file in diff.files)
    yield to_line(f"{format_count(len(rows), 'file')} changed, +{added} -{removed}")


def render_patch(patch: str) -> Text:
    lines = patch.removesuffix("\n").split("\n")
    return Text("\n").join(
        to_text(line.removesuffix("\r"), _PATCH_STYLES.get(line[:1], "")) for line in lines
    )


class OutputTracker:
    """Yields each line of a check's output once, from the successive tails that a follower reads."""

    def __init__(self) -> None:
        self._offsets: dict[str, int] = {}

    def take_new_lines(self, run: RunningCheck) -> Iterator[str]:
        tail = run.output.encode()
        unread_count = run.log_bytes - self._offsets.get(run.id, 0)
        unread = tail[max(0, len(tail) - unread_count) :]
        complete = unread if isinstance(run, CheckRun) else unread[: unread.rfind(b"\n") + 1]
        if complete:
            self._offsets[run.id] = run.log_bytes - (len(unread) - len(complete))
            if unread_count > len(tail):
                yield f"… {unread_count - len(tail):,} bytes are only in the log"
            yield from complete.decode(errors="replace").removesuffix("\n").split("\n")
