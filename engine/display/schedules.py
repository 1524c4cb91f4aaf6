"""Describes when a schedule runs."""

from missiond_protocol.api.schedules import ScheduleSpec, Triggers


def format_rule(spec: ScheduleSpec, viewer_zone: str | None = None) -> str:
    """Format the clock and the triggers. The clock's zone is named unless it is `viewer_zone`."""
    clock, triggers, parts = spec.clock, spec.triggers or Triggers(), []
    if clock.time or clock.cron:
        rule = f"daily at {clock.time}" if clock.time else f"cron {clock.cron}"
        parts.append(rule if clock.zone == viewer_zone else f"{rule} ({clock.zone})")
    if triggers.refs:
        parts.append(f"when {' or '.join(triggers.refs)} moves")
    if triggers.mission_end:
        parts.append(f"when a mission ends as {' or '.join(triggers.mission_end)}")
    if triggers.http:
        parts.append("on a signed request")
    text = "; ".join(parts)
    return text[:1].upper() + text[1:]
