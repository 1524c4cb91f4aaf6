"""The summary of a schedule."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from rich.console import RenderableType
from rich.text import Text

from missiond_protocol.api.missions import MissionView
from missiond_protocol.api.schedules import (
    PendingPassage,
    Schedule,
)

from ...display.display_text import (
    describe_mission,
    describe_schedule,
    format_timestamp,
)
from ...display.schedules import format_rule
from ..output import (
    build_grid,
    mark_status,
    shorten_id,
    to_hint,
    to_line,
)


def render_summary(found: Schedule, run: MissionView | None) -> Iterator[RenderableType]:
    yield Text.assemble(to_line(found.title, "bold"), "  ", to_line(shorten_id(found.id), "dim"))
    pending, error = found.pending, found.last_error
    yield build_grid(
        [
            ("State", mark_status(describe_schedule(found))),
            ("Rule", format_rule(found.spec)),
            ("Next run", format_run_time(found, found.next_due_at)),
            ("Queued events", str(found.queued_events) if found.queued_events else None),
            (
                "Open run",
                f"{shorten_id(pending.mission_id)}, {_describe_progress(pending, run)}" if pending else None,
            ),
            (
                "Last error",
                f"{format_run_time(found, error.at)}: {error.message or error.code}" if error else None,
            ),
        ]
    )
    if pending:
        yield to_hint("Follow the run", f"watch {shorten_id(pending.mission_id)}")
    if found.spec.triggers and found.spec.triggers.http and found.state != "stopped":
        yield to_hint("Its address and secret", f"schedule webhook {shorten_id(found.id)}")
    # Resume also starts the timer, which a user of `run-now` on a paused schedule does not expect.
    is_held = found.state == "interrupted" or (run is not None and run.mission.run_state == "paused")
    for action, purpose, is_useful in (
        ("play", "Start it", True),
        ("resume", "Resume", is_held),
        ("check", "Check again", pending is not None and pending.state in ("settling", "uncertain")),
    ):
        if is_useful and action in found.actions:
            yield to_hint(purpose, f"schedule {action} {shorten_id(found.id)}")


def _describe_progress(pending: PendingPassage, run: MissionView | None) -> str:
    if run and pending.state in ("running", "paused"):
        return describe_mission(run.mission, run.activity).text.lower()
    return f"{pending.state} {pending.reason or ''}"


def format_run_time(found: Schedule, at: int | None) -> str:
    """Format `at` in the schedule's time zone, with the zone's abbreviation."""
    if not at:
        return ""
    zone = ZoneInfo(found.clock.zone)
    return f"{format_timestamp(at, zone)} {datetime.fromtimestamp(at / 1_000, zone):%Z}"
