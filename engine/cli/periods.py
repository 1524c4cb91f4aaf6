"""The values of `--since` and `--older-than`."""

import re
from datetime import date, datetime, time, timedelta

import click

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class PastTime(click.ParamType[datetime]):
    """A local time, given as `today`, `yesterday`, a date, or a duration before now."""

    name = "WHEN"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        text = value.strip().lower()
        if text in ("today", "yesterday"):
            return datetime.combine(date.today() - timedelta(days=text == "yesterday"), time())
        if duration := re.fullmatch(r"([0-9]{1,4})([mhdw])", text):
            return datetime.now() - timedelta(**{_UNITS[duration[2]]: int(duration[1])})
        try:
            return datetime.combine(max(date.fromisoformat(text), date(1970, 1, 2)), time())
        except ValueError:
            self.fail(
                f"{value!r} is not today, yesterday, a date like 2027-01-31, or a duration like 12h or 7d."
            )


def to_epoch_ms(moment: datetime) -> int:
    return max(0, int(moment.timestamp() * 1_000))
