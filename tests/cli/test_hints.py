"""Hints and suggestions point a new user to the right command."""

import os
import threading
from datetime import datetime

import httpx
import pytest

from missiond.cli import output
from missiond.cli.follow import display
from tests.cli.harness import invoke
from tests.cli.shell import open_terminal


@pytest.mark.parametrize("runtime_is_away", [False, True])
def test_ls_has_the_run_that_a_schedule_has_open(cli, runtime_is_away):
    open_run = cli.start_schedule_run()
    if runtime_is_away:
        cli.run_on_daemon(cli.runtime.go_away)

    printed = cli("ls")

    assert "Triage (a schedule's run)" in printed
    assert "No missions" not in printed
    assert [run["mission"]["id"] for run in cli.json("ls")["runs"]] == [open_run]


def test_resume_is_advised_only_for_a_run_that_is_paused(cli):
    cli.start_schedule_run()
    assert "schedule resume" not in cli("schedule", "show", "Triage")

    cli("schedule", "pause", "Triage")

    assert "schedule resume" in cli("schedule", "show", "Triage")


def test_a_request_to_an_ended_mission_gives_the_next_step(cli):
    cli("stop", cli.start()["id"])

    assert "takes no more work or messages.\n`missiond show`" in cli("update", status=1)


def test_open_goes_to_the_only_active_mission_and_else_to_the_project(cli):
    def get_landing_path():
        with httpx.Client(follow_redirects=True, trust_env=False, verify=False) as browser:
            return browser.get(cli.json("open")["url"]).url.path

    mission = cli.start()
    assert get_landing_path().endswith(mission["id"])

    cli.start("Write the manual")
    assert get_landing_path().endswith(mission["projectID"])


def test_a_default_that_is_not_offered_prints_a_warning(cli):
    assert "would be rejected" not in cli("config", "set", "tasks", "simulated/small")
    assert "would be rejected" in cli("config", "set", "tasks", "simulated/smal")
    assert "No projects." in cli("project", "ls")


def test_the_tree_of_sessions_names_the_coordinator(cli):
    cli.start()

    assert "Coordinator" in cli("show", "--sessions")


@pytest.mark.usefixtures("clean_environment")
def test_settings_that_are_not_set_are_listed_too():
    assert ["port", "not", "set"] in [row.split() for row in invoke("config", "show").output.splitlines()]


@pytest.mark.parametrize(("typed", "meant"), [("status", "show"), ("resume", "play"), ("logs", "read")])
def test_a_command_synonym_gets_a_suggestion(typed, meant):
    assert f"Did you mean '{meant}'?" in invoke(typed, status=2).output


def test_an_old_briefing_is_stamped_with_its_own_time(cli, monkeypatch):
    mission = cli.start()
    revision = cli.json("show")["mission"]["revision"]
    cli.call_tool(mission, "briefing", requestID="auto", basedOnRevision=revision, summary="Halfway.")
    written = cli.json("pause")["mission"]["briefing"]["createdAt"]
    monkeypatch.setattr(display, "get_time_ms", lambda: written + 3_600_000)

    (output_text,) = (row for row in cli("watch", status=3).splitlines() if "Halfway." in row)

    assert f"{datetime.fromtimestamp(written / 1_000):%H:%M}" in output_text


async def test_a_receipt_that_has_just_come_is_not_dated(cli):
    cli.start()
    async with open_terminal(dict(os.environ), cli.project, "watch") as screen:
        await screen.expect("Ctrl-C leaves it running")
        cli("pause")
        await screen.expect("Pause is confirmed")
        assert await screen.wait_for_exit() == 3
    assert "That receipt is from" not in screen.text


def test_a_long_wait_is_explained_with_no_terminal_too(monkeypatch):
    explained = threading.Event()
    monkeypatch.setattr(output, "_LONG_WAIT_S", 0)
    monkeypatch.setattr(output, "print_note", lambda _: explained.set())

    with output.show_spinner("Waiting."):
        assert explained.wait(60)
