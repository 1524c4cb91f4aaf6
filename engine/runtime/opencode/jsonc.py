"""Editing of one value in JSON with comments, which preserves every other character."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
      (?P<blank> [\s\ufeff]+ | //[^\r\n]* | /\*.*?\*/ )
    | "(?:[^"\\\n]|\\.)*" | [-+.\w]+ | .
    """,
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"{": "}", "[": "]"}


class JsoncError(ValueError):
    pass


@dataclass
class _Node:
    """A value and its offsets in the text. An object member also has its key and the key's offset."""

    start: int
    end: int
    key: str | None = None
    key_start: int = 0
    comma: int | None = None
    children: list[_Node] = field(default_factory=list)

    def find_member(self, key: str) -> _Node | None:
        return next((child for child in reversed(self.children) if child.key == key), None)


def read_value(text: str, path: Sequence[str]) -> str | None:
    """Return the source text of the value at `path`, or None."""
    node, missing = _find_node(_parse_document(_ensure_object(text)), path)
    return None if missing else text[node.start : node.end]


def write_value(text: str, path: Sequence[str], value: object) -> str:
    text = _ensure_object(text)
    node, missing = _find_node(_parse_document(text), path)
    for key in reversed(missing[1:]):
        value = {key: value}
    if missing and text[node.start] == "{":
        return _insert_member(text, node, f"{json.dumps(missing[0])}: {json.dumps(value)}")
    return text[: node.start] + json.dumps({missing[0]: value} if missing else value) + text[node.end :]


def remove_value(text: str, path: Sequence[str]) -> str:
    while read_value(text, path) is not None:  # a key can be duplicated
        parent, _ = _find_node(_parse_document(text), path[:-1])
        node, _ = _find_node(parent, path[-1:])
        comma = parent.children[-2].comma if node.comma is None and len(parent.children) > 1 else node.comma
        if comma is not None:
            text = text[:comma] + text[comma + 1 :]
        shift = comma is not None and comma < node.start
        before, after = text[: node.key_start - shift], text[node.end - shift :]
        if after.startswith(("\n", "\r")):
            before = re.sub(r"\r?\n[ \t]*\Z", "", before)
        text = before + after
    return text


def _insert_member(text: str, parent: _Node, member: str) -> str:
    """Insert `member` first in `parent`, where no comment or trailing comma interferes."""
    head, tail = text[: parent.start + 1], text[parent.start + 1 :]
    if not parent.children:
        return head + member + tail
    first = parent.children[0].key_start
    if line_start := re.search(r"\r?\n[ \t]*\Z", text[parent.start : first]):
        opening_line = re.match(r"[ \t]*//[^\r\n]*|", tail)
        assert opening_line
        return head + opening_line[0] + line_start[0] + member + "," + tail[opening_line.end() :]
    return text[:first] + member + ", " + text[first:]


def _ensure_object(text: str) -> str:
    if next(_iter_tokens(text), None):
        return text
    return text + ("\n" if text.strip("\ufeff") and not text.endswith("\n") else "") + "{}\n"


def _find_node(node: _Node, path: Sequence[str]) -> tuple[_Node, Sequence[str]]:
    """Return the deepest existing node on `path`, and the remaining keys."""
    while path and (member := node.find_member(path[0])):
        node, path = member, path[1:]
    return node, path


def _iter_tokens(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if not token["blank"])


def _parse_document(text: str) -> _Node:
    tokens = _iter_tokens(text)
    try:
        root = _parse_value(next(tokens), tokens)
    except StopIteration, RecursionError:
        raise JsoncError("a bracket is not closed") from None
    if extra := next(tokens, None):
        raise _make_syntax_error(extra)
    if text[root.start] != "{":
        raise JsoncError("it is not an object")
    return root


def _parse_value(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    node = _Node(first.start(), first.end())
    closer = _CLOSERS.get(first[0])
    if closer is None:
        _parse_scalar(first)
        return node
    token = next(tokens)
    while token[0] != closer:
        child = _parse_member(token, tokens) if closer == "}" else _parse_value(token, tokens)
        node.children.append(child)
        token = next(tokens)
        if token[0] == ",":
            child.comma = token.start()
            token = next(tokens)
        elif token[0] != closer:
            raise _make_syntax_error(token)
    node.end = token.end()
    return node


def _parse_member(name: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    key = _parse_scalar(name)
    if not isinstance(key, str) or next(tokens)[0] != ":":
        raise _make_syntax_error(name)
    node = _parse_value(next(tokens), tokens)
    node.key, node.key_start = key, name.start()
    return node


def _parse_scalar(token: re.Match[str]) -> object:
    try:
        return json.loads(token[0], strict=False)
    except ValueError:
        raise _make_syntax_error(token) from None


def _make_syntax_error(token: re.Match[str]) -> JsoncError:
    line = token.string.count("\n", 0, token.start()) + 1
    return JsoncError(f"line {line} is not valid JSON")
