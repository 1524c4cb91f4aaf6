"""Terminal output. Strings are sanitized here, and rich never parses them as markup."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from ..display.display_text import Phrase, Tone
from .exits import is_json_mode, print_json
from .prose import Prose
from .sanitizing import sanitize, sanitize_line

STYLES: dict[Tone, str] = {
    "active": "cyan",
    "attention": "yellow",
    "good": "green",
    "bad": "red",
    "quiet": "dim",
    "armed": "cyan",
}
MARKS: dict[Tone, str] = {
    "active": "●",
    "attention": "!",
    "good": "✓",
    "bad": "✗",
    "quiet": "○",
    "armed": "◷",
}

AWAITING_OPENCODE = "Waiting for the runtime. The first time, it may have to be downloaded."

_LONG_WAIT_S = 5
_SPINNER_POLL_INTERVAL_S = 1
_PIPE_WIDTH = 1_000
_MIN_COLUMN_WIDTH = 16


def get_console(*, stderr: bool = False) -> Console:
    result = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not result.is_terminal:
        result.width = _PIPE_WIDTH  # do not truncate rows in a pipe
    return result


def print_parts(*parts: RenderableType, on: Console | None = None) -> None:
    target = on or get_console()
    for part in parts:
        if target.is_terminal:
            target.print(to_text(part) if isinstance(part, str) else part)
        elif isinstance(part, str | Text | Prose):
            print(sanitize(str(part)), file=target.file, flush=True)
        else:
            for row in target.render_lines(part, pad=False):
                print("".join(segment.text for segment in row).rstrip(), file=target.file, flush=True)


def print_result(value: object, *parts: RenderableType) -> None:
    """Print `value` with `--json`, and `parts` otherwise."""
    if is_json_mode():
        print_json(value)
    else:
        print_parts(*parts)


def print_note(message: str) -> None:
    """Print `message` to stderr."""
    print_parts(to_text(message, "dim"), on=get_console(stderr=True))


@contextmanager
def show_spinner(message: str, get_progress: Callable[[], str | None] = lambda: None) -> Iterator[None]:
    """Show `message` with a spinner, or without a terminal print it after `_LONG_WAIT_S`.

    `get_progress` is polled on a thread. Its result replaces `message`.
    """
    console, finished = get_console(stderr=True), threading.Event()
    spinner = console.status(to_line(message, "dim")) if console.is_interactive else None

    def report_progress() -> None:
        previous = None
        while not finished.wait(_SPINNER_POLL_INTERVAL_S if spinner else _LONG_WAIT_S):
            current = get_progress() or message
            if current != previous and not finished.is_set():
                if spinner:
                    spinner.update(to_line(current, "dim"))
                else:
                    print_note(current)
            previous = current

    with spinner or nullcontext():
        threading.Thread(target=report_progress, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def to_text(content: str, style: str = "") -> Text:
    return Text(sanitize(content), style)


def to_line(content: str, style: str = "") -> Text:
    return Text(sanitize_line(content), style)


def mark_status(phrase: Phrase) -> Text:
    return to_line(f"{MARKS[phrase.tone]} {phrase.text}", STYLES[phrase.tone])


def to_heading(title: str) -> Text:
    return Text("\n") + to_line(title, "bold")


def to_hint(purpose: str, command: str) -> Text:
    return Text.assemble(to_line(f"{purpose}:", "dim"), " ", to_line(f"missiond {command}", "bold"))


def build_table(
    headers: Sequence[str], rows: Iterable[Sequence[str | Text]], *, wrap: str = ""
) -> RenderableType:
    """Render a table whose column `wrap` wraps. If it is still too wide, render rows as paragraphs."""
    cells = [[to_line(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = {name: max([len(name), *(row[n].cell_len for row in cells)]) for n, name in enumerate(headers)}
    min_width = sum(
        2 + (min(width, _MIN_COLUMN_WIDTH) if name == wrap else width) for name, width in widths.items()
    )
    if wrap and min_width - 2 > get_console().width:
        return Group(*(Group(build_grid(zip(headers, row, strict=True)), "") for row in cells))
    result = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for header in headers:
        result.add_column(
            to_line(header), no_wrap=header != wrap, overflow="fold" if header == wrap else "ellipsis"
        )
    for row in cells:
        result.add_row(*row)
    return result


def build_grid(pairs: Iterable[tuple[str, str | Text | None]]) -> Table:
    """Render (name, value) `pairs`, omitting empty values."""
    result = Table.grid(padding=(0, 2))
    result.add_column(style="dim", no_wrap=True)
    result.add_column(overflow="fold")
    for name, value in pairs:
        if value:
            result.add_row(to_line(name), to_text(value) if isinstance(value, str) else value)
    return result


def shorten_id(identifier: str) -> str:
    """Return a prefix of `identifier` that is long enough to use in a command."""
    return identifier[:12]


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000
