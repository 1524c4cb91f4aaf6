"""Starting and checking the daemon, and maintaining its journal."""

import os
import plistlib
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import pytest
from msgspec.structs import replace

from missiond import open_kernel
from missiond.cli.app import missiond
from missiond.cli.environment import get_daemon_environment
from missiond.journal.opening import open_store
from missiond.testing import DEFAULT_CATALOG, SimulatedRuntime
from missiond_protocol.api.missions import ListMissions
from tests.cli.harness import invoke
from tests.cli.shell import run
from tests.support.postgresql import database_url, postgresql  # noqa: F401

MANUAL = Path(__file__).parents[2] / "docs/command-line.md"

pytestmark = pytest.mark.usefixtures("clean_environment")


def list_commands(command=missiond, path=()):
    if not isinstance(command, click.Group):
        yield path, command
        return
    for name in command.list_commands(None):
        yield from list_commands(command.get_command(None, name), (*path, name))


def test_the_daemon_keeps_the_users_variables_and_not_the_projects(tmp_path, project):
    (tmp_path / ".config/opencode").mkdir(parents=True)
    (tmp_path / ".config/opencode/opencode.jsonc").write_text('{"apiKey": "{env:CORP_LLM_KEY}"} // ours')
    (tmp_path / "envs/one").mkdir(parents=True)
    (tmp_path / "envs/one/pyvenv.cfg").touch()
    (project / ".git").mkdir()
    users = {"HOME": str(tmp_path), "https_proxy": "p", "ANTHROPIC_API_KEY": "a", "CORP_LLM_KEY": "c"}
    users |= {"MISSIOND_KEEP_ENV": "AWS_PROFILE", "AWS_PROFILE": "llm"}
    projects = ["STRIPE_API_KEY", "GITHUB_TOKEN", "VIRTUAL_ENV", "PYTHONPATH", "OPENCODE_SESSION_ID"]
    path = f"{tmp_path}/envs/one/bin:{project}/bin:.:{tmp_path}/.local/bin:/usr/bin"

    inherited = get_daemon_environment(users | dict.fromkeys(projects, "x") | {"PATH": path}, project / "src")

    assert inherited == users | {"PATH": f"{tmp_path}/.local/bin:/usr/bin"}


def test_a_daemon_that_cannot_start_says_why(tmp_path):
    (tmp_path / "missiond.toml").write_text("port = 0")
    (tmp_path / "data/daemon.lock").mkdir(parents=True)

    assert re.search(r"could not start: .*\nIts log is .*daemon\.log", invoke("ls", status=1).output)


@pytest.mark.parametrize(
    ("version", "advice"), [("1.4.0", "needs OpenCode V2"), (None, "no npm")], ids=["version 1", "no npm"]
)
async def test_doctor_says_what_to_do_without_a_usable_opencode(tmp_path, project, version, advice):
    (tmp_path / "bin").mkdir()
    if version:
        (tmp_path / "bin/opencode").write_text(f"#!/bin/sh\necho {version}\n")
        (tmp_path / "bin/opencode").chmod(0o755)
    bare = {"HOME": str(tmp_path / "home"), "PATH": str(tmp_path / "bin"), "MISSIOND_PORT": "0"}
    try:
        assert advice in (await run(bare, project, "doctor", status=1)).stdout
        assert advice in (await run(bare, project, "run", "Anything", status=1)).stderr
    finally:
        await run(bare, project, "shutdown", "--yes")


def test_with_no_usable_model_doctor_and_run_say_so(cli):
    cli.run_on_daemon(cli.runtime.set_catalog, replace(DEFAULT_CATALOG, models=[], default_model=None))

    assert "opencode auth login" in cli("doctor", status=1)
    assert "npm install -g" in cli("doctor", status=1, env={"PATH": ""})
    assert "model" in cli("run", "Anything", "--detach", status=1)
    assert cli.json("ls")["missions"] == []


def test_a_wrong_setting_is_named_by_every_command(tmp_path):
    (tmp_path / "missiond.toml").write_text("prot = 1")

    assert "prot" in invoke("ls", status=2).output
    assert "prot" in invoke("doctor", status=1).output
    assert "valid" in invoke("config", "edit", env={"VISUAL": "sed -i s/prot/port/"}).output


