"""Schedules, briefs, preferences, worktrees and projects."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.checks.support import make_user_repository
from tests.support.missions import INDEPENDENT


def test_a_schedule_from_creation_to_deletion(cli):
    created = cli.json("schedule", "add", "Update the lock file", "--at", "3:00", env={"TZ": "Europe/Oslo"})
    assert created["schedule"]["clock"] == {"time": "03:00", "zone": "Europe/Oslo"}
    assert "Daily at 03:00 (Europe/Oslo)" in cli("schedule", "ls", env={"TZ": "UTC"})

    assert cli.json("schedule", "play", "Update")["schedule"]["nextDueAt"]
    assert "Paused" in cli("schedule", "pause", "Update")
    cli("schedule", "stop", "Update")
    cli("schedule", "rm", "Update", "--yes")
    assert "No schedules." in cli("schedule", "ls")


def test_the_run_of_a_schedule_is_named_and_stopped_like_any_mission(cli):
    run = cli.start_schedule_run()

    assert run[:12] in cli("schedule", "show", "Triage")
    assert cli.json("show", run[:12])["mission"]["id"] == run
    assert [mission["id"] for mission in cli.json("stop", "--all")["missions"]] == [run]
    assert cli.runtime.busy == []

    cli("schedule", "stop", "Triage")
    assert re.search(rf"Past runs.*{run[:12]} .* manual +○ Stopped", cli("schedule", "show", "Triage"), re.S)


def test_a_schedule_needs_a_valid_rule(cli):
    assert "--at, --cron" in cli("schedule", "add", "Triage", status=2)
    assert "time of day" in cli("schedule", "add", "Triage", "--at", "9pm", status=2)
    assert "zone" in cli("schedule", "add", "Triage", "--at", "09:00", "--zone", "Mars/Base", status=2)
    assert "cron" in cli("schedule", "add", "Triage", "--cron", "often", "--zone", "UTC", status=2).lower()


def test_a_mission_is_saved_as_a_brief_and_run_again(cli):
    first = cli.prepare("Port the parser", "--notes", "Gently", "-p", "debug", "-m", "simulated/large")
    cli("brief", "save", "--like", "Port", "--title", "Porting")
    assert "--replace" in cli("brief", "save", "Other", "--title", "porting", status=1)
    assert "Gently" in cli("brief", "show", "port")

    again = cli.json("run", "--brief", "Porting", "--prepare")["mission"]
    reworded = cli.prepare("Port the lexer", "--brief", "Porting")

    for field in ("notes", "template", "profiles"):
        assert again[field] == reworded[field] == first[field]
    assert (again["objective"], reworded["objective"]) == ("Port the parser", "Port the lexer")
    cli("brief", "rm", "Porting", "--yes")
    assert "No saved briefs." in cli("brief", "ls")


def test_defaults_reach_new_missions_with_the_projects_first(cli):
    def coordinator():
        return (cli.prepare()["profiles"] or {}).get("coordinator")

    cli("config", "set", "coordinator", "simulated/small")
    cli("config", "set", "coordinator", "worker", "--project")
    assert coordinator() == {"agent": "worker"}
    cli("config", "set", "coordinator", "default", "--project")
    assert not coordinator()
    cli("config", "set", "coordinator", "inherit", "--project")
    assert coordinator() == {"model": {"providerID": "simulated", "id": "small"}}

    cli("config", "set", "validator", "worker", "--playbook", "debug")
    assert "debug: validator  worker" in cli("config", "defaults")
    assert "There are:" in cli("config", "set", "validator", "worker", status=2)
    cli("config", "reset", "--yes")
    assert not coordinator()
    assert "valid" in cli("config", "repair")


def test_doctor_says_how_to_allow_nesting_and_the_advice_works(cli):
    printed = cli("doctor")
    assert "missiond config depth 3" in printed
    assert '"action": "subagent"' in printed

    assert cli.json("config", "depth", "3")["effective"] == 3
    assert "may nest 3 deep" in cli("doctor")
    assert cli.json("config", "depth", "inherit")["override"] is None
    cli("config", "depth", "deep", status=2)


def test_looking_at_the_catalog_leaves_no_project_behind(cli):
    assert "simulated/small (default)" in cli("catalog")
    assert "diagnostician" in cli("playbooks", "debug")
    assert "No projects." in cli("project", "ls")

    cli("project", "open")
    cli("catalog")
    assert str(cli.project) in cli("project", "ls")
    cli("project", "close")
    assert cli.json("project", "ls")["workspaces"] == []


def test_a_worktree_shows_its_changes_and_is_kept_while_it_holds_work(cli):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    make_user_repository(cli.project)
    assert "On the branch mission/" in cli("run", "Port the parser", "--worktree", "--detach")
    mission = cli.json("show")["mission"]
    work = Path(mission["directory"], "parser.py")
    work.write_text("pass\n")
    cli.call_tool(mission, "report", final=True, outcome="completed", summary="Ported.")
    cli.run_on_daemon(cli.get_coordinator(mission).finish)

    assert re.search(r"parser.py.*missiond land", cli("watch"), re.S)
    assert "unmerged" in cli("worktree", "ls")
    assert "no other branch has" in cli("worktree", "rm", "Port", status=1)
    subprocess.run([*git, "merge", "-q", mission["branch"]], check=True)
    cli("worktree", "rm", "Port")
    assert not work.parent.exists()
    assert "Ported." in cli("show")


@pytest.mark.parametrize(
    ("flags", "words", "removed"),
    [([], "Deleted.\n", False), (["--conversations"], "Deleted.\n1 conversation removed.\n", True)],
)
def test_rm_removes_a_specialists_conversation_only_when_asked(cli, flags, words, removed):
    mission = cli.start()
    specialist = cli.declare(mission, "lexer", executionMode=INDEPENDENT)["tasks"][0]["actorSessionId"]

    assert cli("rm", "Port", "--yes", *flags) == words
    deletions = [call.session_id for call in cli.runtime.calls_to("delete_session")]
    assert deletions == ([specialist] if removed else [])
