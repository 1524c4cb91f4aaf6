"""Real HTTP on loopback, so these run on the real clock."""

import base64
import hmac
import json
import logging
import os
from functools import partial

import httpx
import pytest
import trio

from missiond import Settings
from missiond.common.settings import Webhook
from missiond.services.notifications.webhooks import select_proxy
from missiond.testing import SimulatedRuntime, open_simulated_daemon
from missiond.testing.http_connection import HttpConnection, Response


class Receiver:
    def __init__(self):
        self.statuses = []
        """For the next requests. None hangs."""
        self.arrived, self.requests = trio.open_memory_channel(100)

    async def serve(self, stream):
        connection = HttpConnection(stream)
        head = await connection.read_head()
        status = self.statuses.pop(0) if self.statuses else 200
        self.arrived.send_nowait((head.headers, await connection.read_body(1 << 20)))
        if status is None:
            await trio.sleep_forever()
        await connection.respond(Response(status), keep_alive=False)


@pytest.fixture
async def receiver(nursery):
    receiver = Receiver()
    (listener,) = await nursery.start(partial(trio.serve_tcp, receiver.serve, 0, host="127.0.0.1"))
    receiver.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/secret-path"
    return receiver


async def finish_a_mission(daemon, directory, summary):
    mission = await (await daemon.open_workspace(directory)).create_mission("Port the parser")
    await mission.play()
    await daemon.call_tool(
        mission.coordinator, "report", {"final": True, "outcome": "completed", "summary": summary}
    )
    return mission


async def test_an_announcement_is_signed_and_retried_under_one_id(receiver, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.statuses = [500]
    settings = Settings(webhooks=[Webhook(url=receiver.url, secret="shared")])
    async with open_simulated_daemon(tmp_path, SimulatedRuntime(), settings) as daemon:
        mission = await finish_a_mission(daemon, tmp_path, "Ported. <!channel>")
        first, (headers, body) = await receiver.requests.receive(), await receiver.requests.receive()
    assert first == (headers, body)
    assert headers["missiond-signature"] == "sha256=" + hmac.digest(b"shared", body, "sha256").hex()
    notified = json.loads(body)
    assert (notified["id"], notified["kind"], notified["missionID"]) == (
        headers["missiond-id"],
        "finished",
        mission.id,
    )
    assert notified["text"] == "Mission “Port the parser” completed. Ported. &lt;!channel&gt;"
    assert "status 500" in caplog.text
    assert "secret-path" not in caplog.text


@pytest.mark.parametrize(("secret", "key"), [("whsec_c2hhcmVk", b"shared"), ("whsec_not base64", None)])
async def test_a_whsec_secret_adds_the_standard_webhooks_headers(receiver, tmp_path, secret, key):
    settings = Settings(webhooks=[Webhook(url=receiver.url, secret=secret)])
    async with open_simulated_daemon(tmp_path, SimulatedRuntime(), settings) as daemon:
        await finish_a_mission(daemon, tmp_path, "Ported.")
        headers, body = await receiver.requests.receive()
    signed = f"{headers['missiond-id']}.{headers.get('webhook-timestamp')}.".encode() + body
    expected = key and "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    assert headers.get("webhook-signature") == expected


async def test_a_webhook_that_hangs_holds_up_nothing_and_is_notified_after_a_crash(receiver, tmp_path):
    receiver.statuses = [None]
    settings = Settings(webhooks=[Webhook(url=receiver.url, format="text")])
    async with open_simulated_daemon(tmp_path, SimulatedRuntime(), settings) as daemon:
        mission = await finish_a_mission(daemon, tmp_path, "Ported.")
        hung = await receiver.requests.receive()
        assert (await mission.stop()).control.complete
        await daemon.restart()
        assert await receiver.requests.receive() == hung
    assert hung[1].decode() == "Mission “Port the parser” completed. Ported."


@pytest.fixture
def set_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


def encode_basic_auth(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


async def test_credentials_in_the_url_are_sent_and_the_text_fits_ntfy(receiver, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    url = receiver.url.replace("://", "://phil:p%40ssword@")
    settings = Settings(webhooks=[Webhook(url=url, format="text")])
    async with open_simulated_daemon(tmp_path, SimulatedRuntime(), settings) as daemon:
        await finish_a_mission(daemon, tmp_path, "語😀" * 1_000)
        headers, body = await receiver.requests.receive()
    assert headers["authorization"] == encode_basic_auth("phil:p@ssword")
    assert (3_990 < len(body) < 4_096, body.decode()[-1] in "語😀") == (True, True)
    assert "ssword" not in caplog.text


async def test_a_delivery_goes_through_the_proxy(receiver, tmp_path, set_proxy_variables):
    set_proxy_variables(HTTP_PROXY=f"user:secret@{httpx.URL(receiver.url).netloc.decode()}")
    settings = Settings(webhooks=[Webhook(url="http://hooks.invalid/topic")])
    async with open_simulated_daemon(tmp_path, SimulatedRuntime(), settings) as daemon:
        await finish_a_mission(daemon, tmp_path, "Ported.")
        headers, _ = await receiver.requests.receive()
    assert (headers["host"], headers["proxy-authorization"]) == (
        "hooks.invalid",
        encode_basic_auth("user:secret"),
    )


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.invalid/a", "http://secure.invalid:1"),
        ("http://hooks.invalid/a", "socks5://any.invalid:2"),
        ("https://user:password@ntfy.internal.invalid:8443/a", None),
        ("http://localhost:8080/a", None),
        ("http://[::1]:8080/a", None),
    ],
)
def test_the_proxy_is_selected_by_scheme_and_no_proxy(set_proxy_variables, url, expected):
    set_proxy_variables(
        https_proxy="http://secure.invalid:1",
        ALL_PROXY="socks5://any.invalid:2",
        NO_PROXY=".internal.invalid",
    )
    assert select_proxy(httpx.URL(url)) == expected


async def test_a_webhook_added_to_a_running_kernel_gets_the_next_announcement(receiver, tmp_path):
    async with open_simulated_daemon(tmp_path, SimulatedRuntime()) as daemon:
        await daemon.open_workspace(tmp_path)
        daemon.kernel.update_settings(Settings(webhooks=[Webhook(url=receiver.url, format="text")]))
        await finish_a_mission(daemon, tmp_path, "Ported.")
        assert (await receiver.requests.receive())[1].endswith(b"Ported.")
