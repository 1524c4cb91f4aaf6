"""Arithmetic on usage entries."""

from collections.abc import Iterable
from datetime import date

from msgspec.structs import replace

from missiond_protocol.api.usage import UsageEntry
from missiond_protocol.mission import Usage

UNKNOWN_MODEL = "unknown"
_COST_TOLERANCE = 1e-9


def get_day(at: int) -> date:
    """Return the calendar day of `at` (epoch milliseconds) in the local time zone."""
    return date.fromtimestamp(at / 1_000)


def merge_entries(entries: Iterable[UsageEntry]) -> list[UsageEntry]:
    """Sum `entries` by day and model, and omit the sums that are zero."""
    totals: dict[tuple[date, str], tuple[float, int]] = {}
    for entry in entries:
        cost, tokens = totals.get((entry.day, entry.model), (0.0, 0))
        totals[entry.day, entry.model] = cost + entry.cost, tokens + entry.tokens
    return [
        UsageEntry(day=day, model=model, cost=cost, tokens=tokens)
        for (day, model), (cost, tokens) in totals.items()
        if tokens or abs(cost) > _COST_TOLERANCE
    ]


def negate_entry(entry: UsageEntry) -> UsageEntry:
    return replace(entry, cost=-entry.cost, tokens=-entry.tokens)


def complete_entries(
    entries: list[UsageEntry], total: Usage, at: int, model: str = UNKNOWN_MODEL
) -> list[UsageEntry]:
    """Return `entries` with the part of `total` that they lack, attributed to `model` on the day of `at`."""
    remainder = UsageEntry(
        day=get_day(at),
        model=model,
        cost=total.cost - sum(entry.cost for entry in entries),
        tokens=total.tokens - sum(entry.tokens for entry in entries),
    )
    return merge_entries([*entries, remainder])
