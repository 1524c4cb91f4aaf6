"""Layered layout of the dependency graph, in which every edge points to the right."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from math import ceil
from statistics import fmean

from missiond_protocol.plan import Task

_TASKS_PER_COLUMN = 14
_COMPACT_TASK_THRESHOLD = 24
_COMPACT_COLUMN_THRESHOLD = 6
_MARGIN = 12
_ROW_GAP = 8
_SWEEPS = 4


@dataclass(frozen=True)
class Segment:
    """A segment of one or more edges, as SVG path data. `tasks` are the endpoints of those edges."""

    path: str
    tasks: tuple[str, ...]
    ends_at_task: bool


@dataclass(frozen=True)
class Graph:
    width: int
    height: int
    node_width: int
    node_height: int
    compact: bool
    corners: dict[str, tuple[int, int]]
    segments: list[Segment]


@dataclass(eq=False)
class _Slot:
    """A position in a column: a task, or a dummy node that edges pass through."""

    column: int
    height: int
    key: str | None = None
    center_y: float = 0
    before: list[_Slot] = field(default_factory=list)
    after: list[_Slot] = field(default_factory=list)


def layout_tasks(tasks: Sequence[Task]) -> Graph:
    return _compute_layout(tuple((task.key, tuple(task.blocked_by)) for task in tasks))


@lru_cache(maxsize=32)  # a plan's shape changes far less often than its states
def _compute_layout(plan: tuple[tuple[str, tuple[str, ...]], ...]) -> Graph:
    dependencies = dict(plan)
    edges = [(source, key) for key, sources in plan for source in sources]
    column_of = _assign_columns(dependencies, edges)
    column_count = max(column_of.values(), default=0) + 1
    compact = len(plan) > _COMPACT_TASK_THRESHOLD or column_count > _COMPACT_COLUMN_THRESHOLD
    node_width, node_height, gap = (130, 34, 34) if compact else (180, 62, 44)

    nodes = {key: _Slot(column, node_height, key) for key, column in column_of.items()}
    segments = _route_edges(edges, nodes)
    columns: list[list[_Slot]] = [[] for _ in range(column_count)]
    for slot in dict.fromkeys([*(nodes[key] for key in dependencies), *(end for _, end in segments)]):
        columns[slot.column].append(slot)
    height = _arrange_columns(columns)

    def get_left(slot: _Slot) -> int:
        return _MARGIN + slot.column * (node_width + gap)

    def build_path(start: _Slot, end: _Slot) -> str:
        x, control_x, y, to_y = (
            get_left(end),
            get_left(end) - gap // 2,
            round(start.center_y),
            round(end.center_y),
        )
        extension = "" if end.key else f"h{node_width}"
        return f"M{x - gap} {y}C{control_x} {y} {control_x - 6} {to_y} {x - 6} {to_y}h6{extension}"

    return Graph(
        width=2 * _MARGIN + column_count * (node_width + gap) - gap,
        height=height,
        node_width=node_width,
        node_height=node_height,
        compact=compact,
        corners={
            key: (get_left(slot), round(slot.center_y) - node_height // 2) for key, slot in nodes.items()
        },
        segments=[
            Segment(build_path(start, end), tuple(sorted(keys)), end.key is not None)
            for (start, end), keys in segments.items()
        ],
    )


def _assign_columns(dependencies: dict[str, tuple[str, ...]], edges: list[tuple[str, str]]) -> dict[str, int]:
    """Place each task right of its dependencies. A full column overflows, which limits the height."""
    linked = {key for edge in edges for key in edge}
    column_of: dict[str, int] = {}
    filled: Counter[int] = Counter()

    def assign_column(key: str, column: int, capacity: int) -> None:
        while filled[column] >= capacity:
            column += 1
        column_of[key] = column
        filled[column] += 1

    for key in TopologicalSorter(
        {key: dependencies[key] for key in dependencies if key in linked}
    ).static_order():
        assign_column(
            key, max((column_of[source] + 1 for source in dependencies[key]), default=0), _TASKS_PER_COLUMN
        )
    grid_rows = ceil(len(dependencies) / (4 if len(dependencies) <= _COMPACT_TASK_THRESHOLD else 6))
    rows = max([grid_rows, *filled.values()])
    for key in dependencies:
        if key not in linked:
            assign_column(key, 0, rows)
    return column_of


def _route_edges(
    edges: list[tuple[str, str]], nodes: dict[str, _Slot]
) -> dict[tuple[_Slot, _Slot], set[str]]:
    """Split the edges into segments between adjacent columns.

    Long edges share the lane of their endpoint with the higher degree. A lane has one source or one target,
    so it never implies an edge that does not exist.
    """
    out_degree = Counter(source for source, _ in edges)
    in_degree = Counter(target for _, target in edges)
    lanes: dict[tuple[str, str, int], _Slot] = {}
    segments: dict[tuple[_Slot, _Slot], set[str]] = defaultdict(set)
    for source, target in edges:
        owner = ("from", source) if out_degree[source] >= in_degree[target] else ("to", target)
        crossed = range(nodes[source].column + 1, nodes[target].column)
        lane_slots = [lanes.setdefault((*owner, column), _Slot(column, 0)) for column in crossed]
        for segment in pairwise([nodes[source], *lane_slots, nodes[target]]):
            segments[segment] |= {source, target}
    for start, end in segments:
        start.after.append(end)
        end.before.append(start)
    return segments


def _arrange_columns(columns: list[list[_Slot]]) -> int:
    """Move each slot to the barycenter of its neighbours, to reduce crossings. Return the height."""
    # Bound all columns by the tallest one, or a long plan would drift down the page.
    max_offset = 0.52 * max(sum(slot.height + _ROW_GAP for slot in column) for column in columns)
    for column in columns:
        _position_slots(column, dict.fromkeys(column, 0), max_offset)
    for _ in range(_SWEEPS):
        for column in reversed(columns):
            _position_slots(
                column,
                {slot: _get_barycenter(slot.after or slot.before or [slot]) for slot in column},
                max_offset,
            )
        for column in columns:
            _position_slots(
                column,
                {slot: _get_barycenter(slot.before or slot.after or [slot]) for slot in column},
                max_offset,
            )

    slots = [slot for column in columns for slot in column]
    top = min((slot.center_y - slot.height / 2 for slot in slots), default=0)
    for slot in slots:
        slot.center_y += _MARGIN - top
    return ceil(max((slot.center_y + slot.height / 2 for slot in slots), default=0)) + _MARGIN


def _get_barycenter(slots: Iterable[_Slot]) -> float:
    return fmean(slot.center_y for slot in slots)


def _position_slots(column: list[_Slot], targets: dict[_Slot, float], max_offset: float) -> None:
    """Position the slots as close to `targets` as possible, merging runs that would overlap."""
    column.sort(key=targets.__getitem__)
    offsets = [0.0]
    for above, below in pairwise(column):
        offsets.append(offsets[-1] + (above.height + below.height) / 2 + _ROW_GAP)
    runs: list[list[float]] = []
    for slot, offset in zip(column, offsets, strict=False):
        runs.append([targets[slot] - offset])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    shifts = [shift for run in runs for shift in [fmean(run)] * len(run)]
    for slot, offset, shift in zip(column, offsets, shifts, strict=False):
        highest, lowest = -max_offset + column[0].height / 2, max_offset - offsets[-1] - column[-1].height / 2
        slot.center_y = min(max(shift, highest), lowest) + offset
