"""Progress displays: a live tree on a terminal, and one line per change otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.missions import MissionView
from missiond_protocol.checks import CheckRun
from missiond_protocol.feed import Announcement

from ...display.checks import describe_run, describe_subject
from ...display.display_text import Phrase, describe_mission, describe_task
from ..output import get_time_ms, mark_status, print_parts, to_line
from ..views.checks import OutputTracker, render_output_line
from ..views.mission import list_problems, render_state
from ..views.questions import render_question
from ..views.tree import Tree, build_task_rows

_MAX_PROBLEMS_SHOWN = 3


class PlainDisplay:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._printed: dict[str, Phrase] = {}
        self._started_keys: set[str] = set()
        self._output = OutputTracker()
        self._printed_run_ids: set[str] | None = None

    def print_status(self, phrase: Phrase, at: int | None = None) -> None:
        """Print a permanent line with the timestamp `at`, by default the current time."""
        when = datetime.fromtimestamp((at or get_time_ms()) / 1_000)
        stamp = f"{when:%H:%M:%S}" if when.date() == date.today() else f"{when:%Y-%m-%d %H:%M}"
        print_parts(Text.assemble((f"{stamp} ", "dim"), mark_status(phrase)), on=self.console)

    def update(self, view: MissionView) -> None:
        mission = view.mission
        for task in mission.tasks:
            status = describe_task(task, view.activity.tasks.get(task.key))
            if status.text in ("Active", "Awaiting your input"):
                self._started_keys.add(task.key)
            # A task is briefly ready again between its subagent's exit and its report. Skip that.
            if not (status.text == "Ready" and task.key in self._started_keys):
                self._print_if_changed(
                    f"task {task.key}", Phrase(f"{status.text}: {task.title} [{task.key}]", status.tone)
                )
        self._print_checks(view)
        if not (mission.control and mission.control.pending):
            self._print_if_changed("state", describe_mission(mission, view.activity))
        for problem in list_problems(view):
            if problem.tone != "quiet":
                self._print_if_changed(f"problem {problem.text}", problem)
        self._print_briefing(view)

    def announce(self, announcement: Announcement) -> None:
        """Do nothing: `update` prints the same information, and a signal can be lost."""

    def print_question(self, item: AttentionItem) -> None:
        """Print `item`, which cannot be answered interactively."""
        print_parts(render_question(item), on=self.console)

    def close(self) -> None:
        """Release the screen for subsequent output."""

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Suspend output while a prompt is active."""
        yield

    def _print_checks(self, view: MissionView) -> None:
        """Print the output of the checks as it grows. The runs from before the first view are skipped."""
        finished = view.mission.check_runs
        if self._printed_run_ids is None:
            self._printed_run_ids = {run.id for run in finished}
        for run in (*finished, *view.activity.checks):
            if run.id in self._printed_run_ids:
                continue
            self._print_if_changed(run.id, Phrase(f"{describe_subject(run)} is running", "active"))
            print_parts(*map(render_output_line, self._output.take_new_lines(run)), on=self.console)
            if isinstance(run, CheckRun):
                self._printed_run_ids.add(run.id)
                self.print_status(describe_run(run))

    def _print_briefing(self, view: MissionView) -> None:
        if (briefing := view.mission.briefing) and view.mission.status == "active":
            self._print_if_changed(
                "briefing", Phrase(f"Coordinator: {briefing.summary}", "quiet"), briefing.created_at
            )

    def _print_if_changed(self, topic: str, phrase: Phrase, at: int | None = None) -> None:
        if self._printed.get(topic) != phrase:
            self._printed[topic] = phrase
            self.print_status(phrase, at)


class LiveDisplay(PlainDisplay):
    def __init__(self, console: Console, footer: str) -> None:
        super().__init__(console)
        self._footer = footer
        self._live: Live | None = None
        self._buffered: list[tuple[Phrase, int]] | None = None
        """Lines buffered while a prompt is active."""

    def print_status(self, phrase: Phrase, at: int | None = None) -> None:
        if self._buffered is None:
            super().print_status(phrase, at)
        else:
            self._buffered.append((phrase, at or get_time_ms()))

    def announce(self, announcement: Announcement) -> None:
        """Log transient problems, which the tree shows only while they last."""
        if announcement.kind in ("stalled", "failing", "halt-incomplete", "notice"):
            self._print_if_changed(announcement.id, Phrase(announcement.text, "attention"))

    def update(self, view: MissionView) -> None:
        self._print_briefing(view)
        if self._buffered is not None:
            return
        self._print_checks(view)
        if self._live is None:
            self._live = Live(
                console=self.console, auto_refresh=False, transient=True, vertical_overflow="crop"
            )
            self._live.start()
        self._live.update(self._render_screen(view), refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    @contextmanager
    def suspend(self) -> Iterator[None]:
        self.close()
        buffered: list[tuple[Phrase, int]] = []
        self._buffered = buffered
        try:
            yield
        finally:
            self._buffered = None
            for phrase, at in buffered:
                self.print_status(phrase, at)

    def _render_screen(self, view: MissionView) -> RenderableType:
        header = [
            Text(),
            render_state(view, get_time_ms()),
            *map(mark_status, list_problems(view)[:_MAX_PROBLEMS_SHOWN]),
            Text(),
        ]
        footer = [Text(), to_line(self._footer, "dim")]
        for each in (*header, *footer):
            each.no_wrap, each.overflow = True, "ellipsis"
        max_lines = max(2, self.console.height - len(header) - len(footer) - 2)
        return Group(*header, Tree(build_task_rows(view, get_time_ms()), max_lines), *footer)


def create_display(console: Console, footer: str) -> PlainDisplay:
    can_redraw = console.is_terminal and not console.is_dumb_terminal
    return LiveDisplay(console, footer) if can_redraw else PlainDisplay(console)
