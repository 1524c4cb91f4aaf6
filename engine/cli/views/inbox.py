"""Rendering of inbox entries."""

from collections.abc import Iterator
from pathlib import PurePath

from rich.console import RenderableType
from rich.text import Text

from missiond_protocol.api.people import InboxEntry
from missiond_protocol.api.workspaces import WorkspaceInfo

from ...display.inbox import describe_entry, get_command
from ..output import shorten_id, to_hint, to_line
from .questions import render_question


def render_source(project: WorkspaceInfo, entry: InboxEntry) -> Text:
    source = to_line(f"{PurePath(project.directory).name} · {entry.label}", "bold")
    return Text.assemble(source, "  ", to_line(shorten_id(entry.mission_id), "dim"))


def render_entry(project: WorkspaceInfo, entry: InboxEntry) -> Iterator[RenderableType]:
    yield render_source(project, entry)
    if entry.item:
        yield render_question(entry.item)
    else:
        yield to_line(f"! {describe_entry(entry)}", "yellow")
        yield Text("  ") + to_hint("Next", f"{get_command(entry)} {shorten_id(entry.mission_id)}")
