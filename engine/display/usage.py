"""Grouping of usage rows, for the command line and the dashboard."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from missiond_protocol.api.usage import UsageRow
from missiond_protocol.base import Record

Dimension = Literal["project", "model", "mission", "day"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
ITEMIZED_MISSION_COUNT = 200


class UsageGroup(Record, omit_defaults=True):
    """Only the fields of the requested dimensions are set."""

    project: str | None = None
    model: str | None = None
    mission: str | None = None
    """The id, or `others` for the missions that are not itemized."""
    label: str | None = None
    day: str | None = None
    cost: float
    tokens: int


def group_usage(rows: Iterable[tuple[str, UsageRow]], dimensions: Sequence[Dimension]) -> list[UsageGroup]:
    """Sum (project directory, row) pairs. Groups are ordered by day, if it is a dimension, and then by cost."""
    members: dict[tuple[tuple[str, str], ...], list[UsageRow]] = {}
    for directory, row in rows:
        values = {
            "project": directory,
            "model": row.model or "unknown",
            "mission": row.mission_id or "others",
            "day": row.day.isoformat(),
        }
        members.setdefault(tuple((name, values[name]) for name in dimensions), []).append(row)
    groups = [
        UsageGroup(
            **dict(key),
            label=_get_label(group[0]) if "mission" in dimensions else None,
            cost=math.fsum(row.cost for row in group),
            tokens=sum(row.tokens for row in group),
        )
        for key, group in members.items()
    ]
    return sorted(groups, key=lambda group: (group.day or "", -group.cost, -group.tokens))


def _get_label(row: UsageRow) -> str:
    return (row.label or "A deleted mission") if row.mission_id else "Earlier missions"
