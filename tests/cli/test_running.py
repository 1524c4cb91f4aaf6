"""Creating, following and halting missions."""

import os

import pytest

from missiond.cli import connection
from missiond.common.settings import HaltTimeouts, StallThresholds
from tests.cli.shell import open_terminal

SMALL, LARGE = {"providerID": "simulated", "id": "small"}, {"providerID": "simulated", "id": "large"}


def test_the_options_of_run_become_the_missions_input(cli):
    mission = cli.prepare(
        "Find the bug",
        *("--title", "Bug", "--notes", "See the log", "--playbook", "debug", "--task-mode", "independent"),
        *("--model", "simulated/small", "--profile", "validator=worker@simulated/large#high"),
        *("--max-cost", "2.5", "--max-minutes", "30", "--nudges", "2"),
    )

    assert (mission["title"], mission["notes"], mission["template"]) == ("Bug", "See the log", "debug")
    assert (mission["taskMode"], mission["nudges"], mission["runState"]) == ("independent", 2, "prepared")
    assert mission["budget"] == {"cost": 2.5, "minutes": 30, "sessions": 1000}
    assert (
        mission["profiles"]["coordinator"] == mission["profiles"]["roles"]["implementer"] == {"model": SMALL}
    )
    assert mission["profiles"]["roles"]["validator"] == {
        "agent": "worker",
        "model": LARGE | {"variant": "high"},
    }


def test_compare_takes_two_models_and_warns_of_a_judge_that_is_one_of_them(cli):
    assert "is also the contestant" in cli(
        "run", "Sort", "--prepare", "--compare", "simulated/small", "simulated/large"
    )

    roles = cli.json("show")["mission"]["profiles"]["roles"]
    assert (roles["model-a"], roles["model-b"]) == ({"model": SMALL}, {"model": LARGE})


def test_an_existing_conversation_can_be_the_coordinator(cli):
    preexisting = cli.run_on_daemon(cli.runtime.add_session, str(cli.project))

    assert cli.prepare("Go on", "--coordinator", preexisting.id)["coordinatorSessionId"] == preexisting.id


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_objective_reads_the_same_however_its_file_was_saved(cli, ending, encoding):
    saved = "\nPort the café\n\n- keep the tests\n\n".replace("\n", ending).encode(encoding)
    (cli.project / "goal.md").write_bytes(saved)

    from_file = cli.json("run", "--file", "goal.md", "--prepare")["mission"]
    from_input = cli.json("run", "--prepare", input=saved)["mission"]

    assert from_file["objective"] == from_input["objective"] == "Port the café\n\n- keep the tests"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give the objective"),
        (["  "], "Give the objective"),
        (["x" * 20_001], "objective"),
        (["--file", "missing.md"], "No such file"),
        (["--file", "wide.md"], "not UTF-8"),
        (["Go", "--model", "large"], "PROVIDER/MODEL"),
        (["Go", "--model", "simulated/absent"], "absent"),
        (["Go", "--playbook", "debugg"], "There are: custom"),
        (["Go", "--profile", "tester=worker"], "It has: coordinator, specialist"),
        (["Go", "--max-cost", "nan"], "finite"),
        (["Go", "--title", "t" * 61], "title"),
        (["Go", "--dir", "nowhere"], "does not exist"),
        (["bad \udcff byte"], "not valid text"),
        (["x" * 20_001], "The objective must have at most 20,000 characters."),
        (["x", "--title", "x" * 500], "--title must have at most"),
    ],
)
def test_an_invalid_value_is_named_and_creates_nothing(cli, arguments, cause):
    (cli.project / "wide.md").write_text("Go", encoding="utf-16")

    assert cause in cli("run", *arguments, status=2)
    assert cause in cli.json("run", *arguments, status=2)["error"]
    assert cli.json("ls")["missions"] == []


def test_a_lost_reply_makes_no_second_mission(cli, monkeypatch):
    exchange, lost = connection._send_http, []

    def lose_the_first_creation(daemon, request):
        answer = exchange(daemon, request)
        if request.target.endswith("/missions") and request.method == "POST" and not lost:
            lost.append(request)
            raise ConnectionResetError
        return answer

    monkeypatch.setattr(connection, "_send_http", lose_the_first_creation)
    mission = cli.start()

    assert lost
    assert [each["id"] for each in cli.json("ls")["missions"]] == [mission["id"]]


def test_watch_prints_a_line_for_each_change_and_then_the_report(cli):
    mission = cli.start()
    cli.launch(mission, "lexer")
    cli.declare(mission, "parser", blockedBy=["lexer"])
    cli.run_on_daemon(cli.get_coordinator(mission).ask)
    cli.wait_for_input(mission)

    printed = cli("watch", status=3)

    assert "Active: Lexer [lexer]" in printed
    assert "Waiting: Parser [parser]" in printed
    assert "after lexer" in printed
    assert f"Answer: missiond answer {mission['id'][:12]}" in printed


