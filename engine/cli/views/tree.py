"""The task tree: one row for each task, with the subagents that work on it below."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from missiond_protocol.activity import SessionActivity
from missiond_protocol.api.missions import MissionView
from missiond_protocol.plan import Native, Task

from ...display.activity_tree import SessionTree
from ...display.display_text import Phrase, describe_session, describe_task, format_cost, format_duration
from ...display.plans import describe_attempts, get_task_cost
from ..output import MARKS, STYLES, to_line

_MAX_INDENT = 6
_MIN_WIDTH_FOR_TIME = 64
_MAX_TITLE_WIDTH = 64
_MAX_DETAIL_WIDTH = 36


class Row(NamedTuple):
    depth: int
    title: str
    status: Phrase
    time: str
    cost: float
    detail: str = ""
    subagent: bool = False


class Tree:
    """A rich renderable. If `rows` exceed `max_lines`, it shows those with the highest priority."""

    def __init__(self, rows: list[Row], max_lines: int | None = None) -> None:
        self._rows = rows
        self._max_lines = max_lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows, omitted = _truncate_rows(self._rows, self._max_lines)
        titles = [Text("  " * min(row.depth, _MAX_INDENT)) + _render_title(row) for row in rows]
        columns = _render_columns(rows, with_time=options.max_width >= _MIN_WIDTH_FOR_TIME)
        free_width = options.max_width - max((cells.cell_len for cells in columns), default=0)
        details = min(_MAX_DETAIL_WIDTH, max((len(row.detail) + 2 for row in rows if row.detail), default=0))
        free_width = max(free_width - details, min(free_width, _MAX_TITLE_WIDTH // 2))
        width = max(
            8, min(free_width, _MAX_TITLE_WIDTH, max((title.cell_len for title in titles), default=0))
        )
        for row, title, cells in zip(rows, titles, columns, strict=True):
            title.truncate(width, overflow="ellipsis", pad=True)
            line = Text.assemble(title, cells, no_wrap=True, overflow="ellipsis")
            if row.detail and options.max_width - line.cell_len >= min(10, details):
                line += Text("  ") + to_line(row.detail, "red" if row.status.tone == "bad" else "dim")
            yield line
        if omitted:
            yield Text(f"… {omitted}", "dim", no_wrap=True, overflow="ellipsis")


def build_task_rows(view: MissionView, now: int, *, with_keys: bool = False) -> list[Row]:
    """Build rows for the coordinator, the tasks, and the active subagents with their ancestors."""
    mission, builder = view.mission, _RowBuilder(view, now)
    keys = {task.key for task in mission.tasks}
    children: defaultdict[str | None, list[Task]] = defaultdict(list)
    for task in mission.tasks:
        parent = task.execution_mode.parent_task_key if isinstance(task.execution_mode, Native) else None
        children[parent if parent in keys else None].append(task)

    def build_subtree(parent: str | None, depth: int) -> Iterator[Row]:
        for task in children[parent]:
            row = builder.build_task_row(task, depth)
            yield (
                row._replace(title=f"{task.key}: {task.title}")
                if with_keys and task.key != task.title
                else row
            )
            yield from builder.build_active_rows(builder.get_sessions(task), depth + 1)
            yield from build_subtree(task.key, depth + 1)

    rows = []
    coordinator = builder.sessions.get(mission.coordinator_session_id)
    if coordinator and mission.status == "active":
        rows.append(builder.build_session_row(coordinator, 0)._replace(title="Coordinator", subagent=False))
        rows += builder.build_active_rows([coordinator], 1)
    return [*rows, *build_subtree(None, 0)]


def build_session_rows(view: MissionView, now: int) -> list[Row]:
    """Build a row for every session of the mission."""
    builder = _RowBuilder(view, now)
    return [
        builder.build_session_row(session, depth)._replace(
            subagent=bool(depth), detail=f"{session.session_id} {session.failure or ''}"
        )
        for depth, session in builder.walk(builder.roots, builder.sessions)
    ]


class _RowBuilder(SessionTree):
    def __init__(self, view: MissionView, now: int) -> None:
        super().__init__(view.activity)
        self._view = view
        self._now = now
        self._done = {task.key for task in view.mission.tasks if task.status == "completed"}
        of_tasks = {known.session_id for task in view.activity.tasks.values() for known in task.sessions}
        self._busy_subagents = self.get_busy_ids() - of_tasks

    def get_sessions(self, task: Task) -> list[SessionActivity]:
        observed = self._view.activity.tasks.get(task.key)
        known = observed.sessions if observed else []
        return [self.sessions[each.session_id] for each in known if each.session_id in self.sessions]

    def build_task_row(self, task: Task, depth: int) -> Row:
        observed = self._view.activity.tasks.get(task.key)
        started = min((session.created_at for session in self.get_sessions(task)), default=None)
        working = observed is not None and (observed.active or observed.waiting)
        ended = task.report.created_at if task.report else self._now if working else None
        status, detail = describe_task(task, observed), ""
        if observed and observed.failure and not task.report:
            status, detail = Phrase(status.text, "bad"), observed.failure
        elif task.status == "blocked":
            detail = "after " + ", ".join(key for key in task.blocked_by if key not in self._done)
        elif task.replaced_by_task_key:
            detail = f"replaced by {task.replaced_by_task_key}"
        elif task.progress and task.progress.rejection_count:
            cause = "" if task.status == "completed" else f": {task.progress.rejection}"
            detail = describe_attempts(self._view.mission, task) + cause
        time = format_duration(ended - started) if started and ended else ""
        return Row(depth, task.title, status, time, get_task_cost(task, observed), detail)

    def build_session_row(self, session: SessionActivity, depth: int) -> Row:
        time = format_duration(self._now - session.created_at) if session.active and session.parent_id else ""
        status = describe_session(session)
        is_coordinator = session.session_id == self._view.mission.coordinator_session_id
        title = "Coordinator" if is_coordinator else session.title
        return Row(depth, title, status, time, session.cost, session.failure or "", subagent=True)

    def build_active_rows(self, parents: list[SessionActivity], depth: int) -> list[Row]:
        children = [child for parent in parents for child in self.children[parent.session_id]]
        found = self.walk(children, self._busy_subagents, depth)
        return [self.build_session_row(session, level) for level, session in found]


def _render_title(row: Row) -> Text:
    mark = Text("↳" if row.subagent else MARKS[row.status.tone], STYLES[row.status.tone])
    return Text.assemble(mark, " ", to_line(row.title, "dim" if row.subagent else ""))


def _render_columns(rows: list[Row], *, with_time: bool) -> list[Text]:
    status_width = max((len(row.status.text) for row in rows), default=0)
    return [
        Text.assemble(
            (f"  {row.status.text:{status_width}}", STYLES[row.status.tone]),
            (f" {row.time:>7}" if with_time else "", "dim"),
            (f" {format_cost(row.cost) if row.cost else '':>7}", "dim"),
        )
        for row in rows
    ]


def _truncate_rows(rows: list[Row], max_lines: int | None) -> tuple[list[Row], str]:
    """Return the rows that fit in `max_lines`, in order, and a summary of the omitted ones."""
    if max_lines is None or len(rows) <= max_lines:
        return rows, ""
    priority = {"attention": 0, "bad": 1, "active": 2, "quiet": 3, "good": 4}

    def get_rank(index: int) -> tuple[int, int]:
        # Rank subagents after active tasks, and by depth, so that no row is shown without its parent.
        row = rows[index]
        if index == 0:
            return (-1, 0)
        return (2, 1 + row.depth) if row.subagent else (priority[row.status.tone], 0)

    visible = set(sorted(range(len(rows)), key=get_rank)[: max(1, max_lines - 1)])
    hidden: defaultdict[str, int] = defaultdict(int)
    for index, row in enumerate(rows):
        if index not in visible:
            hidden["subagents" if row.subagent else row.status.text.lower()] += 1
    counts = ", ".join(f"{number} {status}" for status, number in hidden.items())
    return [rows[index] for index in sorted(visible)], f"not shown: {counts}"
