"""Reads the conversations that a schedule watches."""

from collections.abc import Mapping
from functools import partial

from missiond_protocol.api.schedules import ScheduleSpec
from missiond_protocol.conversation import Message
from missiond_protocol.errors import Forbidden

from ...rules.schedule_watch import MESSAGES_PER_CONVERSATION, Cursor
from ...runtime.link import RuntimeLink
from ...runtime.timeout import call_with_timeout
from ..sessions.lookup import make_no_session_error

_PAGE_SIZE = 100


async def read_initial_cursors(link: RuntimeLink, spec: ScheduleSpec) -> dict[str, Cursor]:
    """Return cursors that start a new schedule at the latest messages instead of the whole history."""
    cursors = {}
    for session_id in spec.watched_conversation_ids:
        await _require_same_directory(link, spec, session_id)
        page = await call_with_timeout(
            partial(link.runtime.read_transcript, session_id, limit=MESSAGES_PER_CONVERSATION + 1)
        )
        if len(page.messages) > MESSAGES_PER_CONVERSATION:
            cursors[session_id] = Cursor.at(page.messages[-1])
    return cursors


async def read_new_messages(
    link: RuntimeLink, spec: ScheduleSpec, cursors: Mapping[str, Cursor]
) -> dict[str, list[Message]]:
    """Return each conversation's messages after its cursor, oldest first."""
    messages = {}
    for session_id in spec.watched_conversation_ids:
        await _require_same_directory(link, spec, session_id)
        messages[session_id] = (await _read_back_to(link, session_id, cursors.get(session_id)))[::-1]
    return messages


async def _read_back_to(link: RuntimeLink, session_id: str, cursor: Cursor | None) -> list[Message]:
    messages: list[Message] = []
    page_cursor: str | None = None
    while True:
        page = await call_with_timeout(
            partial(link.runtime.read_transcript, session_id, limit=_PAGE_SIZE, cursor=page_cursor)
        )
        for message in page.messages:
            if cursor and message.id == cursor.message_id:
                return messages
            messages.append(message)
        if not (page_cursor := page.cursor):
            # Timestamps are only a fallback: an input that waited in the inbox is older than its position implies.
            return [message for message in messages if not cursor or message.created_at >= cursor.created_at]


async def _require_same_directory(link: RuntimeLink, spec: ScheduleSpec, session_id: str) -> None:
    session = await link.discovery.find_session(session_id)
    if session is None:
        raise make_no_session_error(session_id)
    if session.directory != spec.directory:
        raise Forbidden(
            "foreign-session", f"The watched conversation {session_id} is not in {spec.directory}."
        )
