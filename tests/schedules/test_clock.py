import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from missiond.rules.schedule_clock import check_clock, find_latest_due_time, find_next_due_time
from missiond_protocol.api.schedules import Clock
from missiond_protocol.errors import InvalidInput
from tests.schedules.support import to_epoch_ms

NEW_YORK = "America/New_York"


@pytest.mark.parametrize(
    ("at", "zone", "now", "due"),
    [
        ("02:30", NEW_YORK, "2030-03-10T00:00-05:00", "2030-03-10T03:00-04:00"),
        ("02:30", NEW_YORK, "2030-03-10T03:00-04:00", "2030-03-11T02:30-04:00"),
        ("01:30", NEW_YORK, "2030-11-03T00:00-04:00", "2030-11-03T01:30-04:00"),
        ("01:30", NEW_YORK, "2030-11-03T01:10-05:00", "2030-11-04T01:30-05:00"),
        ("02:15", "Australia/Lord_Howe", "2030-10-06T01:00+10:30", "2030-10-06T02:30+11:00"),
        ("00:00", "America/Santiago", "2022-09-10T12:00-04:00", "2022-09-11T01:00-03:00"),
        ("23:30", "America/Nuuk", "2024-03-30T12:00-02:00", "2024-03-31T00:00-01:00"),
        ("09:00", "Pacific/Apia", "2011-12-29T10:00-10:00", "2011-12-31T09:00+14:00"),
    ],
)
def test_a_daily_time_over_a_clock_change(at, zone, now, due):
    clock = Clock(time=at, zone=zone)
    assert find_next_due_time(clock, to_epoch_ms(now)) == to_epoch_ms(due)
    assert find_next_due_time(clock, to_epoch_ms(due) - 1) == to_epoch_ms(due)
    assert find_latest_due_time(clock, to_epoch_ms(due)) == to_epoch_ms(due)
    assert find_latest_due_time(clock, to_epoch_ms(due) - 1) <= to_epoch_ms(now)


def test_in_the_repeated_hour_the_latest_due_time_is_the_first_occurrence():
    clock = Clock(time="01:30", zone=NEW_YORK)
    for now in ("2030-11-03T01:10-05:00", "2030-11-03T01:40-05:00"):
        assert find_latest_due_time(clock, to_epoch_ms(now)) == to_epoch_ms("2030-11-03T01:30-04:00")


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        (NEW_YORK, "2030-03-10T04:00Z"),
        (NEW_YORK, "2030-11-03T03:00Z"),
        ("Australia/Lord_Howe", "2030-04-06T12:00Z"),
        ("Australia/Lord_Howe", "2030-10-05T12:00Z"),
    ],
)
def test_a_rule_with_a_star_follows_the_clock_on_the_wall(zone, start):
    clock = Clock(cron="*/20 * * * *", zone=zone)
    minutes = range(to_epoch_ms(start), to_epoch_ms(start) + 8 * 3_600_000, 60_000)
    due = [at for at in minutes if datetime.fromtimestamp(at / 1_000, ZoneInfo(zone)).minute % 20 == 0]
    for now in minutes[30:-30:7]:
        assert find_next_due_time(clock, now) == min(at for at in due if at > now)
        assert find_latest_due_time(clock, now) == max(at for at in due if at <= now)


def test_cron_takes_names_and_ranges():
    clock = Clock(cron="30 7 * * mon-fri", zone="Europe/Paris")
    assert find_next_due_time(clock, to_epoch_ms("2030-01-04T08:00+01:00")) == to_epoch_ms(
        "2030-01-07T07:30+01:00"
    )


def test_the_zone_of_the_host_plays_no_part(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Kathmandu")
        time.tzset()
        due = find_next_due_time(Clock(time="09:00", zone=NEW_YORK), to_epoch_ms("2030-01-01T00:00Z"))
    time.tzset()
    assert datetime.fromtimestamp(due / 1_000, UTC) == datetime(2030, 1, 1, 14, tzinfo=UTC)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"zone": "UTC"}, "either time"),
        ({"time": "09:00", "cron": "* * * * *", "zone": "UTC"}, "either time"),
        ({"time": "09:00", "zone": "+02:00"}, "no time zone"),
        ({"time": "09:00", "zone": "localtime"}, "no time zone"),
        ({"time": "09:00", "zone": "../UTC"}, "no time zone"),
        ({"cron": "* * * * * *", "zone": "UTC"}, "five fields"),
        ({"cron": "61 * * * *", "zone": "UTC"}, "Bad minute"),
        ({"cron": "0 0 30 2 *", "zone": "UTC"}, "Bad day-of-month"),
        ({"cron": "0 0 */31 2 mon#5", "zone": "UTC"}, "never due"),
    ],
)
def test_a_bad_clock_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InvalidInput, match=cause):
        check_clock(Clock(**fields), to_epoch_ms("2030-01-01T00:00Z"))
