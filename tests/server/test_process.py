"""`missiond serve` as a process."""

import json
import logging
import stat
import sys

import pytest
import trio

from missiond.common.daemon_file import find_daemon
from missiond.server.logs import JsonLinesFormatter
from missiond_protocol.errors import NotSignedIn
from tests.support.daemon import FEED_UPGRADE, Daemon, build_request_head, send_raw_request


async def serve_and_fail(daemon, *arguments):
    command = [sys.executable, "-m", "missiond", "serve", "--port", "0", *arguments]
    result = await trio.run_process(command, env=daemon.environment, capture_stderr=True, check=False)
    assert result.returncode == 1
    assert b"Traceback" not in result.stderr
    return " ".join(result.stderr.decode().split())


async def test_a_data_directory_has_one_daemon_which_is_found_only_while_it_lives(tmp_path):
    async with Daemon(tmp_path / "mes données") as daemon:
        found = find_daemon(daemon.data_dir, {})
        assert (found.url, found.pid) == (daemon.url, daemon.pid)
        assert stat.S_IMODE(daemon.data_dir.stat().st_mode) == 0o700
        assert stat.S_IMODE((daemon.data_dir / "token").stat().st_mode) == 0o600
        assert f"at {daemon.url} (process {daemon.pid})" in await serve_and_fail(daemon)
        assert find_daemon(daemon.data_dir, {}) == found

        daemon.kill()
        assert find_daemon(daemon.data_dir, {}) is None


async def test_a_data_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    async with Daemon(tmp_path / "data") as daemon:
        assert "Not a directory" in await serve_and_fail(daemon, "--data", str(tmp_path / "file" / "data"))


async def test_sigterm_is_clean_whatever_the_peers_do(tmp_path):
    async with Daemon(tmp_path / "data", environment={"MISSIOND_TOKEN": "given-token"}) as daemon:
        assert not (daemon.data_dir / "token").exists()
        with pytest.raises(NotSignedIn, match="MISSIOND_TOKEN"):
            find_daemon(daemon.data_dir, {})

        async with (
            await send_raw_request(daemon, "GET /api/events", FEED_UPGRADE) as feed,
            await send_raw_request(daemon, "POST /api/workspaces", "Content-Length: 9\r\n", b"{"),
            await send_raw_request(daemon, "GET /api/openapi.json") as stalled_peer,
        ):
            assert (await feed.receive_some()).startswith(b"HTTP/1.1 101")
            # Many megabytes of answers that it never reads.
            await stalled_peer.send_all(build_request_head(daemon, "GET /api/openapi.json") * 400)
            await wait_until_blocked(daemon)
            # The exit status is 1 if the shutdown timeout forced the exit.
            assert await daemon.terminate() == 0

        assert not (daemon.data_dir / "daemon.json").exists()
        entries = [json.loads(line) for line in daemon.log.splitlines()]
        assert entries[-1]["message"] == "Stopped"


async def wait_until_blocked(daemon):
    """Each request gives the daemon's other connections a turn, until their buffers are full."""
    async with daemon.http() as http:
        for _ in range(400):
            await http.get("/healthz")


def test_a_log_entry_is_one_line_of_json_without_secrets():
    secret = 'pass"wörd\\'
    error = ValueError(f"refused {secret}")
    record = logging.makeLogRecord(
        {
            "msg": "two\nlines \x1b[2J \udcff",
            "levelname": "ERROR",
            "exc_info": (ValueError, error, None),
            "why": secret,
        }
    )
    line = JsonLinesFormatter([secret, "", "1"]).format(record)
    entry = json.loads(line)
    assert line.isprintable()
    assert (entry["level"], entry["why"], entry["exception"]) == (
        "error",
        "[secret]",
        "ValueError: refused [secret]",
    )
