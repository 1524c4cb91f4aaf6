import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import trio

from missiond_protocol.api.schedules import Clock
from tests.schedules.support import DAY, HOUR, MINUTE, complete, create_schedule, to_epoch_ms

DAILY = {
    "America/New_York": "02:30",  # skipped in spring
    "Europe/Berlin": "02:30",  # skipped in spring, and repeated in autumn
}
ON_SUNDAYS = {
    "Australia/Lord_Howe": "01:45",  # repeated, by a change of half an hour
    "America/Santiago": "00:00",  # a day with no midnight
    "Asia/Kathmandu": "23:45",
}
CLOCKS = {zone: Clock(time=at, zone=zone) for zone, at in DAILY.items()} | {
    zone: Clock(cron=f"{at[3:]} {at[:2]} * * sun", zone=zone) for zone, at in ON_SUNDAYS.items()
}


def list_due_times(zone, start_ms, end_ms):
    """By brute force, from UTC: each date's first quarter of an hour that reads the chosen time or later."""
    at, firsts = (DAILY | ON_SUNDAYS)[zone], {}
    for instant in range(start_ms - 2 * DAY * 1_000, end_ms, 15 * MINUTE * 1_000):
        local = datetime.fromtimestamp(instant / 1_000, ZoneInfo(zone))
        if f"{local.hour:02}:{local.minute:02}" >= at and (zone in DAILY or local.isoweekday() == 7):
            firsts.setdefault(local.date(), instant)
    return [instant for instant in firsts.values() if instant >= start_ms]


def list_expected_starts(due, outages):
    """What is due while the daemon is down starts when it is back, and of several only the latest."""
    starts = {}
    for instant in due:
        starts[next((up for down, up in outages if down < instant <= up), instant)] = instant
    return list(starts.items())


@pytest.fixture
def starts(runtime):
    """For each schedule's instructions: when a run started, and its coordinator."""
    started = defaultdict(list)

    async def script(turn):
        started[turn.text].append((runtime.clock(), turn.session.id))
        await complete(turn)

    runtime.set_script(script)
    return started


async def test_a_year_in_five_zones_with_random_restarts(
    mission_workspace, mission_kernel, mission_clock, starts
):
    chance, start_ms, outages = random.Random(2030), mission_clock(), []
    schedules = {
        zone: await create_schedule(mission_workspace, zone, clock) for zone, clock in CLOCKS.items()
    }
    for schedule in schedules.values():
        await schedule.control("play")
    results = defaultdict(dict)
    await trio.sleep(30)  # so that the daemon never goes down in the very instant in which a run is due
    while mission_clock() < start_ms + 365 * DAY * 1_000:
        mission_kernel.crash()
        down = mission_clock()
        await trio.sleep(MINUTE * chance.choice([0, 0, 5, 90, 600, 3_300]))
        await mission_kernel.restart()
        outages.append((down, mission_clock()))
        await trio.sleep(MINUTE * chance.randint(1, 14 * 24 * 60))
        for zone, schedule in schedules.items():
            results[zone] |= {run.coordinator_session_id: run for run in (await schedule.read()).history}

    for zone in CLOCKS:
        due = list_due_times(zone, start_ms, mission_clock())
        happened = [(started_at, results[zone][session_id].due_at) for started_at, session_id in starts[zone]]
        assert happened == list_expected_starts(due, outages)
        assert len(happened) == len(results[zone]) >= 52
        assert zone in ON_SUNDAYS or len(happened) < len(due), "some outage must span two due times"
        assert {run.outcome for run in results[zone].values()} == {"completed"}
    stats = mission_kernel.kernel.stats()
    assert (stats.open_missions, stats.indexed_sessions, stats.restarts) == (0, 0, 0)


@pytest.mark.parametrize("at", ["01:30", "02:30"])
@pytest.mark.parametrize(
    ("first_day", "restart_at"),
    [("2030-03-09", "2030-03-10T03:10-04:00"), ("2030-11-02", "2030-11-03T01:10-05:00")],
)
async def test_new_york_has_one_run_a_day_over_a_clock_change_with_a_restart_in_it(
    mission_workspace, mission_kernel, mission_clock, starts, at, first_day, restart_at
):
    zone = ZoneInfo("America/New_York")
    midnight = datetime.fromisoformat(first_day).replace(tzinfo=zone)
    mission_clock.set(midnight.astimezone(UTC))
    await (await create_schedule(mission_workspace, "Go.", Clock(time=at, zone=zone.key))).control("play")
    await trio.sleep((to_epoch_ms(restart_at) - mission_clock()) / 1_000)
    await mission_kernel.restart()
    await trio.sleep(DAY + 12 * HOUR)
    days = [datetime.fromtimestamp(started_at / 1_000, zone).date() for started_at, _ in starts["Go."]]
    assert days == [midnight.date() + timedelta(day) for day in range(3)]
