"""The review page: a mission's diff by file, beside its checks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from markupsafe import Markup, escape
lazy from pygments import highlight
lazy from pygments.formatters import HtmlFormatter
lazy from pygments.lexers import find_lexer_class_for_filename

from missiond_protocol.api.missions import GetMission
from missiond_protocol.api.review import LOG_PAGE_BYTES, Diff, FileDiff, GetCheckLog, GetDiff
from missiond_protocol.errors import Conflict, MissionError

from .page_context import PageContext
from .projects import read_sidebar
from .view import MissionPage

ROWS_PER_PAGE = 1_500
_MAX_LINE_LENGTH = 2_000
_MAX_HIGHLIGHTED_LINE_LENGTH = 500
_FILE_HEADER_ROWS = 3


class Row(NamedTuple):
    kind: str
    """`added`, `removed`, `same` or `hunk`."""
    old_number: int | None
    new_number: int | None
    text: str


@dataclass
class Section:
    """The rows of one file that are on one page."""

    file_index: int
    file: FileDiff
    start: int
    end: int

    def render_rows(self) -> Iterator[tuple[Row, Markup]]:
        rows = list(_parse_rows(self.file.patch or ""))[self.start : self.end]
        return zip(rows, _highlight_rows(self.file.path, rows), strict=True)


@dataclass
class DiffPages:
    """Splits a diff into pages of bounded size. Only the page that is shown is parsed and highlighted."""

    diff: Diff
    first_page_by_file: dict[int, int] = field(default_factory=dict)

    @cached_property
    def pages(self) -> list[list[Section]]:
        pages: list[list[Section]] = [[]]
        free_rows = ROWS_PER_PAGE
        for index, file in enumerate(self.diff.files):
            patch, start = file.patch or "", 0
            row_count = patch.count("\n", patch.index("\n@@") + 1) if "\n@@" in patch else 0
            while True:
                if free_rows < min(row_count - start + _FILE_HEADER_ROWS, ROWS_PER_PAGE // 10):
                    pages.append([])
                    free_rows = ROWS_PER_PAGE
                end = min(row_count, start + free_rows)
                pages[-1].append(Section(index, file, start, end))
                self.first_page_by_file.setdefault(index, len(pages) - 1)
                free_rows, start = free_rows - (end - start) - _FILE_HEADER_ROWS, end
                if end == row_count:
                    break
        return pages


async def render_review(context: PageContext) -> str:
    project_id, mission_id = context.project_id, context.selected
    view = await context.read(GetMission(workspace_id=project_id, mission_id=mission_id))
    log = None
    diff: DiffPages | MissionError | None = None
    if run_id := context.query.get("log"):
        offset = context.get_int("page") * LOG_PAGE_BYTES
        log = await context.read(
            GetCheckLog(workspace_id=project_id, mission_id=mission_id, run_id=run_id, offset=offset)
        )
    else:
        try:
            request = GetDiff(
                workspace_id=project_id, mission_id=mission_id, task_key=context.query.get("task")
            )
            diff = DiffPages(await context.read(request))
        except Conflict as error:
            diff = error
    page = MissionPage(view.mission, view.activity)
    return await context.render(
        "review.html",
        sidebar=await read_sidebar(context),
        page=page,
        diff=diff,
        log=log,
        log_page_bytes=LOG_PAGE_BYTES,
    )


def _parse_rows(patch: str) -> Iterator[Row]:
    old_number = new_number = 0
    is_in_hunk = False
    for line in patch[patch.find("\n@@") + 1 :].removesuffix("\n").split("\n"):
        text = line[1:_MAX_LINE_LENGTH].removesuffix("\r") + "…" * (len(line) > _MAX_LINE_LENGTH)
        if header := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
            old_number, new_number, is_in_hunk = int(header[1]) - 1, int(header[2]) - 1, True
        if not is_in_hunk or line[:1] not in "+- ":
            is_in_hunk &= not line.startswith("diff ")
            yield Row("hunk", None, None, line[:_MAX_LINE_LENGTH])
            continue
        kind = {"+": "added", "-": "removed"}.get(line[:1], "same")
        old_number, new_number = old_number + (kind != "added"), new_number + (kind != "removed")
        yield Row(
            kind, None if kind == "added" else old_number, None if kind == "removed" else new_number, text
        )


def _highlight_rows(path: str, rows: list[Row]) -> list[Markup]:
    """Highlight the rows as one text, so that a string or comment of several lines keeps its colour."""
    if not (lexer_class := find_lexer_class_for_filename(PurePosixPath(path).name)):
        return [escape(row.text) for row in rows]
    # Some lexers take quadratic time on a long line, and Pygments reads a carriage return as a line break.
    is_plain = [
        row.kind == "hunk" or len(row.text) > _MAX_HIGHLIGHTED_LINE_LENGTH or "\r" in row.text for row in rows
    ]
    source = "".join(f"{'' if plain else row.text}\n" for row, plain in zip(rows, is_plain, strict=True))
    lines = highlight(source, lexer_class(stripnl=False), HtmlFormatter(nowrap=True, classprefix="t-")).split(
        "\n"
    )
    if len(lines) != len(rows) + 1:
        return [escape(row.text) for row in rows]
    return [
        escape(row.text) if plain else Markup(line)
        for row, plain, line in zip(rows, is_plain, lines, strict=False)
    ]
