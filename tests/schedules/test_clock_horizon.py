import pytest

from missiond.rules.schedule_clock import check_clock, find_next_due_time
from missiond_protocol.api.schedules import Clock
from missiond_protocol.errors import InvalidInput
from tests.schedules.support import to_epoch_ms


def test_a_rule_that_names_only_skipped_times_is_never_due():
    with pytest.raises(InvalidInput, match="is never due"):
        check_clock(Clock(cron="*/30 2 * 3 0#2", zone="America/New_York"), to_epoch_ms("2030-01-01T00:00Z"))


def test_the_rarest_date_is_still_found():
    leap_sunday = Clock(cron="0 0 29 2 */7", zone="UTC")
    assert find_next_due_time(leap_sunday, to_epoch_ms("2088-03-01T00:00Z")) == to_epoch_ms(
        "2128-02-29T00:00Z"
    )