def test_settings_are_shown_without_their_secrets(tmp_path):
    (tmp_path / "missiond.toml").write_text(
        'journal = "postgresql://me:hush@db/missions?password=hush"\n'
        '[environment]\nKEY = "hush"\n[[webhooks]]\nurl = "https://hooks.example/hush"\nsecret = "hush"'
    )

    for printed in (invoke("config", "show").output, invoke("config", "show", "--json").output):
        assert "hooks.example" in printed
        assert "passes_s" in printed
        assert "hush" not in printed


def test_a_unit_runs_this_very_installation_and_holds_no_key(tmp_path):
    data, shell = tmp_path / "100% $mine", {"ANTHROPIC_API_KEY": "hush"}

    systemd = invoke("unit", "systemd", "--data", data, env=shell).output
    launchd = invoke("unit", "launchd", "--data", data, env=shell).output

    assert f'ExecStart="{sys.executable}"' in systemd
    assert f'"--data" "{tmp_path}/100%% $$mine"' in systemd
    assert plistlib.loads(launchd.encode())["ProgramArguments"][-2:] == ["--data", str(data)]
    assert "hush" not in systemd + launchd


def test_backup_copies_the_journal_in_use(cli):
    cli.start()

    cli("backup", "copy.db")

    with closing(sqlite3.connect(cli.project / "copy.db")) as copy:
        assert copy.execute("select count(*) from events").fetchone()[0] >= 2
    assert "shutdown" in cli("migrate", "postgresql:///missions", status=1)


@pytest.mark.parametrize(("argument", "expected"), [("ls", "Port the parser"), ("--help", "Run a mission")])
def test_quick_commands_import_no_slow_library(cli, argument, expected):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import missiond.__main__"
    cli.start()

    listed = subprocess.run(
        [sys.executable, "-c", program, argument], capture_output=True, text=True, check=True
    )

    assert expected in listed.stdout
    assert not {"trio", "httpx", "markdown_it", "pygments", "starlette"} & set(listed.stdout.split())


async def test_a_non_unicode_locale_is_supported(cli):
    cli.start("Port the café")
    narrow = os.environ | {"PYTHONIOENCODING": "ascii"}

    assert "? In progress" in (await run(narrow, cli.project, "ls")).stdout
    assert "Port the café" in (await run(narrow, cli.project, "ls", "--json")).stdout


def test_every_command_takes_json_and_is_in_the_manual():
    for path, command in list_commands():
        assert path == ("serve",) or any("--json" in option.opts for option in command.params), path
        assert re.search(rf"(`|missiond ){' '.join(path)}\b", MANUAL.read_text()), path
    assert "'pause'" in invoke("puase", status=2).output


def test_every_example_in_the_help_and_the_manual_parses(project, monkeypatch):
    monkeypatch.chdir(project)
    (project / "plan.md").touch()
    (project / "plan.toml").touch()
    commands = dict(list_commands())
    texts = [MANUAL.read_text(), *(command.help for command in commands.values())]
    examples = [
        shlex.split(found, comments=True)
        for text in texts
        for found in re.findall(r"(?m)^ *missiond ([^>|\n]+)", text)
    ]
    assert len(examples) > 40

    for words in examples:
        path = next(path for path in commands if tuple(words[: len(path)]) == path)
        commands[path].make_context(path[-1], words[len(path) :]).close()


async def test_migrate_moves_the_journal_into_postgresql(tmp_path, project, database_url):  # noqa: F811
    async with open_kernel(tmp_path / "data", runtime=SimulatedRuntime()) as kernel:
        await (await kernel.open_workspace(project)).create_mission("Port the parser")

    assert "hush" not in invoke("migrate", "postgresql://me:hush@[", status=1).output
    assert "Moved 1 event " in invoke("migrate", database_url).output

    async with open_kernel(
        tmp_path / "data", runtime=SimulatedRuntime(), journal=open_store(database_url)
    ) as kernel:
        workspace = await kernel.open_workspace(project)
        snapshot = await kernel.perform(ListMissions(workspace_id=workspace.id))
    assert [mission.label for mission in snapshot.missions] == ["Port the parser"]
