"""The due times of a schedule, in epoch milliseconds and independent of the host's time zone.

cronsim gets only naive local times, because its results are wrong around daylight saving transitions.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from missiond_protocol.api.schedules import Clock
from missiond_protocol.parsing import make_input_error

_PSEUDO_ZONES = {"localtime", "posixrules", "Factory"}
"""Files in the zone database of some hosts that are not time zones."""
_HORIZON_YEARS = 50
"""Bounds the search for a rule that matches only skipped times. The rarest real date recurs sooner."""


def check_clock(clock: Clock, now: int, *, has_triggers: bool = False) -> None:
    if (clock.time and clock.cron) or not (clock.time or clock.cron or has_triggers):
        raise make_input_error(
            "A clock takes either time, for a daily run, or cron. With a trigger it may have neither."
        )
    if clock.zone not in available_timezones() - _PSEUDO_ZONES:
        raise make_input_error(
            f"There is no time zone {clock.zone}. Give an IANA name, such as Europe/Paris."
        )
    if not (clock.time or clock.cron):
        return
    if len(_get_cron_fields(clock)) != 5:
        raise make_input_error("cron takes five fields: minute, hour, day of month, month and day of week.")
    try:
        if find_next_due_time(clock, now) is None:
            raise make_input_error(f"The cron rule {clock.cron} is never due.")
    except CronSimError as error:
        raise make_input_error(f"The cron rule {clock.cron} is not valid: {error}.") from None


def find_next_due_time(clock: Clock, now: int) -> int | None:
    """Return the first due time after `now`."""
    return _find_nearest_due_time(clock, now, 1)


def find_latest_due_time(clock: Clock, now: int) -> int | None:
    """Return the last due time at or before `now`."""
    return _find_nearest_due_time(clock, now + 1, -1)


def _find_nearest_due_time(clock: Clock, origin: int, direction: Literal[1, -1]) -> int | None:
    """Search until no candidate can be nearer, because local times are out of order in a repeated hour."""
    nearest: int | None = None
    for instants in _iter_due_times(clock, origin, direction) if clock.time or clock.cron else ():
        distances = [(instant - origin) * direction for instant in instants]
        if nearest and distances and min(distances) >= nearest:
            break
        nearest = min((each for each in (nearest, *distances) if each and each > 0), default=None)
    return origin + nearest * direction if nearest else None


def _iter_due_times(clock: Clock, origin: int, direction: Literal[1, -1]) -> Iterator[list[int]]:
    """Yield the instants of each matching local time, starting far enough behind `origin` to miss none."""
    zone, fields = ZoneInfo(clock.zone), _get_cron_fields(clock)
    moment = datetime.fromtimestamp(origin // 1_000, UTC)
    offsets = [(moment + timedelta(days)).astimezone(zone).utcoffset() or timedelta() for days in (-1, 0, 1)]
    start_offset = (min if direction > 0 else max)(offsets) - timedelta(seconds=direction)
    has_fixed_time = not any(field.startswith("*") for field in fields[:2])
    for local in CronSim(" ".join(fields), moment.replace(tzinfo=None) + start_offset, reverse=direction < 0):
        if abs(local.year - moment.year) > _HORIZON_YEARS:
            return
        yield _find_first_occurrence(local, zone) if has_fixed_time else _list_occurrences(local, zone)


def _get_cron_fields(clock: Clock) -> list[str]:
    if clock.time:
        hour, minute = clock.time.split(":")
        return [minute, hour, "*", "*", "*"]
    return (clock.cron or "").split()


def _list_occurrences(local: datetime, zone: ZoneInfo) -> list[int]:
    """List the instants of `local`: none if a clock change skips it, and two if one repeats it."""
    first, second = (int(local.replace(tzinfo=zone, fold=fold).timestamp()) * 1_000 for fold in (0, 1))
    return sorted({first, second}) if first <= second else []


def _find_first_occurrence(local: datetime, zone: ZoneInfo) -> list[int]:
    """Return the first instant of `local`, or of the next existing minute. A fully skipped date has none."""
    existing = local
    while not (found := _list_occurrences(existing, zone)):
        existing += timedelta(minutes=1)
    if existing.date() != local.date() and not _list_occurrences(datetime.combine(local, time()), zone):
        return []
    return found[:1]
