"""Error responses: JSON, or a plain HTML page for a browser."""

import logging

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, Response

from missiond_protocol.api.routes import ErrorBody
from missiond_protocol.errors import MissionError

from .error_page import render_error_page
from .sign_in import SIGN_IN_PATH, get_root

_log = logging.getLogger(__name__)


def build_json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def build_error_response(connection: HTTPConnection, error: Exception) -> Response:
    headers: dict[str, str] = {}
    path = connection.scope["path"]
    if isinstance(error, MissionError):
        status, body = error.status, ErrorBody(error.message, error.code)
    elif isinstance(error, HTTPException):
        status, body = error.status_code, ErrorBody(error.detail)
        headers.update(error.headers or {})
    else:
        _log.error("A request failed unexpectedly", exc_info=error, extra={"path": path})
        status, body = 503, ErrorBody("Something unexpected went wrong. The daemon's log has the details.")

    accepts_html = "text/html" in connection.headers.get("accept", "") and not path.startswith("/api/")
    if accepts_html or path == SIGN_IN_PATH:
        page = render_error_page(body.error, get_root(connection), signed_out=status == 401)
        response: Response = HTMLResponse(page, status)
    else:
        response = build_json_response(body, status)
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    response.headers.update(headers)
    return response
