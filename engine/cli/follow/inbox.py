"""`watch --all`: prints the announcements and inbox entries of every project, and prompts for answers."""

import signal
from contextlib import suppress
from functools import partial

import trio

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.people import GetInbox, InboxEntry
from missiond_protocol.api.workspaces import ListWorkspaces, WorkspaceOverview
from missiond_protocol.errors import MissionError
from missiond_protocol.feed import Change

from ...common.concurrency import Signal, race
from ...display.display_text import Phrase
from ..answers import describe_delivery
from ..connection import Connection
from ..exits import is_json_mode, print_json
from ..output import get_console, mark_status, print_note, print_parts, to_line
from ..views.inbox import render_entry, render_source
from .async_connection import AsyncConnection
from .keyboard import Keyboard, open_keyboard

_MIN_READ_INTERVAL_S = 0.25

type _Key = tuple[str, str]


class InboxFollower:
    def __init__(self, connection: Connection) -> None:
        self._connection = AsyncConnection(connection)
        self._stale = trio.Event()
        self._was_read = Signal()
        self._entries: dict[_Key, tuple[WorkspaceOverview, InboxEntry]] = {}
        self._shown: set[_Key] = set()

    async def run(self) -> None:
        """Return on SIGINT."""
        with open_keyboard(get_console()) as keyboard, trio.open_signal_receiver(signal.SIGINT) as signals:
            print_note("Watching every project. Ctrl-C leaves the missions running.")
            await race(
                signals.__anext__,
                partial(self._connection.listen, None, self._on_change),
                self._run_read_loop,
                partial(self._run_display_loop, None if is_json_mode() else keyboard),
            )

    def _on_change(self, change: Change) -> None:
        self._stale.set()
        if change.announcement and change.announcement.kind in ("finished", "halt-incomplete", "notice"):
            if is_json_mode():
                print_json({"announcement": change.announcement})
            else:
                print_parts(to_line(change.announcement.text))

    async def _run_read_loop(self) -> None:
        while True:
            self._stale = trio.Event()
            with suppress(MissionError):  # A reconnect is a change, so the read is repeated.
                self._entries = {
                    (entry.mission_id, entry.item.id if entry.item else entry.kind): (project, entry)
                    for project in (await self._connection.read(ListWorkspaces())).workspaces
                    if project.needs_you
                    for entry in (await self._connection.read(GetInbox(workspace_id=project.id))).entries
                }
                self._shown &= self._entries.keys()
                self._was_read.notify()
            await trio.sleep(_MIN_READ_INTERVAL_S)
            await self._stale.wait()

    async def _run_display_loop(self, keyboard: Keyboard | None) -> None:
        while True:
            await self._was_read.wait_until(lambda: self._entries.keys() - self._shown)
            key = next(key for key in self._entries if key not in self._shown)
            self._shown.add(key)
            project, entry = self._entries[key]
            if is_json_mode():
                print_json({"project": project.directory, "entry": entry})
            elif keyboard and entry.item:
                print_parts("", render_source(project, entry))
                await race(
                    partial(self._prompt, keyboard, project.id, entry.item),
                    partial(self._wait_until_closed, key),
                )
            else:
                print_parts(*render_entry(project, entry))

    async def _prompt(self, keyboard: Keyboard, project_id: str, item: AttentionItem) -> None:
        try:
            answer = await keyboard.ask(project_id, item)
            with trio.CancelScope(shield=True):  # The answer itself closes the item.
                print_parts(mark_status(describe_delivery(await self._connection.perform(answer))))
        except EOFError:
            print_note("Left open.")
        except MissionError as error:
            print_parts(mark_status(Phrase(error.message, "bad")))

    async def _wait_until_closed(self, key: _Key) -> None:
        await self._was_read.wait_until(lambda: key not in self._entries)