@pytest.mark.parametrize("cli", [{"stalls": StallThresholds(idle_s=0.05)}], indirect=True)
def test_with_no_terminal_a_stall_ends_the_watch_and_recover_nudges(cli):
    mission = cli.start()
    coordinator = cli.get_coordinator(mission)
    cli.run_on_daemon(coordinator.finish)

    assert "missiond recover msn_" in cli("watch", status=3)
    assert "accepted the nudge" in cli("recover")
    assert len(coordinator.received) == 2


def test_a_budget_pause_says_how_to_continue(cli):
    mission = cli.start("Port it", "--max-cost", "1", "--max-minutes", "60")
    cli.run_on_daemon(cli.get_coordinator(mission).spend, 1.5)

    assert "Paused: budget spent" in cli("watch", status=3)
    assert cli.json("play", status=1)["code"] == "budget-exhausted"
    assert cli.json("edit", "--max-cost", "5")["mission"]["budget"] == {
        "cost": 5,
        "minutes": 60,
        "sessions": 1000,
    }
    assert cli.json("play")["mission"]["runState"] == "running"


def test_pause_gives_its_receipt_and_marks_an_old_one_as_old(cli):
    mission = cli.start()
    cli.run_on_daemon(cli.get_coordinator(mission).grow, [2, 2])

    assert "6 subagents found, 6 interrupted. Verified quiet." in cli("pause")
    assert cli.runtime.busy == []
    assert "Nothing new was done" in cli("pause")

    cli.run_on_daemon(cli.get_coordinator(mission).say, "Go on, all the same")
    cli.wait(mission, lambda view: view.activity.sessions[0].active)
    assert "Active now: 1 session" in cli("pause", "--all", status=1)


@pytest.mark.parametrize("cli", [{"halt": HaltTimeouts(passes_s=0.2)}], indirect=True)
def test_an_incomplete_stop_fails_and_names_the_session(cli):
    mission = cli.start()
    unresponsive = cli.run_on_daemon(cli.get_coordinator(mission).launch)
    unresponsive.ignores_interrupts = True

    printed = cli("stop", "Port", status=1)

    assert "some subagents may not have stopped" in printed
    assert f"unconfirmed: {unresponsive.id}" in printed
    assert "is confirmed" not in printed
    assert "halt unconfirmed" in cli("ls")


def test_stop_all_reaches_every_project_unless_one_is_named(cli, tmp_path):
    for name in ("two", "three"):
        (tmp_path / name).mkdir()
        cli.start(name, "--dir", tmp_path / name)
    cli.start("one")

    assert [m["label"] for m in cli.json("stop", "--all", "--dir", tmp_path / "two")["missions"]] == ["two"]
    assert sorted(m["label"] for m in cli.json("stop", "--all")["missions"]) == ["one", "three"]
    assert cli.runtime.busy == []
    assert "no mission to stop" in cli("stop", "--all")


def test_the_shell_of_a_member_cannot_run_user_only_commands(cli):
    mission = cli.start()
    child = cli.launch(mission, "lexer")
    request = cli.run_on_daemon(child.ask_permission)
    cli.wait_for_input(mission)
    cli.prepare("Other")
    member = {"OPENCODE_SESSION_ID": child.id}

    for command in (
        ["answer", "--allow"],
        ["play", "Other"],
        ["edit", "Port", "--max-cost", "99"],
        ["run", "More", "--detach"],
        ["say", "Port", "Approved"],
        ["open"],
    ):
        assert cli.json(*command, env=member, status=1)["code"] == "member-shell"
    assert request.decision is None
    assert "Lexer" in cli("show", "Port", env=member)

    cli("answer", "--allow", env={"OPENCODE_SESSION_ID": "ses_of_no_mission"})
    assert request.decision == "once"


def test_rm_asks_first_and_stops_what_runs(cli):
    cli.start()

    assert "--yes" in cli("rm", "Port", status=2)
    assert cli.runtime.busy
    cli("rm", "Port", "--yes")
    assert cli.runtime.busy == []
    assert "No missions." in cli("ls")


async def test_a_second_ctrl_c_leaves_without_claiming_a_pause(cli):
    async with open_terminal(dict(os.environ), cli.project, "run", "Port it") as screen:
        await screen.expect("Ctrl-C pauses it")
        cli.run_on_daemon(cli.runtime.faults.hang, "interrupt")
        await screen.type("\x03")
        await screen.expect("Press Ctrl-C again")
        await screen.type("\x03")

        assert await screen.wait_for_exit() == 130
    assert "Left before the pause was confirmed" in screen.text
    assert "is confirmed" not in screen.text


@pytest.mark.parametrize(
    "cli", [{"halt": HaltTimeouts(passes_s=0.1, read_s=0.1, bridge_s=0.5)}], indirect=True
)
def test_a_stop_that_is_pending_says_so_and_is_finished_by_repeating_it(cli):
    cli.start()
    fault = cli.run_on_daemon(cli.runtime.faults.hang, "interrupt")

    printed = cli("stop", "Port", status=1)
    assert "not yet confirmed for 1 of 1" in printed
    assert "Try again: missiond stop" in printed

    cli.run_on_daemon(fault.heal)
    assert "Stop is confirmed" in cli("stop", "Port")
