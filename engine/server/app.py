"""The ASGI application: all routes, wrapped in `Guard`."""

from functools import cache, partial

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router, WebSocketRoute

from missiond_protocol.api.routes import EVENTS_PATH
from missiond_protocol.api.schedules import HOOKS_PATH

from ..common.config import Config
from ..kernel import Kernel
from . import dashboard
from .api import Api
from .error_responses import build_json_response
from .feed import serve_feed
from .guard import HEALTH_PATH, Guard
from .hooks import receive_delivery
from .metrics import Metrics
from .openapi import build_openapi_document
from .settings_reloader import SettingsReloader
from .sign_in import SIGN_IN_PATH, SignIn


def build_app(
    kernel: Kernel, config: Config, sign_in: SignIn, stopping: trio.Event, reloader: SettingsReloader
) -> Guard:
    metrics = Metrics(kernel)
    document = cache(build_openapi_document)

    async def serve_openapi(_: Request) -> Response:
        return build_json_response(document())

    async def serve_health(_: Request) -> Response:
        return build_json_response({"status": "ok"})

    router = Router(
        [
            *Api(kernel, sign_in, metrics, config, reloader).build_routes(),
            WebSocketRoute(EVENTS_PATH, partial(serve_feed, kernel, stopping)),
            Route("/api/openapi.json", serve_openapi),
            Route(HEALTH_PATH, serve_health),
            Route("/metrics", metrics.serve_metrics),
            Route(
                HOOKS_PATH + "{workspace_id}/{schedule_id}",
                partial(receive_delivery, kernel),
                methods=["POST"],
            ),
            Route(SIGN_IN_PATH, sign_in.follow_link),
            *dashboard.build_routes(kernel),
        ],
        redirect_slashes=False,
    )
    return Guard(router, sign_in, [config.host, *config.allowed_hosts])
