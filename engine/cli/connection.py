"""Blocking requests to the daemon. It uses `http.client`, which imports ten times faster than httpx."""

import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from uuid import uuid4

from missiond_protocol.api.base import Request
from missiond_protocol.api.routes import HttpRequest, read_reply, to_http
from missiond_protocol.api.workspaces import OpenWorkspace
from missiond_protocol.errors import MissionError, Unavailable

from ..common.daemon_file import RunningDaemon, find_daemon
lazy from . import launch

_REPLY_TIMEOUT_S = 1_000
"""The first request may wait for the OpenCode download, whose timeout is 900 s."""
_RETRY_DELAYS_S = (0.2, 1, 3)
_RETRYABLE_CODES = ("daemon-away", "creation-uncertain")


def new_request_id() -> str:
    return str(uuid4())


def is_uncertain(error: MissionError) -> bool:
    """Whether the request may have taken effect despite `error`."""
    return error.code in _RETRYABLE_CODES


class Connection:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir

    def find_daemon(self) -> RunningDaemon | None:
        return find_daemon(self.data_dir)

    def ensure_daemon(self) -> RunningDaemon:
        if running := self.find_daemon():
            return running
        return launch.start_daemon(self.data_dir)

    def perform[Reply](self, request: Request[Reply]) -> Reply:
        """Send `request`, starting the daemon if needed. Retry a lost reply if it is idempotent."""
        for delay_s in _RETRY_DELAYS_S if _is_repeatable(request) else ():
            try:
                return perform_once(self.ensure_daemon(), request)
            except Unavailable as error:
                if not is_uncertain(error):
                    raise
            time.sleep(delay_s)
        return perform_once(self.ensure_daemon(), request)


def perform_once[Reply](daemon: RunningDaemon, request: Request[Reply]) -> Reply:
    try:
        status, body = _send_http(daemon, to_http(request))
    except (OSError, HTTPException) as error:
        raise Unavailable(
            "daemon-away",
            f"The daemon at {daemon.url} did not answer ({error}). "
            "The request may or may not have taken effect.",
        ) from None
    return read_reply(request, status, body)


def _send_http(daemon: RunningDaemon, request: HttpRequest) -> tuple[int, bytes]:
    headers = {"Authorization": f"Bearer {daemon.token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(daemon.url.removeprefix("http://"), timeout=_REPLY_TIMEOUT_S)) as http:
        http.request(request.method, request.target, request.body, headers)
        response = http.getresponse()
        return response.status, response.read()


def _is_repeatable(request: Request[Any]) -> bool:
    return request.is_repeatable or type(request) is OpenWorkspace
