"""missiond starts and shares the OpenCode service, so that one database never has two servers."""

import json
import os

import pytest
import trio

import missiond
from missiond.runtime.interface import RuntimeCallError, RuntimeUnavailableError
from missiond.runtime.opencode import OpenCode, server_environment
from missiond.testing import IsolatedOpenCode
from missiond.testing.http_connection import Response
from tests.cli.shell import run
from tests.opencode.stubs import StubToolHost, serve_tcp, start_root
from tests.opencode.test_connections import make_http_handler
from tests.opencode.test_launcher import retry_until_available, write_program
from tests.support.user_home import create_user_home


@pytest.fixture
async def home(scripted_model, tmp_path):
    async with create_user_home(tmp_path / "home", scripted_model.port) as home:
        yield home


async def run_opencode(home, *arguments):
    done = await run(home.environment, home.directory, *arguments, executable=home.directory / "bin/opencode")
    return done.stdout.strip()


async def test_the_user_joins_the_service_of_an_embedded_kernel_and_it_outlives_the_kernel(
    home, scripted_model, tmp_path, monkeypatch
):
    async def script(turn):
        await turn.hang()

    scripted_model.script = script
    (tmp_path / "project").mkdir()
    monkeypatch.setattr(os, "environ", home.environment)
    async with missiond.open_kernel(tmp_path / "data") as kernel:
        mission = await (await kernel.open_workspace(tmp_path / "project")).create_mission("Port the parser")
        await mission.play()
        await scripted_model.wait_for_open(1)
        registration = home.read_registration()

        await run_opencode(home, "service", "start")
        assert home.read_registration() == registration
        assert (await mission.stop()).control.complete
        await scripted_model.wait_for_open(0)

    assert await run_opencode(home, "service", "status") == registration["url"]
    assert os.getsid(registration["pid"]) != os.getsid(0)
    assert len(scripted_model.requests) == 1


async def test_the_service_has_the_login_environment_without_project_variables_and_restarts_after_a_crash(
    home, scripted_model, tmp_path, monkeypatch
):
    async def script(turn):
        await turn.call("shell", command="env")

    scripted_model.script = script
    (home.directory / ".profile").write_text(
        'echo welcome; export AWS_PROFILE=personal PGPASSWORD=journal MISSIOND_TOKEN=daemon PATH="$HOME/go:$PATH"'
    )
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    environment = home.environment | {
        "SHELL": "/bin/sh",
        "PATH": f"{project}/.venv/bin:{home.environment['PATH']}",
        "DATABASE_URL": "project-secret",
        "GROQ_API_KEY": "provider",
    }
    runtime, competitor = (
        OpenCode(environment=environment, secret_variables=["PGPASSWORD"]) for _ in range(2)
    )
    async with runtime.attach(StubToolHost()):
        async with competitor.attach(StubToolHost()):
            assert await runtime.list_active_sessions() == await competitor.list_active_sessions() == set()
        await start_root(runtime, tmp_path)
        request = await scripted_model.wait_for_request(lambda request: request.tool_results)

        crashed_pid = home.read_registration()["pid"]
        async with runtime.events() as stream:
            home.kill_service()
            with pytest.raises(RuntimeCallError):
                async for _ in stream:
                    pass
        assert (await retry_until_available(lambda: runtime.get_session("ses_root"))).id == "ses_root"
        assert home.read_registration()["pid"] != crashed_pid

    (variables,) = request.tool_results.values()
    for expected in ("AWS_PROFILE=personal", "GROQ_API_KEY=provider", f"{home.directory}/go"):
        assert expected in variables
    for leaked in (str(project), "project-secret", "PGPASSWORD", "MISSIOND_", "OPENCODE_SERVER_PASSWORD"):
        assert leaked not in variables


async def test_a_service_that_answers_503_is_waited_for(home, tmp_path):
    statuses = [503, 503, 503]

    async def answer(head):
        if head.target != "/api/info":
            return Response(200, b'{"data":{"ses_resumed":{}}}')
        body = json.dumps({"version": "2.2.5", "pid": os.getpid()}).encode()
        return Response(statuses.pop() if statuses else 200, body)

    write_program(tmp_path / "opencode", f"echo > {tmp_path}/started; exit 1")
    runtime = OpenCode(environment=home.environment | {"PATH": str(tmp_path)})
    home.registration_file.parent.mkdir(parents=True)
    async with serve_tcp(make_http_handler(answer)) as url:
        home.registration_file.write_text(json.dumps({"url": url, "pid": os.getpid(), "password": "x"}))
        try:
            async with runtime.attach(StubToolHost()):
                assert await runtime.list_active_sessions() == {"ses_resumed"}
        finally:
            home.registration_file.unlink()
    assert not (tmp_path / "started").exists()


async def test_no_service_starts_while_another_server_has_the_database_open(
    home, scripted_model, monkeypatch
):
    monkeypatch.setattr("missiond.runtime.opencode.service._DATABASE_TIMEOUT_S", 0)
    runtime = OpenCode(environment=home.environment)
    async with IsolatedOpenCode(home.directory, scripted_model.port) as standalone:
        await standalone.api("POST", "/api/session", {"id": "ses_user"})
        async with runtime.attach(StubToolHost()):
            with pytest.raises(RuntimeUnavailableError, match=r"has .*opencode\.db open"):
                await runtime.list_active_sessions()
            assert not home.registration_file.exists()

            standalone.kill()
            assert (await retry_until_available(lambda: runtime.get_session("ses_user"))).id == "ses_user"


async def test_a_service_port_that_is_in_use_is_replaced_by_a_free_one(home, tmp_path):
    """The wrapper reports the conflict at once. OpenCode retries the port for 15 s first."""
    conflict = "Managed service port 1 on 127.0.0.1 is already in use by another process."
    write_program(
        tmp_path / "opencode",
        f'[ "$*" = "serve --service" ] && echo "{conflict}" && exit 1; exec {home.directory}/bin/opencode "$@"',
    )
    runtime = OpenCode(environment=home.environment | {"PATH": f"{tmp_path}:{os.defpath}"})
    async with runtime.attach(StubToolHost()):
        assert await runtime.list_active_sessions() == set()
    assert await run_opencode(home, "service", "status") == home.read_registration()["url"]


@pytest.mark.parametrize("profile", ["exit 1", "/bin/sleep 60"])
async def test_a_login_shell_that_fails_or_hangs_does_not_prevent_the_start(tmp_path, monkeypatch, profile):
    monkeypatch.setattr(server_environment, "_LOGIN_SHELL_TIMEOUT_S", 0.2)
    write_program(tmp_path / "shell", profile)
    environment = {"HOME": str(tmp_path), "SHELL": str(tmp_path / "shell"), "PATH": "/bin"}
    with trio.fail_after(30):
        assert await server_environment.build_server_environment(environment, tmp_path, ()) == environment
