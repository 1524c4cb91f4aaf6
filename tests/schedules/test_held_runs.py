"""A run that does not end holds the later ones back, and the announcements say so."""

import trio

from tests.schedules.support import DAY, HOUR, MINUTE, work_forever


async def test_a_hung_run_is_announced_once_when_the_next_is_due(schedule, runtime, announcements):
    runtime.set_script(work_forever)
    await schedule.control("play")
    await trio.sleep(DAY + 9 * HOUR - MINUTE)
    (silence,) = announcements
    assert silence.text.endswith("no progress. Later runs of its schedule are held back until it ends.")

    await trio.sleep(MINUTE + 1)
    assert (announcements[1].kind, announcements[1].mission_id) == (
        "stalled",
        (await schedule.get_run_mission()).id,
    )
    assert "the next run is now due. Later runs of its schedule are held back" in announcements[1].text
    await trio.sleep(3 * DAY)
    assert len(announcements) == 2


async def test_a_paused_schedule_has_no_due_time_to_announce(schedule, runtime, announcements):
    runtime.set_script(work_forever)
    await schedule.control("run-now")
    await trio.sleep(2 * DAY)
    assert ["now due" in each.text for each in announcements] == [False]
