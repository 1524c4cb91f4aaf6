"""Rendering of untrusted Markdown as paginated, inert HTML."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

PAGE_CHARACTERS = 6_000


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], index: int, *_: object) -> str:
        return _open_anchor(str(tokens[index].attrs["href"]))

    def image(self, tokens: Sequence[Token], index: int, *_: object) -> str:
        """Render an image as a link, since an automatic fetch could exfiltrate data."""
        image = tokens[index]
        return _open_anchor(str(image.attrs["src"])) + str(Markup("[image: {}]</a>").format(image.content))

    def th_open(self, *_: object) -> str:
        """Omit the alignment, an inline style that the content security policy forbids."""
        return "<th>"

    def td_open(self, *_: object) -> str:
        return "<td>"


def _open_anchor(address: str) -> str:
    """Open an anchor. Only HTTP(S) URLs get an href, since a relative one targets the dashboard."""
    if not re.match(r"https?://", address, re.IGNORECASE):
        return str(Markup('<a title="{}">').format(address))
    return str(Markup('<a href="{0}" title="{0}" target="_blank" rel="noopener noreferrer">').format(address))


@lru_cache(maxsize=256)  # a live page renders the same texts again at every change
def render_pages(text: str) -> tuple[Markup, ...]:
    """Render `text` as pages, split between blocks, or between words in an oversized paragraph."""
    markdown = MarkdownIt("js-default", {"html": False, "breaks": True}, renderer_cls=_Renderer)
    paged: list[list[Token]] = [[]]
    used = 0
    for block in _split_blocks(markdown.parse(text)):
        size = sum(len(token.content) for token in block)
        if used and used + size > PAGE_CHARACTERS:
            paged.append([])
            used = 0
        paged[-1] += block
        used += size
    return tuple(Markup(markdown.renderer.render(page, markdown.options, {})) for page in paged)


def get_excerpt(text: str, length: int = 160) -> str:
    """Return at most `length` characters of `text`, on one line."""
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"


def _split_blocks(tokens: list[Token]) -> Iterator[list[Token]]:
    for block in _split_top_level(tokens):
        if block[0].type == "paragraph_open" and len(block[1].content) > PAGE_CHARACTERS:
            yield from ([block[0], part, block[2]] for part in _split_paragraph(block[1]))
        else:
            yield block


def _split_top_level(tokens: list[Token]) -> Iterator[list[Token]]:
    """Yield the tokens of each top-level element."""
    start = depth = 0
    for end, token in enumerate(tokens, 1):
        depth += token.nesting
        if depth == 0:
            yield tokens[start:end]
            start = end


def _split_paragraph(inline: Token) -> Iterator[Token]:
    children: list[Token] = []
    content = ""
    for span in _split_top_level(inline.children or []):
        pieces = [span]
        if span[0].type == "text":
            pieces = [[span[0].copy(content=word)] for word in re.split(r"(?<=[ 。])", span[0].content)]
        for piece in pieces:
            words = "".join(token.content for token in piece)
            if content and len(content) + len(words) > PAGE_CHARACTERS:
                yield inline.copy(children=children, content=content)
                children, content = [], ""
            children += piece
            content += words
    yield inline.copy(children=children, content=content)
