"""The main paths, through the executable, a daemon process and the real OpenCode."""

import json
import os
import signal
from contextlib import suppress

import pytest
import trio

from missiond.common.daemon_file import find_daemon
from missiond.runtime.opencode.executable import fetch_executable
from missiond.testing import IsolatedOpenCode
from tests.cli.shell import open_terminal, run
from tests.support.daemon import Daemon
from tests.support.user_home import UserHome, find_free_port

QUESTION = {
    "header": "Store",
    "question": "Which database?",
    "options": [{"label": "SQLite", "description": "small"}, {"label": "PostgreSQL", "description": "large"}],
}


@pytest.fixture(scope="module")
def daemon(shared_opencode_server, tmp_path_factory):
    process = Daemon(tmp_path_factory.mktemp("cli") / "data", shared_opencode_server)
    trio.run(process.start)
    yield process
    process.kill()


async def finish_mission(turn, summary, outcome="completed"):
    await turn.call("mission_report", final=True, outcome=outcome, summary=summary)


async def delegate_task(turn):
    declared = await turn.call(
        "mission_delegate", taskKey="lex", title="Lexer", brief="Lex.", role="specialist"
    )
    return await turn.subagent(declared.json()["assignmentPrompt"], description="Lexer")


async def asking_from_a_subagent(turn):
    if turn.parent_id:
        return await turn.call("question", questions=[QUESTION])
    answer = await delegate_task(turn)
    await turn.call("mission_report", taskKey="lex", outcome="completed", summary="Lexed.")
    return await finish_mission(
        turn, f"Chose {'PostgreSQL' if 'PostgreSQL' in answer else 'something else'}."
    )


@pytest.mark.parametrize(("outcome", "status"), [("completed", 0), ("failed", 1)])
async def test_run_prints_the_final_report_and_exits_by_its_outcome(
    daemon, opencode_server, scripted_model, project, outcome, status
):
    async def script(turn):
        seen = await turn.call("shell", command="echo $ONLY_IN_THIS_SHELL")
        await finish_mission(turn, f"The shell said {seen.split()[0]}.", outcome)

    scripted_model.script = script
    environment = daemon.environment | {"ONLY_IN_THIS_SHELL": "hello"}

    done = await run(environment, project, "run", status=status, stdin=b"Say hello")

    assert "The shell said hello." in done.stdout
    assert "\x1b" not in done.stdout


async def test_with_no_terminal_a_question_ends_run_and_can_be_answered_afterwards(
    daemon, opencode_server, scripted_model, project
):
    scripted_model.script = asking_from_a_subagent

    asked = await run(daemon.environment, project, "run", "Pick a store", status=3)
    assert "Which database? [SQLite / PostgreSQL]" in asked.stdout
    assert "missiond answer msn_" in asked.stdout

    await run(daemon.environment, project, "answer", "pick", "2")
    ended = await run(daemon.environment, project, "watch", "--json")
    assert json.loads(ended.stdout)["mission"]["summary"] == "Chose PostgreSQL."


async def test_a_question_is_answered_in_the_terminal_even_after_the_daemon_restarts(
    daemon, opencode_server, scripted_model, project
):
    scripted_model.script = asking_from_a_subagent
    async with open_terminal(daemon.environment, project, "run", "Pick a store") as screen:
        await screen.expect("or free text >")
        await daemon.restart()
        await screen.type("\n")
        await screen.expect("The answer is empty.")
        await screen.type("postgresql\n")

        assert await screen.wait_for_exit() == 0
    assert "Chose PostgreSQL." in screen.text


async def test_ctrl_c_pauses_with_a_receipt_and_a_stop_from_elsewhere_ends_the_watch(
    daemon, opencode_server, scripted_model, project
):
    async def script(turn):
        await (turn.hang() if turn.parent_id or len(turn.request.inputs) > 1 else delegate_task(turn))

    scripted_model.script = script
    async with open_terminal(daemon.environment | {"NO_COLOR": "1"}, project, "run", "Port it") as screen:
        await screen.expect("Lexer")
        await scripted_model.wait_for_request(lambda request: request.parent_id)
        await screen.type("\x03")
        assert await screen.wait_for_exit() == 3
    assert "Pause is confirmed" in screen.text
    assert "2 turns suspended. 1 subagent found" in screen.text
    assert "missiond play msn_" in screen.text
    assert b"\x1b[32m" not in screen.raw
    await scripted_model.wait_for_open(0)

    async with open_terminal(daemon.environment, project, "play", "--watch") as screen:
        await screen.expect("In progress")
        stopped = await run(daemon.environment, project, "stop", "Port")
        assert await screen.wait_for_exit() == 3
    assert "Stop is confirmed" in stopped.stdout
    assert "Stop is confirmed" in screen.text
    await scripted_model.wait_for_open(0)


