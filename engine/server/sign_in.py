"""Authentication by bearer token, or by a cookie from a one-time link."""

import hmac
import secrets
import time
from collections.abc import Callable

import trio
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from missiond_protocol.errors import NotSignedIn

SIGN_IN_PATH = "/sign-in"
LINK_TTL_S = 300
COOKIE_TTL_S = 30 * 24 * 3_600

_MAX_OPEN_LINKS = 1_000
_COOKIE_NAME = "missiond"
_ROOT_KEY = "missiond.root"


class SignIn:
    """A cookie is an expiry time signed with the token, so it is valid across restarts until the token
    changes.

    Browsers send a cookie to every port of its host, but only under its path. So the dashboard is served
    under a secret path prefix, the root, which other servers on the machine cannot make a browser request.
    """

    def __init__(self, token: str, public_url: str, wall_clock: Callable[[], float] = time.time) -> None:
        self._token = token.encode()
        self.public_url = public_url.rstrip("/")
        self.peer_token = secrets.token_urlsafe(32)
        """For daemons that share the journal. Valid for this process only, and not for sign-in links."""
        self._wall_clock = wall_clock
        self._root = f"/ui-{self._sign('root')[:24]}"
        self._links: dict[str, tuple[str, float]] = {}

    def strip_root(self, scope: Scope) -> None:
        """Strip the secret root from the path, for routing and logging. `get_root` returns it."""
        first, _, rest = scope["path"][1:].partition("/")
        if hmac.compare_digest(f"/{first}".encode(), self._root.encode()):
            scope.update({"path": f"/{rest}", _ROOT_KEY: self._root})

    def has_token(self, connection: HTTPConnection) -> bool:
        return hmac.compare_digest(_get_bearer_token(connection), self._token)

    def is_peer(self, connection: HTTPConnection) -> bool:
        return hmac.compare_digest(_get_bearer_token(connection), self.peer_token.encode())

    def has_cookie(self, connection: HTTPConnection) -> bool:
        if not get_root(connection):
            return False
        expiry, _, signature = connection.cookies.get(_COOKIE_NAME, "").partition(".")
        is_valid = hmac.compare_digest(signature.encode(), self._sign(f"cookie until {expiry}").encode())
        return is_valid and int(expiry) > self._wall_clock()

    def create_link(self, path: str = "/") -> str:
        if len(self._links) >= _MAX_OPEN_LINKS:
            del self._links[next(iter(self._links))]
        code = secrets.token_urlsafe(24)
        self._links[code] = (path, trio.current_time() + LINK_TTL_S)
        return f"{self.public_url}{SIGN_IN_PATH}?code={code}"

    async def follow_link(self, request: Request) -> Response:
        if request.method == "HEAD":  # a link preview must not consume the code
            return Response()
        path, deadline = self._links.pop(request.query_params.get("code", ""), ("/", -float("inf")))
        if trio.current_time() >= deadline:
            raise NotSignedIn(None, "This sign-in link has expired, or has been used.")
        expiry = int(self._wall_clock()) + COOKIE_TTL_S
        response = RedirectResponse(self._root + path, 303)
        response.set_cookie(
            _COOKIE_NAME,
            f"{expiry}.{self._sign(f'cookie until {expiry}')}",
            max_age=COOKIE_TTL_S,
            path=self._root,
            httponly=True,
            samesite="lax",  # with `strict`, a cross-site click would consume the code and fail
            secure=self.public_url.startswith("https:"),
        )
        return response

    def _sign(self, text: str) -> str:
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()


def get_root(connection: HTTPConnection) -> str:
    """Return the prefix for links in the response. It is empty if the request lacked the secret root."""
    root: str = connection.scope.get(_ROOT_KEY, "")
    return root


def _get_bearer_token(connection: HTTPConnection) -> bytes:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    return token.strip().encode() if scheme.lower() == "bearer" else b""
