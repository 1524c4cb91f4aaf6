"""A real `missiond serve` process on a temporary data directory."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import trio

from missiond.api.client import open_client
from missiond.common.daemon_file import find_daemon
from missiond_protocol.api.server import CreateSignInLink

START_TIMEOUT_S = 90
FEED_UPGRADE = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)
NO_TLS = httpx.create_ssl_context(verify=False)  # plain HTTP: skip loading certificates


class Daemon:
    """Use it with `async with`, or `start` and `kill`. It belongs to no `trio.run`.

    `opencode` is anything with a `url` and a `password`. Without one, the daemon's runtime is unavailable, so that
    it never finds the user's own OpenCode. `config` is the text of its `missiond.toml`.
    """

    def __init__(self, data_dir, opencode=None, *, arguments=(), environment=None, config=""):
        self.data_dir = Path(data_dir)
        self.url = self.token = ""
        self._arguments = [str(argument) for argument in arguments]
        self._process = None
        self._beside = self.data_dir.with_name(f"{self.data_dir.name}-daemon")
        self._beside.mkdir(parents=True, exist_ok=True)
        (self._beside / "missiond.toml").write_text(config)
        self._dead_end = None if opencode else find_closed_port()
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("MISSIOND_")},
            "MISSIOND_DATA": str(self.data_dir),
            "MISSIOND_CONFIG": str(self._beside / "missiond.toml"),
            "MISSIOND_OPENCODE": opencode.url if opencode else get_url(self._dead_end),
            "OPENCODE_SERVER_PASSWORD": opencode.password if opencode else "nobody-listens",
            **(environment or {}),
        }

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        return (self._beside / "stderr.log").read_text()

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        self.kill()
        if self._dead_end:
            self._dead_end.close()

    async def start(self):
        """After a `kill`, it comes back on the same port with the same data."""
        process = self._spawn("--port", str(httpx.URL(self.url).port or 0), *self._arguments)
        try:
            with trio.fail_after(START_TIMEOUT_S):
                line = await trio.to_thread.run_sync(process.stdout.readline, abandon_on_cancel=True)
            if not line.startswith("listening on "):
                raise RuntimeError(f"The daemon did not start: {line}{self.log}")
        except BaseException:
            self.kill()
            raise
        self.url = line.split()[-1]
        self.token = find_daemon(self.data_dir, self.environment).token

    def kill(self):
        """SIGKILL it, if it runs."""
        if self._process:
            with self._process:
                self._process.kill()

    async def terminate(self):
        """SIGTERM it, and give its exit status."""
        self._process.terminate()
        return await trio.to_thread.run_sync(self._process.wait, abandon_on_cancel=True)

    async def restart(self):
        self.kill()
        await self.start()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def client(self):
        return open_client(self.url, self.token)

    def http(self):
        """A signed-in httpx client."""
        return create_http_client(self.url, self.token)

    async def sign_in_link(self, path="/"):
        async with self.client() as client:
            return (await client.perform(CreateSignInLink(path=path))).url

    def _spawn(self, *arguments):
        with (self._beside / "stderr.log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "missiond", "serve", *arguments],
                cwd=self._beside,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        return self._process


def create_http_client(url, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.AsyncClient(base_url=url, headers=headers, timeout=120, verify=NO_TLS, trust_env=False)


def find_closed_port():
    """A port of our own that refuses connections for as long as the socket is open."""
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    return reserved


def get_url(bound):
    return f"http://127.0.0.1:{bound.getsockname()[1]}"


async def send_raw_request(daemon, line, headers="", body=b""):
    """A connection on which a signed-in request has been sent, and nothing read."""
    stream = await trio.open_tcp_stream("127.0.0.1", httpx.URL(daemon.url).port)
    await stream.send_all(build_request_head(daemon, line, headers) + body)
    return stream


def build_request_head(daemon, line, headers=""):
    return f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {daemon.token}\r\n{headers}\r\n".encode()
