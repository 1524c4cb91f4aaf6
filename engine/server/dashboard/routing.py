"""The dashboard's routes. Pages are read-only: every action calls the JSON API."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from missiond_protocol.errors import MissionError
from missiond_protocol.parsing import decode_json, parse

from ...api.handles import Backend
from . import forms, missions, projects, reports, review
from .page_context import PageContext

_PAGES: dict[str, Callable[[PageContext], Awaitable[str]]] = {
    "/": projects.render_home,
    "/usage": reports.render_usage,
    "/search": reports.render_search,
    "/settings": forms.render_settings,
    "/projects/{project}": projects.render_project,
    "/projects/{project}/sidebar": projects.render_sidebar,
    "/projects/{project}/new": forms.render_creation,
    "/projects/{project}/settings": forms.render_settings,
    "/projects/{project}/missions/{selected}": missions.render_mission,
    "/projects/{project}/missions/{selected}/review": review.render_review,
    "/projects/{project}/schedules/{selected}": missions.render_schedule,
    "/projects/{project}/schedules/{selected}/edit": forms.render_creation,
}


def build_routes(kernel: Backend) -> list[BaseRoute]:
    def build_page_route(path: str, render: Callable[[PageContext], Awaitable[str]]) -> Route:
        async def serve_page(request: Request) -> Response:
            context = PageContext(kernel, request)
            try:
                html, status = await render(context), 200
            except MissionError as error:
                html, status = await projects.render_error(context, error), error.status
            return HTMLResponse(html, status)

        return Route(path, serve_page)

    return [
        *(build_page_route(path, render) for path, render in _PAGES.items()),
        Route("/hints", _serve_hints, methods=["POST"]),
        Mount("/static", _Assets(directory=Path(__file__).with_name("static"))),
    ]


async def _serve_hints(request: Request) -> Response:
    return JSONResponse(forms.get_hints(parse(decode_json(await request.body()), forms.Draft)))


class _Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        """Require revalidation, so that browsers do not use old scripts after an upgrade."""
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response
