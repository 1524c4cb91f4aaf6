import re
from contextlib import AsyncExitStack

import httpx
import msgspec
import pytest
import trio
import trio_websocket
from starlette.requests import Request

from missiond.common.config import ConfigError
from missiond.server.daemon import open_daemon
from missiond.server.sign_in import COOKIE_TTL_S, LINK_TTL_S, SignIn
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.routes import list_routes
from missiond_protocol.errors import NotSignedIn
from tests.support.daemon import create_http_client


def open_test_daemon(config, environ=None, **changes):
    changed = msgspec.structs.replace(config, **changes)
    return open_daemon(changed, runtime=SimulatedRuntime(), environ=environ or {})


def get_cookie(browser):
    return "; ".join(f"{name}={value}" for name, value in browser.cookies.items())


async def sign_in_browser(browser, daemon):
    """The secret root that the link leads to."""
    return (await browser.get(daemon.sign_in_link())).headers["location"].rstrip("/")


async def get_feed_status(daemon, root, **headers):
    url = f"{daemon.url.replace('http', 'ws')}{root}/api/events"
    try:
        async with trio_websocket.open_websocket_url(url, extra_headers=list(headers.items())):
            return 101
    except trio_websocket.ConnectionRejected as rejection:
        return rejection.status_code


@pytest.mark.parametrize("authorization", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9"])
async def test_every_route_but_health_needs_the_token(browser, authorization):
    routes = [(route.method, re.sub(r"{\w+}", "x", route.path)) for route in list_routes()]
    others = [("GET", path) for path in ("/", "/metrics", "/api/openapi.json", "/static/x", "/absent")]
    for method, path in routes + others:
        answer = await browser.request(method, path, headers={"authorization": authorization})
        assert (answer.status_code, answer.json()) == (401, {"error": "Not signed in."}), path
    assert (await browser.get("/healthz")).json() == {"status": "ok"}


async def test_a_browser_that_is_not_signed_in_is_told_how(browser):
    page = await browser.get("/", headers={"accept": "text/html"})
    assert page.status_code == 401
    assert "<code>missiond open</code>" in page.text


async def test_a_link_signs_in_one_browser_once(daemon, http, browser):
    link = (await http.post("/api/sign-in-links", json={"path": "/settings?a=b"})).json()["url"]
    assert "set-cookie" not in (await browser.head(link)).headers

    landing = await browser.get(link)
    assert landing.status_code == 303
    root = re.fullmatch(r"(/ui-\w{24})/settings\?a=b", landing.headers["location"])[1]
    assert {"HttpOnly", "SameSite=lax", f"Path={root}"} <= set(landing.headers["set-cookie"].split("; "))
    assert daemon.token not in link + landing.headers["set-cookie"]
    assert (await browser.get(f"{root}/api/workspaces")).status_code == 200

    browser.cookies.clear()
    again = await browser.get(link)
    assert again.status_code == 401
    assert "<h1>This sign-in link has expired, or has been used.</h1>" in again.text
    assert not browser.cookies


async def test_neither_the_cookie_nor_the_root_is_enough_and_the_root_is_not_disclosed(daemon, browser):
    link = daemon.sign_in_link()
    root, cookie = await sign_in_browser(browser, daemon), get_cookie(browser)
    browser.cookies.clear()
    assert root not in link
    assert (await browser.get(f"{root}/api/workspaces")).status_code == 401
    for path in ("/", "/api/workspaces", "/sign-in", root[:-1], "/ui-é/"):
        answer = await browser.get(path, headers={"cookie": cookie, "accept": "text/html"})
        assert answer.status_code == 401
        assert root not in answer.text + str(answer.headers)


@pytest.mark.parametrize(
    "path", ["//other.test", "/\\other.test", "http://other.test", "/\t/other.test", "/a\n"]
)
async def test_a_link_leads_only_to_a_local_path(http, path):
    assert (await http.post("/api/sign-in-links", json={"path": path})).status_code == 400


async def test_links_and_cookies_expire(autojump_clock):
    def follow_link(link="", cookie=""):
        path = cookie.partition("Path=")[2].partition(";")[0]
        scope = {"type": "http", "method": "GET", "path": path, "query_string": httpx.URL(link).query}
        sign_in.strip_root(scope)
        return Request(scope | {"headers": [(b"cookie", cookie.encode())]})

    sign_in = SignIn("token", "https://missions.test", wall_clock=trio.current_time)
    used, unused = sign_in.create_link(), sign_in.create_link()
    cookie = (await sign_in.follow_link(follow_link(used))).headers["set-cookie"]
    assert "Secure" in cookie

    await trio.sleep(LINK_TTL_S)
    with pytest.raises(NotSignedIn, match="expired"):
        await sign_in.follow_link(follow_link(unused))
    assert sign_in.has_cookie(follow_link(cookie=cookie))

    await trio.sleep(COOKIE_TTL_S)
    assert not sign_in.has_cookie(follow_link(cookie=cookie))
    assert not sign_in.has_cookie(follow_link(cookie=cookie.replace("=", "=9", 1)))


async def test_a_cookie_outlives_a_restart_but_not_its_token(config):
    async with create_http_client("") as browser:
        async with open_test_daemon(config) as first:
            root = await sign_in_browser(browser, first)
        async with open_test_daemon(config) as second:
            assert (await browser.get(f"{second.url}{root}/api/workspaces")).status_code == 200
        (config.data_dir / "token").unlink()
        async with open_test_daemon(config) as third:
            assert (await browser.get(f"{third.url}{root}/api/workspaces")).status_code == 401


async def test_one_browser_can_be_signed_in_to_two_daemons(config, tmp_path):
    async with AsyncExitStack() as stack, create_http_client("") as browser:
        daemons = [
            await stack.enter_async_context(open_test_daemon(config, data=str(tmp_path / n))) for n in "ab"
        ]
        for address in [daemon.url + await sign_in_browser(browser, daemon) for daemon in daemons]:
            assert (await browser.get(f"{address}/api/workspaces")).status_code == 200


async def test_a_cookie_changes_things_only_from_our_own_page(daemon, browser, project):
    root = await sign_in_browser(browser, daemon)
    workspaces = f"{root}/api/workspaces"
    body = {"directory": str(project)}
    for origin in ("http://other.test", "http://127.0.0.1:1", "null", None):
        headers = {"origin": origin} if origin else {}
        assert (await browser.post(workspaces, json=body, headers=headers)).status_code == 403
        assert await get_feed_status(daemon, root, cookie=get_cookie(browser), **headers) == 403
    assert (await browser.get(workspaces)).json() == {"workspaces": []}

    ours = {"origin": daemon.url}
    assert (await browser.post(workspaces, json=body, headers=ours)).status_code == 200
    assert await get_feed_status(daemon, root, cookie=get_cookie(browser), **ours) == 101
    assert await get_feed_status(daemon, root, **ours) == 401
    assert (await browser.post(f"{root}/api/sign-in-links", headers=ours)).status_code == 403


async def test_only_our_own_host_names_are_served(config):
    async with (
        open_test_daemon(config, allowed_hosts=["Box"], public_url="https://missions.test") as daemon,
        create_http_client(daemon.url, daemon.token) as http,
    ):

        async def get_status(**headers):
            return (await http.get("/api/workspaces", headers=headers)).status_code

        for host in ("localhost:9", "[::1]:9", "127.0.0.1", "box:7437", "missions.test"):
            assert await get_status(host=host) == 200, host
        for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "[", ""):
            assert await get_status(host=host) == 403, host
        assert await get_status(origin="https://missions.test") == 200
        assert daemon.sign_in_link().startswith("https://missions.test/sign-in?")


@pytest.mark.parametrize("path", ["/", "/api/workspaces", "/absent"])
async def test_every_response_has_the_security_headers(http, browser, path):
    for answer in (await http.get(path), await browser.get(path)):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert answer.headers["x-content-type-options"] == "nosniff"
        assert answer.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("token", "cause"), [("short", "at least 16 characters"), ("with a space in it", "only ASCII")]
)
async def test_an_invalid_token_is_rejected_at_the_start(config, token, cause):
    with pytest.raises(ConfigError, match=cause):
        async with open_test_daemon(config, {"MISSIOND_TOKEN": token}, public_url="https://missions.test"):
            pass
