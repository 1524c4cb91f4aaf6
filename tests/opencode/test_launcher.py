"""Discovery and startup of a runtime when no address is given."""

import logging
import os
import signal
import tarfile

import pytest
import trio

from missiond.runtime.interface import RuntimeCallError, RuntimeUnavailableError
from missiond.runtime.opencode import OpenCode
from missiond.runtime.opencode.executable import fetch_executable
from missiond.testing import IsolatedOpenCode
from tests.opencode.stubs import StubToolHost, start_root
from tests.support.user_home import UserHome


@pytest.fixture
def bin_directory(tmp_path):
    (tmp_path / "bin").mkdir()
    return tmp_path / "bin"


@pytest.fixture
def no_installation(monkeypatch, tmp_path, bin_directory):
    """No OpenCode, no npm, no service and an empty cache."""
    for name, directory in {"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path, "XDG_STATE_HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(directory))
    monkeypatch.setenv("PATH", str(bin_directory))
    for name in ("SHELL", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "OPENCODE_DB", "OPENCODE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)


def write_program(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


async def retry_until_available(call):
    while True:
        try:
            return await call()
        except RuntimeCallError:
            await trio.sleep(0.05)


async def test_with_the_service_disabled_a_private_server_is_restarted_and_ends_with_the_kernel(
    scripted_model, tmp_path, bin_directory, caplog
):
    caplog.set_level(logging.INFO, "missiond")
    pids = tmp_path / "pids"
    write_program(bin_directory / "opencode", f'echo $$ > {pids}; exec {await fetch_executable()} "$@"')
    environment = IsolatedOpenCode(tmp_path / "home", scripted_model.port).environment
    environment |= {
        "PATH": f"{bin_directory}:{os.defpath}",
        "MISSIOND_TOKEN": "ours",
        "GROQ_API_KEY": "theirs",
    }
    UserHome(tmp_path / "home", environment).configure_service(disabled=True)

    async def script(turn):
        await turn.call("mission_inspect")
        await turn.call("shell", command="env")

    scripted_model.script = script
    runtime = OpenCode(environment=environment)
    async with runtime.attach(StubToolHost()):
        async with runtime.events() as stream:
            os.kill(int(pids.read_text()), signal.SIGKILL)
            with pytest.raises(RuntimeCallError):
                await anext(stream)
        await retry_until_available(lambda: runtime.offer_tools(str(tmp_path)))
        await start_root(runtime, tmp_path)
        request = await scripted_model.wait_for_request(lambda request: len(request.tool_results) == 2)

    assert caplog.text.count(f"OpenCode is {bin_directory}/opencode, found on PATH.") == 1
    inspected, variables = request.tool_results.values()
    assert inspected.json()["session"] == "ses_root"
    assert "GROQ_API_KEY=theirs" in variables
    assert "MISSIOND_" not in variables
    assert "OPENCODE_SERVER_PASSWORD" not in variables
    with pytest.raises(ProcessLookupError):
        os.kill(int(pids.read_text()), 0)


async def test_the_users_service_is_used_and_followed_through_a_restart(
    scripted_model, tmp_path, bin_directory, caplog
):
    caplog.set_level(logging.INFO, "missiond")
    async with IsolatedOpenCode(tmp_path / "home", scripted_model.port, service=True) as service:
        await service.api("POST", "/api/session", {"id": "ses_theirs"})
        runtime = OpenCode(environment=service.environment | {"PATH": str(bin_directory)})
        write_program(bin_directory / "opencode", f"echo > {tmp_path}/started; exit 1")
        async with runtime.attach(StubToolHost()):
            assert (await runtime.get_session("ses_theirs")).id == "ses_theirs"
            origin = (await runtime.read_catalog(str(tmp_path))).origin
            assert (origin.version, origin.source) == ("2.2.5", f"your running service at {service.url}")
            service.kill()
            with pytest.raises(RuntimeCallError):
                await runtime.list_active_sessions()
            await service.start()
            assert (await retry_until_available(lambda: runtime.get_session("ses_theirs"))).id == "ses_theirs"
    assert "OpenCode is your running service at http://" in caplog.text
    assert not (tmp_path / "started").exists()


@pytest.mark.usefixtures("no_installation")
@pytest.mark.parametrize(
    ("name", "body", "hint"),
    [
        (
            "opencode",
            "echo 1.18.4",
            r"is OpenCode 1\.18\.4, and missiond needs OpenCode V2\. Install it with",
        ),
        ("opencode", "exit 1", r"--version` failed\. Install OpenCode again"),
        ("opencode", '[ $1 = serve ] && echo "Bad config" || echo 2.2.5', r"did not start \(Bad config\)"),
        ("npm", "exit 1", r"`npm pack @opencode/cli-.*@2\.2\.5` failed"),
        ("other", "", r"there is no npm to fetch it with\. Install Node\.js"),
    ],
    ids=["version 1", "broken", "will not serve", "npm fails", "no npm"],
)
async def test_each_start_failure_has_a_hint(bin_directory, name, body, hint):
    write_program(bin_directory / name, body)
    runtime = OpenCode()
    async with runtime.attach(StubToolHost()):
        await runtime.install()
        with pytest.raises(RuntimeUnavailableError, match=hint):
            await runtime.list_active_sessions()


@pytest.mark.usefixtures("no_installation")
async def test_concurrent_fetches_download_once(tmp_path, bin_directory):
    write_program(tmp_path / "packed", "echo fetched")
    with tarfile.open(tmp_path / "package.tgz", "w:gz") as archive:
        archive.add(tmp_path / "packed", "package/bin/opencode")
    write_program(bin_directory / "npm", f'echo "$1" >> {tmp_path}/calls; /bin/cp {tmp_path}/package.tgz .')

    async with trio.open_nursery() as nursery:
        nursery.start_soon(fetch_executable)
        nursery.start_soon(fetch_executable)

    executable = await fetch_executable()
    assert (await trio.run_process([executable], capture_stdout=True)).stdout == b"fetched\n"
    assert (tmp_path / "calls").read_text() == "pack\n"
    assert sorted(os.listdir(executable.parent)) == ["lock", "opencode"]
