"""Resolution of project and mission names."""

import pytest


@pytest.fixture
def directory(cli, monkeypatch):
    """The current directory, inside a project that has a running mission."""
    cli.start()
    (inner := cli.project / "sub").mkdir()
    monkeypatch.chdir(inner)
    return inner


@pytest.mark.parametrize(
    "arguments",
    [["run", "Go", "--model", "simulated/absent"], ["schedule", "add", "Go", "--cron", "x", "--zone", "UTC"]],
)
def test_an_error_leaves_no_new_project(cli, directory, arguments):
    cli(*arguments, status=2)

    assert [each["directory"] for each in cli.json("project", "ls")["workspaces"]] == [str(cli.project)]


def test_a_project_hides_the_one_around_it_only_when_it_has_missions(cli, directory):
    cli("project", "open")

    assert "Port the parser" in cli("ls")
    assert "no mission to stop" in cli("stop", "--all", "--dir", directory)
    assert "Pause is confirmed" in cli("pause")

    cli.prepare("Inner")
    assert [mission["label"] for mission in cli.json("ls")["missions"]] == ["Inner"]


def test_a_control_takes_the_only_active_match_but_a_whole_name_comes_first(cli):
    cli("stop", cli.start("Key one")["id"])
    active = cli.start("Key one more")

    cli("show", "Key", status=2)
    cli("rm", "Key", "--yes", status=2)
    assert cli.json("pause", "Key one", status=1)["code"] == "mission-finished"
    assert cli.json("stop", "Key")["mission"]["id"] == active["id"]


def test_a_lone_argument_of_say_is_the_message_unless_that_is_piped(cli):
    coordinator = cli.get_coordinator(cli.start())

    cli("say", "hello")
    cli("say", "Port", input="piped")
    assert "Give the message too" in cli("say", "Port", status=2)
    assert "No mission has" in cli("say", "Prot", input="lost", status=1)

    assert [item.text for item in coordinator.inbox] == ["hello", "piped"]


def test_an_answer_without_its_mission_is_shown_the_right_form(cli):
    mission = cli.start()
    cli.run_on_daemon(cli.get_coordinator(mission).ask)
    cli.wait_for_input(mission)

    assert f"missiond answer {mission['id'][:12]} Red" in cli("answer", "Red", status=1)
