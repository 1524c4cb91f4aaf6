"""The embedding examples, run as their first lines say, on the real OpenCode."""

import os
import socket
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

from tests.support.daemon import create_http_client, get_url

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
async def environment(opencode_server, scripted_model):
    async def coordinate(turn):
        await turn.call("mission_delegate", taskKey="lex", title="Lexer", brief="Port it", role="specialist")
        await turn.call("mission_report", taskKey="lex", outcome="completed", summary="Ported.")
        await turn.call("mission_report", outcome="completed", summary="All done.", final=True)

    scripted_model.script = coordinate
    return os.environ | {
        "OPENCODE_URL": opencode_server.url,
        "OPENCODE_SERVER_PASSWORD": opencode_server.password,
    }


async def run_example(example, environment, *arguments):
    result = await trio.run_process(
        [sys.executable, EXAMPLES / example, *arguments], env=environment, capture_stdout=True
    )
    return result.stdout.decode().splitlines()


async def test_the_trio_host(environment, tmp_path, project):
    lines = await run_example("trio_host.py", environment, tmp_path / "data", project, "One", "Two")
    assert sorted(lines) == ["One: completed. All done.", "Two: completed. All done."]


async def test_the_plain_script(environment, tmp_path, project):
    lines = await run_example("plain_script.py", environment, tmp_path / "data", project, "Port the parser")
    assert lines[-2:] == ["lex: completed", "All done."]


async def test_the_asyncio_web_application(environment, tmp_path, project, nursery):
    environment |= {"APP_TOKEN": "app-token", "DATA_DIR": str(tmp_path / "data"), "PROJECT_DIR": str(project)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = get_url(listener), listener.fileno()
        command = [
            sys.executable,
            "-m",
            "hypercorn",
            "asyncio_web_app:app",
            "--bind",
            f"fd://{fd}",
            "--workers",
            "0",
        ]
        server = await nursery.start(
            partial(trio.run_process, command, env=environment, cwd=EXAMPLES, pass_fds=[fd])
        )

    async with create_http_client(url, "app-token") as http, create_http_client(url) as anonymous:
        response = (await http.put("/tickets/7", content="Port the parser")).json()
        assert (await http.get(f"/results/{response['mission']}")).json() == {
            "status": "completed",
            "summary": "All done.",
        }
        assert (await http.put("/tickets/7", content="Port the parser")).json() == response
        assert (await http.put("/tickets/7", content="Something else")).json()["code"] == "request-conflict"
        assert (await anonymous.put("/tickets/8", content="Anything")).status_code == 401
    server.terminate()
    assert await server.wait() == 0
