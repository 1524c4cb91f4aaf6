"""Calls to a server that is unreachable, hangs or is not OpenCode V2."""

import itertools
from contextlib import suppress

import pytest
import trio
import trio.testing

from missiond.runtime.interface import RuntimeCallError, RuntimeNotFoundError, RuntimeUnavailableError
from missiond.runtime.opencode import OpenCode
from missiond.runtime.opencode.event_stream import READ_TIMEOUT_S
from missiond.runtime.redaction import Redactor
from missiond.testing.http_connection import CONNECTION_ERRORS, HttpConnection, Response
from missiond_protocol.errors import InvalidInput
from tests.opencode.stubs import StubToolHost, serve_tcp


def make_http_handler(answer):
    async def serve(stream):
        connection = HttpConnection(stream)
        with suppress(*CONNECTION_ERRORS):
            while head := await connection.read_head():
                await connection.read_body(0)
                await connection.respond(await answer(head))

    return serve


async def test_hung_calls_block_no_others_and_cancelled_calls_leak_no_connection():
    hung = trio.Semaphore(0)

    async def answer(head):
        if "interrupt" in head.target:
            hung.release()
            await trio.sleep_forever()
        return Response(200, b'{"data":{"ses_a":{}}}')

    async with serve_tcp(make_http_handler(answer)) as url, (runtime := OpenCode(url)).attach(StubToolHost()):
        for _ in range(3):  # together, more than the cap on calls in flight
            async with trio.open_nursery() as calls:
                for _ in range(200):
                    calls.start_soon(runtime.interrupt, "ses_a")
                    await hung.acquire()
                assert await runtime.list_active_sessions() == {"ses_a"}
                calls.cancel_scope.cancel()


async def test_a_stream_without_heartbeats_counts_as_lost(mock_clock):
    async def serve(stream):
        connection = HttpConnection(stream)
        while not (await connection.read_head()).target.startswith("/api/event"):
            await connection.read_body(0)
            await connection.respond(
                Response(200, b'{"version":"2.2.5","pid":1,"components":{"schemas":{}}}')
            )
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        await stream.send_all(b'data: {"type":"server.connected","data":{}}\n\n')
        await trio.sleep(READ_TIMEOUT_S - 1)
        await stream.send_all(b": heartbeat\n\n")
        await trio.sleep_forever()

    async with serve_tcp(serve) as url, OpenCode(url).events() as stream:
        mock_clock.autojump_threshold = 0.05
        with pytest.raises(RuntimeCallError, match="silent for 40 s"):
            await anext(stream)
    assert trio.current_time() == 2 * READ_TIMEOUT_S - 1


@pytest.mark.parametrize(("empty_reads", "agents"), [(3, ["build"]), (10**6, [])])
async def test_the_catalog_read_waits_for_a_loading_location_until_its_timeout(
    monkeypatch, empty_reads, agents
):
    if not agents:
        monkeypatch.setattr("missiond.runtime.opencode.catalog._LOAD_TIMEOUT_S", 0.2)
    reads = itertools.count()

    async def answer(head):
        if head.target.startswith("/api/agent") and next(reads) >= empty_reads:
            return Response(200, b'{"data":[{"id":"build","name":"Build","mode":"primary"}]}')
        if head.target.startswith(("/api/plugin", "/api/model?")):
            return Response(200, b'{"data":[{"providerID":"p","id":"m"}]}')
        return Response(200, b'{"data":null}' if "default" in head.target else b'{"data":[]}')

    async with serve_tcp(make_http_handler(answer)) as url, (runtime := OpenCode(url)).attach(StubToolHost()):
        assert [agent.id for agent in (await runtime.read_catalog("/project")).agents] == agents


@pytest.mark.parametrize("reply", [b"501 Unsupported\r\n", b"200 OK\r\nContent-Type: text/html\r\n"])
async def test_a_plain_web_server_is_named_by_its_address(reply):
    async def serve(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 " + reply + b"content-length: 0\r\n\r\n")

    async with serve_tcp(serve) as url, (runtime := OpenCode(url)).attach(StubToolHost()):
        with pytest.raises(RuntimeUnavailableError, match=f"{url} does not look like OpenCode V2"):
            await runtime.list_active_sessions()


@pytest.mark.parametrize("response", [Response(404), Response(200, b"<!doctype html>")])
async def test_another_kind_of_server_is_recognised(response):
    async def answer(head):
        return response

    async with serve_tcp(make_http_handler(answer)) as url, (runtime := OpenCode(url)).attach(StubToolHost()):
        with pytest.raises(RuntimeCallError, match="missiond needs OpenCode V2"):
            await runtime.list_active_sessions()
        with pytest.raises(RuntimeCallError, match="missiond needs OpenCode V2"):
            await runtime.events().__aenter__()


async def test_a_wrong_password_says_what_to_set(opencode_server):
    runtime = OpenCode(opencode_server.url, "wrong")
    async with runtime.attach(StubToolHost()):
        with pytest.raises(
            RuntimeUnavailableError, match=r"refused the password\. Set OPENCODE_SERVER_PASSWORD"
        ):
            await runtime.list_active_sessions()


@pytest.mark.parametrize("session_id", ["active", "..", "", "ses_a/inbox", "ses_a?x=1", "ses_é"])
async def test_a_malformed_id_matches_no_session_and_no_other_route(runtime, session_id):
    with pytest.raises(RuntimeNotFoundError):
        await runtime.get_session(session_id)


@pytest.mark.parametrize("url", ["", "localhost:4096", "ftp://localhost", "http://me:hunter2@localhost"])
def test_a_bad_address_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput, match="must look like") as raised:
        OpenCode(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("Bad key sk-ant-api03-abc123", "Bad key [redacted]"),
        ("Authorization: Bearer abcdefghijklmnop", "Authorization: Bearer [redacted]"),
        (
            "GET https://me:pw@example.com/?key=abc&x=1",
            "GET https://[redacted]@example.com/?key=[redacted]&x=1",
        ),
        ("No such account: AIzaSyA1234567890abcdefghijklmnopq", "No such account: [redacted]"),
        ("correct horse was refused", "[redacted] was refused"),
        (
            "Session not found: ses_d28d88d7effeU06y60RHyXrPtC",
            "Session not found: ses_d28d88d7effeU06y60RHyXrPtC",
        ),
        (
            "Rate limit for claude-sonnet-4-5-20250929 reached",
            "Rate limit for claude-sonnet-4-5-20250929 reached",
        ),
    ],
)
def test_secrets_are_masked_and_the_rest_stays_readable(text, redacted):
    assert Redactor({"ACME_API_KEY": "correct horse", "LANG": "refused"})(text) == redacted