async def test_a_first_run_starts_one_daemon_whose_agents_never_see_another_projects_secrets(
    scripted_model, tmp_path, project
):
    async def script(turn):
        seen = await turn.call("shell", command="echo $DATABASE_URL,$GROQ_API_KEY,$PATH")
        if not turn.parent_id:
            await finish_mission(turn, f"{seen} {await turn.subagent('Look')}")
        return seen

    scripted_model.script = script
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/opencode").symlink_to(await fetch_executable())
    (tmp_path / "other").mkdir()
    user = IsolatedOpenCode(tmp_path / "home", scripted_model.port).environment | {
        "PATH": f"{tmp_path / 'bin'}:{os.defpath}",
        "MISSIOND_DATA": str(tmp_path / "data"),
        "MISSIOND_PORT": "0",
        "GROQ_API_KEY": "for-the-provider",
    }
    home = UserHome(tmp_path / "home", user)
    home.configure_service(port=find_free_port())
    in_project = user | {"DATABASE_URL": "secret-of-one", "PATH": f"{project}/.venv/bin:{user['PATH']}"}
    starts = []

    async def list_missions():
        starts.append((await run(in_project, project, "ls")).stderr)

    try:
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(list_missions)
        assert sorted("Started the daemon" in output_text for output_text in starts) == [False, True]
        assert os.getsid(find_daemon(tmp_path / "data").pid) != os.getsid(0)

        report = (await run(user, tmp_path / "other", "run", "Look around")).stdout
        assert report.count(",for-the-provider,") == 2
        assert "secret-of-one" not in report
        assert ".venv" not in report

        await run(user, project, "shutdown")
        assert find_daemon(tmp_path / "data") is None
    finally:
        if left := find_daemon(tmp_path / "data"):
            with suppress(ProcessLookupError):
                os.kill(left.pid, signal.SIGKILL)
        home.kill_service()


FIELDS = [
    {"key": "deploy", "type": "boolean", "required": True},
    {
        "key": "host",
        "type": "string",
        "required": True,
        "when": [{"key": "deploy", "op": "eq", "value": True}],
    },
    {"key": "count", "type": "integer", "default": 3},
    {"key": "note", "type": "string"},
]


async def test_inactive_fields_are_skipped_and_empty_input_selects_the_default(
    daemon, opencode_server, scripted_model, project
):
    async def script(turn):
        await turn.hang()

    async def create_form(form_id):
        await opencode_server.api("POST", path, {"id": form_id, "title": "Release", "fields": FIELDS})

    async def get_answer(form_id):
        return (await opencode_server.api("GET", f"{path}/{form_id}"))["state"]["answer"]

    scripted_model.script = script
    async with open_terminal(daemon.environment, project, "run", "Release it") as screen:
        request = await scripted_model.wait_for_request(lambda request: True)
        path = f"/api/session/{request.session_id}/form"
        await create_form("frm_prompted")
        for label, typed in (("deploy", "no"), ("count (default: 3)", ""), ("note (optional)", "")):
            await screen.expect(label)
            await screen.expect("> ")
            await screen.type(f"{typed}\n")
        await screen.expect("Answered.")
        assert await get_answer("frm_prompted") == {"deploy": False, "count": 3}

        await create_form("frm_arguments")
        await screen.expect("deploy")
        rejected = await run(daemon.environment, project, "answer", "frm_arguments", "yes", status=2)
        assert "host (if deploy is yes)" in rejected.stderr
        await run(daemon.environment, project, "answer", "frm_arguments", "yes", "staging", "", "soon")
        assert await get_answer("frm_arguments") == {
            "deploy": True,
            "host": "staging",
            "count": 3,
            "note": "soon",
        }
        await run(daemon.environment, project, "stop", "Release")
        await screen.wait_for_exit()
