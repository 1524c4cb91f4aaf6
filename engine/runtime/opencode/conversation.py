"""Reads of a session's inputs and messages, each with its resolved origin."""

from msgspec.structs import replace

from missiond_protocol.conversation import Transcript

from ..interface import RuntimeNotFoundError
from ..redaction import Redactor
from ..values import InboxItem
from . import translate, wire
from .api import Api, quote_segment

_PAGE_SIZE = 200
_MAX_ENTRIES_AFTER_TURN_END = 10
_MAX_SEARCHED_MESSAGES = 5_000
"""How far back the parent's transcript is searched for the call that sent an input."""


def get_session_path(session_id: str) -> str:
    if session_id == "active":  # this path is another route
        raise RuntimeNotFoundError(f"Session not found: {session_id}")
    return f"/api/session/{quote_segment(session_id)}"


class Conversations:
    def __init__(self, api: Api, redact: Redactor) -> None:
        self._api = api
        self._redact = redact

    async def get_session(self, session_id: str) -> wire.Session:
        return (await self._api.get(get_session_path(session_id), wire.Data[wire.Session])).data

    async def list_inbox(self, session_id: str) -> list[InboxItem]:
        return await self._resolve_origins(session_id, await self._read_queued(session_id))

    async def list_prompts(self, session_id: str, limit: int) -> list[InboxItem]:
        messages = await self._read_newest(session_id, "user", limit)
        return await self._resolve_origins(session_id, list(map(translate.convert_delivered_input, messages)))

    async def was_delivered(self, session_id: str, message_id: str) -> bool:
        try:
            await self._api.call("GET", f"{get_session_path(session_id)}/message/{quote_segment(message_id)}")
        except RuntimeNotFoundError:
            await self.get_session(session_id)  # raises if the session itself does not exist
            return False
        return True

    async def read_transcript(self, session_id: str, limit: int, cursor: str | None) -> Transcript:
        entries: list[wire.Message] = []
        while True:  # OpenCode's internal entries count towards the page size
            page, cursor = await self._read_page(session_id, limit - len(entries), cursor)
            entries += (entry for entry in page if entry.type in ("assistant", *translate.INPUT_TYPES))
            if cursor is None or len(entries) >= limit:
                break
        inputs = [translate.convert_delivered_input(entry) for entry in entries if entry.type != "assistant"]
        attributed = {item.id: item for item in await self._resolve_origins(session_id, inputs)}
        messages = [
            translate.convert_assistant_message(entry, self._redact)
            if entry.type == "assistant"
            else translate.convert_input_message(attributed[entry.id], entry.type)
            for entry in entries
        ]
        return Transcript(messages=messages, cursor=cursor)

    async def read_last_failure(self, session_id: str) -> str | None:
        """Read the error from the `idle` entry, since a turn that fails before the model request has no response."""
        newest, _ = await self._read_page(session_id, _MAX_ENTRIES_AFTER_TURN_END, None)
        error = next((entry.error for entry in newest if entry.type == "idle"), None)
        return translate.format_error(error, self._redact) if error else None

    async def _read_queued(self, session_id: str) -> list[InboxItem]:
        inbox = await self._api.get(f"{get_session_path(session_id)}/inbox", wire.Data[list[wire.InboxEntry]])
        return [
            translate.convert_queued_input(entry)
            for entry in inbox.data
            if entry.type in translate.INPUT_TYPES
        ]

    async def _read_page(
        self, session_id: str, limit: int, cursor: str | None, kind: str | None = None
    ) -> tuple[list[wire.Message], str | None]:
        size = min(limit, _PAGE_SIZE)
        query = {"limit": size, "cursor": cursor, "type": kind}
        page = await self._api.get(
            f"{get_session_path(session_id)}/message",
            wire.Data[list[wire.Message]],
            {name: value for name, value in query.items() if value is not None},
        )
        return page.data, page.cursor.next if len(page.data) == size else None

    async def _read_newest(
        self, session_id: str, kind: str, limit: int, since: float = 0
    ) -> list[wire.Message]:
        messages, cursor = await self._read_page(session_id, limit, None, kind)
        while cursor and len(messages) < limit and messages[-1].time.created >= since:
            page, cursor = await self._read_page(session_id, limit - len(messages), cursor, kind)
            messages += page
        return messages

    async def _resolve_origins(self, session_id: str, items: list[InboxItem]) -> list[InboxItem]:
        if all(item.origin != "person" for item in items):
            return items
        sent = await self._find_sent_by_parent(session_id)
        return [replace(item, origin="subagent-call") if item.id in sent else item for item in items]

    async def _find_sent_by_parent(self, session_id: str) -> set[str]:
        """Return the ids of the inputs with which the parent continued this child, from the parent's transcript."""
        child = await self.get_session(session_id)
        if child.parent_id is None:
            return set()
        answers = await self._read_newest(
            child.parent_id, "assistant", _MAX_SEARCHED_MESSAGES, child.time.created
        )
        calls = [
            part
            for answer in reversed(answers)
            for part in answer.content
            if translate.get_child_id(part) == session_id
            and part.state.arguments.get("sessionID") == session_id
        ]
        if not calls:
            return set()
        # The inbox is read first, so that an input that is delivered meanwhile is not missed.
        queued = await self._read_queued(session_id)
        delivered = await self._read_newest(session_id, "user", _MAX_SEARCHED_MESSAGES)
        inputs = [*map(translate.convert_delivered_input, reversed(delivered)), *queued]
        unclaimed = {item.id: item for item in inputs if item.origin == "person"}
        sent = set()
        for call in calls:  # one input for each call, so a user's identical message keeps its origin
            for item in unclaimed.values():
                if item.text == call.state.arguments.get("prompt") and item.created_at >= call.time.created:
                    sent.add(unclaimed.pop(item.id).id)
                    break
        return sent
