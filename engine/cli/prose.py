"""Long model output: rendered as Markdown on a terminal, and verbatim otherwise."""

from itertools import dropwhile

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text
lazy from markdown_it import MarkdownIt
lazy from rich.markdown import Markdown

from .sanitizing import sanitize

_MAX_WIDTH = 100


class Prose:
    def __init__(self, content: str) -> None:
        self.content = sanitize(content.strip())

    def __str__(self) -> str:
        return self.content

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        markdown = Markdown("", hyperlinks=False)
        # By default rich parses `<T>` as HTML and drops it.
        markdown.parsed = MarkdownIt("commonmark", {"html": False}).enable("table").parse(self.content)
        narrowed = options.update_width(min(options.max_width, _MAX_WIDTH))
        rows = console.render_lines(markdown, narrowed, pad=False)
        for row in dropwhile(lambda row: not any(part.text for part in row), rows):
            # Sanitize again: parsing decodes entities such as `&#x202e;`.
            line = Text.assemble(*((sanitize(part.text), part.style or "") for part in row))
            line.rstrip()
            yield line


def render_bullets(items: list[str]) -> Prose:
    return Prose("\n".join("- " + item.strip().replace("\n", "\n  ") for item in items))
