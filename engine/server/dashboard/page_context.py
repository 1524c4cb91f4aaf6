"""The context of one page request: its URL, the viewer's time zone and access to the kernel."""

from contextlib import suppress
from datetime import datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import trio
from starlette.requests import Request as HttpRequest

from missiond_protocol.api.base import Request
from missiond_protocol.errors import MissionError, Unavailable

from ...api.handles import Backend
from ...display.display_text import format_timestamp
from ..sign_in import get_root
from .templating import TEMPLATES

_OPTIONAL_READ_TIMEOUT_S = 3


class PageContext:
    def __init__(self, kernel: Backend, request: HttpRequest) -> None:
        self.read = kernel.perform
        self.root = get_root(request)
        self.path = self.root + request.url.path
        self.query = dict(request.query_params)
        self.project_id: str = request.path_params.get("project", "")
        self.selected: str = request.path_params.get("selected") or self.query.get("selected", "")
        self.zone: ZoneInfo | None = None
        """None until the page's script sends it. Until then, times use the daemon's zone."""
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            self.zone = ZoneInfo(request.headers.get("Missiond-Zone", ""))
        self.shown_zone = self.zone
        """The zone of all times on the page. A schedule's page sets it to the schedule's zone."""

    async def try_read[Reply](self, request: Request[Reply]) -> Reply | MissionError:
        """Return the reply or the error, so that a hung runtime cannot block the Stop button."""
        with trio.move_on_after(_OPTIONAL_READ_TIMEOUT_S):
            try:
                return await self.read(request)
            except MissionError as error:
                return error
        return Unavailable(None, "The request to the runtime timed out.")

    async def render(self, template: str, **context: object) -> str:
        """Render on a thread, since pathological Markdown takes seconds and would delay a Stop."""
        return await trio.to_thread.run_sync(
            lambda: TEMPLATES.get_template(template).render(context=self, **context), abandon_on_cancel=True
        )

    def get_int(self, name: str) -> int:
        """Return the query parameter `name` as a non-negative integer, or 0 if it is invalid."""
        value = self.query.get(name, "")
        return int(value) if value.isdecimal() and len(value) < 10 else 0

    def build_url(self, /, **changes: object) -> str:
        """Return this page's URL with `changes` applied to the query. None removes a parameter."""
        query = urlencode({name: v for name, v in (self.query | changes).items() if v is not None})
        return f"{self.path}?{query}" if query else self.path

    def build_reader_url(self, /, **subject: object) -> str:
        """Return this page's URL with `subject` open in the reader panel, or none if it is empty."""
        preserved = {name: self.query[name] for name in ("run", "sessions", "offset") if name in self.query}
        return self.build_url(**(dict.fromkeys(self.query) | preserved | subject))

    def format_time(self, at: int) -> str:
        return format_timestamp(at, self.shown_zone)

    def format_short_time(self, at: int) -> str:
        """Format `at` as a time if it is today, and as a date otherwise."""
        then, now = datetime.fromtimestamp(at / 1_000, self.shown_zone), datetime.now(self.shown_zone)
        return f"{then:%H:%M}" if then.date() == now.date() else f"{then:%b} {then.day}"
