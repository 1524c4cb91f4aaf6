"""The options for checks, and the `diff`, `checks`, `land` and `continue` commands."""

from pathlib import Path

import pytest

from missiond.cli.views.checks import OutputTracker
from missiond_protocol.checks import RunningCheck
from missiond_protocol.errors import Conflict
from tests.checks.support import IS_FIXED, make_user_repository
from tests.worktrees.support import commit, run_git


@pytest.fixture(autouse=True)
def repository(project):
    return make_user_repository(project)


def finish(cli, mission, notes="fixed\n"):
    Path(mission["directory"], "notes.txt").write_text(notes)
    cli.call_tool(
        mission, "report", final=True, outcome="completed", summary="Done.", evidence=["915 passed"]
    )
    cli.run_on_daemon(cli.get_coordinator(mission).finish)


def test_land_needs_a_worktree(cli):
    assert "--land needs a worktree" in cli("run", "Fix it", "--land", "--no-worktree", status=2)


def test_a_project_has_default_checks_that_a_mission_can_replace(cli):
    cli("config", "set", "checks", "ruff check", "pytest -q")
    assert cli.prepare()["checks"] == ["ruff check", "pytest -q"]
    mission = cli.prepare("Other", "--check", "")
    assert mission["checks"] == []
    assert cli.json("edit", mission["id"], "--check", "make")["mission"]["checks"] == ["make"]
    cli("config", "set", "checks", "inherit")
    assert cli.prepare()["checks"] == []


def test_an_agents_shell_cannot_supply_a_command(cli):
    mission = cli.start()
    environment = {"OPENCODE_SESSION_ID": mission["coordinatorSessionId"]}
    for arguments in (
        ("run", "Other", "--prepare", "--check", "true"),
        ("brief", "save", "Other", "--setup", "true"),
        ("config", "set", "checks", "true"),
        ("edit", "--check", ""),
        ("land",),
    ):
        assert "Only a person may" in cli(*arguments, env=environment, status=1)


def test_review_conflict_follow_up_and_landing(cli, project):
    mission = cli.start("Fix the notes", "--worktree", "--check", f"echo 1 failed; {IS_FIXED}")
    with pytest.raises(Conflict):
        finish(cli, mission, "broken\n")
    finish(cli, mission)
    shown = cli("show")
    assert all(text in shown for text in ("as claimed by the model", "Verified by missiond", "missiond land"))
    assert "Verified by missiond" in cli("export")
    assert "failed with exit status 1" in cli("checks")
    assert cli("checks", "--log") == "1 failed\n"
    assert cli("diff").endswith("-one\n-two\n+fixed\n")
    assert "1 file changed, +1 -2" in cli("diff", "--stat")

    commit(project, "notes.txt", "theirs\n")
    output = cli("land", status=1)
    assert "conflicts in notes.txt" in output
    assert f"missiond continue {mission['id'][:12]}" in output
    follow_up = cli.json("continue", "Fix the", "Resolve it", "--detach", "--land")["mission"]
    run_git(follow_up["directory"], "merge", "-Xours", "main")
    finish(cli, follow_up)
    assert "Landed on main" in cli("watch", "Resolve")
    assert (project / "notes.txt").read_text() == "fixed\n"


def test_deletion_says_where_the_work_is(cli):
    mission = cli.start("Fix the notes", "--worktree")
    finish(cli, mission)
    assert "No check was set" in cli("show")
    assert f"{mission['branch']} and its worktree {mission['directory']} are kept" in cli(
        "rm", "Fix", "--yes"
    )


def test_streamed_output_is_printed_once_and_gaps_are_named():
    tracker = OutputTracker()

    def take_lines(output, log_bytes):
        run = RunningCheck(id="chk", command="", tree="", started_at=0, output=output, log_bytes=log_bytes)
        return list(tracker.take_new_lines(run))

    assert take_lines("é\ntw", 5) == ["é"]
    assert take_lines("é\ntw", 5) == []
    assert take_lines("é\ntwo\n", 7) == ["two"]
    assert take_lines("end\n", 1_011) == ["… 1,000 bytes are only in the log", "end"]
