"""Slow, stalled and malformed peers, on sockets that the test opens."""

import itertools
import socket
from contextlib import asynccontextmanager, suppress

import httpx
import msgspec
import pytest
import trio

from missiond.common import http_server
from missiond.server import connections, guard
from missiond.server.daemon import open_daemon
from missiond_protocol.errors import Unavailable
from missiond_protocol.feed import Change
from tests.support.daemon import FEED_UPGRADE, send_raw_request


async def read_to_end(stream):
    received = b""
    with suppress(trio.BrokenResourceError):
        async for chunk in stream:
            received += chunk
    return received


async def test_a_feed_reader_that_stops_reading_is_dropped_and_delays_no_one(daemon, http, monkeypatch):
    dropped = trio.Event()

    async def generate_changes():
        for revision in itertools.count():
            await trio.lowlevel.checkpoint()
            yield Change(topic="mission", mission_id="m" * 50_000, revision=revision)

    @asynccontextmanager
    async def changes(mission_id):
        yield generate_changes()
        dropped.set()

    monkeypatch.setattr(http_server, "SEND_TIMEOUT_S", 0.5)
    monkeypatch.setattr(daemon.kernel, "changes", changes)
    async with await send_raw_request(daemon, "GET /api/events", FEED_UPGRADE):
        assert (await http.get("/api/workspaces")).status_code == 200
        await dropped.wait()


async def test_a_body_that_never_arrives_is_rejected(daemon, monkeypatch):
    monkeypatch.setattr(guard, "BODY_TIMEOUT_S", 0.05)
    monkeypatch.setattr(guard, "_LINGER_S", 0.05)
    async with await send_raw_request(
        daemon, "POST /api/workspaces", "Content-Length: 100\r\n", b"{"
    ) as stream:
        response = await read_to_end(stream)
    assert response.startswith(b"HTTP/1.1 400")
    assert b"did not arrive" in response


async def test_a_request_that_is_cut_off_does_nothing(daemon, http, project):
    body = msgspec.json.encode({"directory": str(project)})
    async with await send_raw_request(
        daemon, "POST /api/workspaces", f"Content-Length: {len(body) + 1}\r\n", body
    ) as stream:
        await stream.send_eof()
        await read_to_end(stream)
    assert (await http.get("/api/workspaces")).json() == {"workspaces": []}


async def test_a_body_without_an_end_is_cut_off(daemon, monkeypatch):
    async def send_forever(stream):
        while True:
            await stream.send_all(b"10000\r\n" + b" " * 0x10000 + b"\r\n")

    monkeypatch.setattr(guard, "_LINGER_S", 0.05)
    async with await send_raw_request(
        daemon, "POST /api/workspaces", "Transfer-Encoding: chunked\r\n"
    ) as stream:
        with pytest.raises(trio.BrokenResourceError):
            await send_forever(stream)


@pytest.mark.parametrize(
    "nonsense",
    [
        b"\x16\x03\x01\x02\x00 someone typed https\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(range(256)),
        b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\nHTTP2-Settings: \xff\r\n\r\n",
        b"GET / HTTP/1.1\r\nCookie: " + b"x" * 200_000,
    ],
    ids=["TLS", "broken HTTP/2", "broken upgrade", "endless header"],
)
async def test_a_malformed_peer_harms_only_its_own_connection(daemon, http, nonsense):
    async with await trio.open_tcp_stream("127.0.0.1", httpx.URL(daemon.url).port) as stream:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(nonsense)
            await stream.send_eof()
            await stream.receive_some()
    assert (await http.get("/api/workspaces")).status_code == 200


async def test_a_port_in_use_is_named_unless_any_port_will_do(config, runtime, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        with pytest.raises(Unavailable, match=f"Port {port} of 127.0.0.1 is in use"):
            async with open_daemon(msgspec.structs.replace(config, port=port), runtime=runtime):
                pass
        monkeypatch.setattr(connections, "DEFAULT_PORT", port)
        async with open_daemon(msgspec.structs.replace(config, port=None), runtime=runtime) as daemon:
            assert httpx.URL(daemon.url).port != port
