"""The JSON API: one endpoint for every request type, registered from the route table."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
import trio
from starlette import routing
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from missiond_protocol.api.base import Request
from missiond_protocol.api.missions import ControlMission, CreateMission
from missiond_protocol.api.routes import Route, from_http, list_routes
from missiond_protocol.api.schedules import ControlSchedule, CreateSchedule, EditSchedule
from missiond_protocol.api.server import CreateSignInLink, GetSettings, SignInLink
from missiond_protocol.errors import Forbidden

from ..common.config import Config
from ..kernel import Kernel
from .credentials import remove_credentials
from .error_responses import build_error_response, build_json_response
from .metrics import Metrics
from .settings_reloader import SettingsReloader
from .sign_in import LINK_TTL_S, SignIn

_log = logging.getLogger(__name__)


class Api:
    def __init__(
        self, kernel: Kernel, sign_in: SignIn, metrics: Metrics, config: Config, reloader: SettingsReloader
    ) -> None:
        self._kernel = kernel
        self._sign_in = sign_in
        self._metrics = metrics
        self._config = config
        self._reloader = reloader

    def build_routes(self) -> list[routing.Route]:
        by_path: dict[str, dict[str, Route]] = {}
        for route in list_routes():
            by_path.setdefault(route.path, {})[route.method] = route
        return [
            routing.Route(path, partial(self._handle_request, by_method), methods=list(by_method))
            for path, by_method in by_path.items()
        ]

    async def _handle_request(self, by_method: Mapping[str, Route], http: HttpRequest) -> Response:
        """Handle one request. A client disconnect does not cancel it."""
        route = by_method["GET" if http.method == "HEAD" else http.method]
        started = trio.current_time()
        code = None
        try:
            request = from_http(route, http.path_params, http.query_params.multi_items(), await http.body())
            response = build_json_response(await self._perform(request, http))
        except Exception as error:
            response, code = build_error_response(http, error), getattr(error, "code", None)

        seconds = trio.current_time() - started
        operation, status = route.request_type.__name__, response.status_code
        self._metrics.observe_request(operation, status, seconds)
        # Bodies are never logged: they hold prompts, answers and environments.
        log_fields = {
            "path": http.scope["path"],
            "status": status,
            "code": code,
            "ms": round(seconds * 1_000, 1),
        }
        _log.log(logging.INFO if route.has_body else logging.DEBUG, operation, extra=log_fields)
        return response

    async def _perform(self, request: Request[Any], http: HttpRequest) -> object:
        if isinstance(request, CreateSignInLink):
            if not self._sign_in.has_token(http):  # otherwise a cookie could renew itself
                raise Forbidden(None, "A sign-in link needs the token. Run `missiond open`.")
            return SignInLink(url=self._sign_in.create_link(request.path), expires_in_s=LINK_TTL_S)
        if _needs_current_settings(request):
            await self._reloader.reload()
        if isinstance(request, GetSettings):
            return self._reloader.get_status()
        # Never forward a request from a peer, which prevents forwarding loops.
        perform = self._kernel.perform_here if self._sign_in.is_peer(http) else self._kernel.perform
        return await perform(self._remove_credentials(request))

    def _remove_credentials(self, request: Request[Any]) -> Request[Any]:
        """Remove the daemon's secrets from `request.environment`, which a command may have inherited."""
        if not (environment := getattr(request, "environment", None)):
            return request
        return msgspec.structs.replace(request, environment=remove_credentials(self._config, environment))


def _needs_current_settings(request: Request[Any]) -> bool:
    """Whether to reload the settings before `request`. Pause and Stop never wait for the file."""
    if isinstance(request, ControlMission | ControlSchedule):
        return request.action not in ("pause", "stop")
    return isinstance(request, CreateMission | CreateSchedule | EditSchedule | GetSettings)
