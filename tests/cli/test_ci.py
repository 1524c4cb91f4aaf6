"""Signals to `run`, and `run --ci`."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import trio

from missiond.common.daemon_file import find_daemon
from tests.acp.support import wait_until
from tests.checks.support import is_running, make_user_repository
from tests.cli.shell import MISSIOND, find_processes, open_terminal
from tests.support.user_home import create_user_home
from tests.worktrees.support import commit


@pytest.mark.parametrize(("options", "run_state"), [((), "paused"), (("--ci",), "stopped")])
async def test_sigterm_halts_the_mission(cli, options, run_state):
    async with open_terminal(dict(os.environ), cli.project, "run", "Port it", *options) as screen:
        await screen.expect("In progress")
        screen.process.send_signal(signal.SIGTERM)
        assert await screen.wait_for_exit() == 3
    assert cli.json("show")["mission"]["runState"] == run_state
    assert not cli.runtime.busy


async def ask_permission(turn):
    await turn.ask_permission("shell", ["rm -rf build"])


async def exceed_budget(turn):
    turn.session.spend(tokens=500)
    await trio.sleep_forever()


async def fail(turn):
    await turn.call("report", {"final": True, "outcome": "failed", "summary": "No."})


@pytest.mark.parametrize(
    ("script", "reason", "status"),
    [(ask_permission, "needs-input", 3), (exceed_budget, "budget", 3), (fail, "failed", 1)],
)
def test_ci_reports_why_it_ended_and_leaves_no_active_session(cli, script, reason, status):
    cli.runtime.set_script(script)
    result = cli.json(
        "run", "Port it", "--ci", "--max-tokens", "100000" if status == 1 else "400", status=status
    )
    assert (result["reason"], result["halted"]) == (reason, True)
    assert result["mission"]["status"] != "active"
    assert bool(result["attention"]) == (reason == "needs-input")
    assert not cli.runtime.busy


@pytest.mark.parametrize("option", ["--detach", "--approve-plan"])
def test_ci_rejects_options_that_wait_or_detach(cli, option):
    assert "--ci cannot be combined" in cli("run", "Port it", "--ci", option, status=2)


def set_editing_script(cli, committed_path):
    """The agent edits `notes.txt` and completes, while a user commits `committed_path` on the target."""

    async def edit_and_complete(turn):
        Path(turn.session.directory, "notes.txt").write_text("fixed")
        commit(cli.project, committed_path, "other")
        await turn.call("report", {"final": True, "outcome": "completed", "summary": "Done."})

    make_user_repository(cli.project)
    cli.runtime.set_script(edit_and_complete)


@pytest.mark.parametrize("options", [(), ("--ci",)])
async def test_a_signal_during_the_landing_cancels_it_and_is_no_success(cli, tmp_path, options):
    set_editing_script(cli, "other.txt")
    pid_file = tmp_path / "pid"
    check = f"[ -f other.txt ] || exit 0; echo $$ > '{pid_file}'; sleep 600"
    arguments = ("run", "Port it", "--land", "--check", check, *options)
    async with open_terminal(dict(os.environ), cli.project, *arguments) as screen:
        await wait_until(pid_file.exists)
        screen.process.send_signal(signal.SIGTERM)
        assert await screen.wait_for_exit() == 1
    assert not is_running(pid_file.read_text())


def test_ci_does_not_report_a_failed_landing_as_completed(cli):
    set_editing_script(cli, "notes.txt")
    assert cli.json("run", "Port it", "--ci", "--land", status=1)["reason"] == "not-landed"


async def test_a_cancelled_ci_run_on_opencode_leaves_no_process(scripted_model, tmp_path, project):
    async def script(turn):
        if not turn.parent_id:
            await turn.call("shell", command="nohup sleep 600 > /dev/null 2>&1 &")
            await turn.subagent("Work.", description="Worker")
        await turn.hang()

    scripted_model.script = script
    async with create_user_home(tmp_path / "home", scripted_model.port) as home:
        environment = home.environment | {"MISSIOND_PORT": "0", "SHELL": "/bin/sh"}
        del environment["OPENCODE_DB"], environment["OPENCODE_SERVER_PASSWORD"]
        process = await trio.lowlevel.open_process(
            [MISSIOND, "run", "--ci", "Port it"], env=environment, cwd=project, stdout=subprocess.PIPE
        )
        try:
            with trio.fail_after(120):
                await scripted_model.wait_for_request(lambda request: request.parent_id)
                process.terminate()
                result = json.loads(b"".join([chunk async for chunk in process.stdout]))
                assert await process.wait() == 3
            assert (result["reason"], result["halted"]) == ("signal", True)
            assert find_processes(home.directory) == []
        finally:
            process.kill()
            if daemon := find_daemon(home.directory / "data/missiond"):
                os.kill(daemon.pid, signal.SIGKILL)
