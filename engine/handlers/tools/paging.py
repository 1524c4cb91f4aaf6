"""Splits a long tool result into pages, because the runtime drops a result that exceeds its limit."""

from collections import OrderedDict

from msgspec import json

from missiond_protocol.errors import NotFound

from .results import Result

MAX_RESULT_BYTES = 50_000
_PAGE_BYTES = 44_000
_SMALL_FIELD_BYTES = 300
_MAX_SMALL_FIELDS = 12
_MAX_CACHED_RESULTS = 64


class Pager:
    """Caches each caller's latest long result, so that its pages stay consistent while the map changes."""

    def __init__(self) -> None:
        self._latest: OrderedDict[str, list[str]] = OrderedDict()

    def get_first_page(self, session_id: str, result: Result) -> Result:
        encoded = json.encode(result)
        if len(encoded) <= MAX_RESULT_BYTES:
            return result
        self._latest.pop(session_id, None)
        self._latest[session_id] = _split_text(encoded.decode())
        if len(self._latest) > _MAX_CACHED_RESULTS:
            self._latest.popitem(last=False)
        small = [
            (key, value) for key, value in result.items() if len(json.encode(value)) <= _SMALL_FIELD_BYTES
        ]
        return dict(small[:_MAX_SMALL_FIELDS]) | self.get_page(session_id, 1)

    def get_page(self, session_id: str, number: int) -> Result:
        texts = self._latest.get(session_id, [])
        if number > len(texts):
            known = (
                f"Your latest long result has {len(texts)} pages."
                if texts
                else "No long result is kept for you."
            )
            raise NotFound("page-not-found", f"{known} Make the first call again, without page.")
        step = (
            f'Call mission_inspect with {{"page": {number + 1}}} for the next.'
            if number < len(texts)
            else "This is the last."
        )
        note = f"The result is long. Joined in order, the `text` of its pages is the whole of it, as JSON. {step}"
        return {"page": number, "pages": len(texts), "note": note, "text": texts[number - 1]}


def _split_text(text: str) -> list[str]:
    pages, start = [], 0
    while start < len(text):
        length = _PAGE_BYTES
        while (size := len(json.encode(text[start : start + length]))) > _PAGE_BYTES:
            length = min(length - 1, length * _PAGE_BYTES // size)
        pages.append(text[start : start + length])
        start += length
    return pages
