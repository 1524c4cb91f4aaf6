"""Command output does not overstate, and says what to do next."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from trio.testing import wait_all_tasks_blocked

from missiond.cli.follow import follow_session, follower
from missiond.common.settings import StallThresholds
from missiond.testing.simulator.catalog import DEFAULT_CATALOG
from missiond_protocol.api.people import Answer
from missiond_protocol.selection import RuntimeOrigin


@pytest.mark.parametrize("halt", ["pause", "stop"])
def test_work_that_begins_after_a_halt_is_shown_with_its_receipt(cli, monkeypatch, halt):
    monkeypatch.setattr("missiond.cli.commands.daemon.os.kill", lambda *_: pytest.fail("It did not ask."))
    mission = cli.start()
    cli(halt, "Port")
    assert "Active now" not in cli("show")

    cli.run_on_daemon(cli.get_coordinator(mission).say, "Go on, all the same")
    cli.wait(mission, lambda view: view.activity.sessions[0].active)

    for printed in (cli("show"), cli("watch", status=3), cli("export")):
        assert re.search(r"That receipt is from \d{4}-", printed)
        assert "Active now: 1 session" in printed
    assert "1 session active" in cli("shutdown", status=2)
    cli("stop", "Port")
    assert cli.runtime.busy == []


@pytest.mark.parametrize("cli", [{"stalls": StallThresholds(idle_s=0.05)}], indirect=True)
def test_a_stall_after_a_failed_turn_says_to_fix_the_cause(cli):
    cli.run_on_daemon(cli.get_coordinator(cli.start()).fail_turn, "Invalid API key")

    printed = cli("watch", status=3)

    assert "First fix the cause" in printed
    assert "missiond shutdown" in printed


def test_a_question_of_the_closing_turn_waits_for_the_person(cli, monkeypatch):
    mission = cli.start()
    cli.call_tool(mission, "report", final=True, outcome="completed", summary="Done.")
    form = cli.run_on_daemon(cli.get_coordinator(mission).ask, "Shall I push?")
    cli.wait(mission, lambda view: view.activity.needs_you and not view.mission.control.pending)
    typed = []

    async def answer(project_id, item):
        await wait_all_tasks_blocked()
        typed.append(item.id)
        return Answer(workspace_id=project_id, item_id=item.id, answer={"q0": "No"})

    monkeypatch.setattr(follower, "_LAST_TURN_TIMEOUT_S", 0)
    monkeypatch.setattr(follow_session, "open_keyboard", lambda _: nullcontext(SimpleNamespace(ask=answer)))
    cli("watch")
    assert typed == [form.id]


def test_the_final_cost_includes_the_closing_turn(cli, monkeypatch):
    mission = cli.start()
    coordinator = cli.get_coordinator(mission)
    cli.call_tool(mission, "report", final=True, outcome="completed", summary="Done.")
    with monkeypatch.context() as patch:
        patch.setattr(follower, "_LAST_TURN_TIMEOUT_S", 0)
        assert "so far" in cli("watch")

    wait = follower.Follower._wait_for_last_turn

    async def close_meanwhile(self, view):
        cli.run_on_daemon(coordinator.spend, 1.25)
        cli.run_on_daemon(coordinator.finish)
        await wait(self, view)

    monkeypatch.setattr(follower.Follower, "_wait_for_last_turn", close_meanwhile)
    printed = cli("watch")

    assert "$1.25" in printed
    assert "so far" not in printed


def test_doctor_fails_without_agents(cli, monkeypatch):
    empty = replace(cli.run_on_daemon(cli.runtime.read_catalog, str(cli.project)), agents=[])

    async def get_empty_catalog(_):
        return empty

    monkeypatch.setattr(cli.runtime, "read_catalog", get_empty_catalog)
    verdicts = {check["name"]: check["verdict"] for check in cli.json("doctor", status=1)["checks"]}

    assert verdicts["OpenCode"] == "problem"


@pytest.mark.parametrize(("version", "mark"), [("2.2.5", "✓"), ("2.1.2", "!")])
def test_doctor_says_which_opencode_is_in_use_and_models_are_not_told(cli, version, mark):
    origin = RuntimeOrigin(version=version, source="/bin/opencode, found on PATH")
    cli.run_on_daemon(cli.runtime.set_catalog, replace(DEFAULT_CATALOG, origin=origin))

    assert f"{mark} In use: OpenCode {version}: /bin/opencode, found on PATH" in cli("doctor")
    assert "origin" not in cli.call_tool(cli.start(), "inspect", catalog=True)["catalog"]


def test_a_depth_that_is_overridden_says_so(cli, monkeypatch):
    assert "overrides" not in cli("config", "depth", "3")
    overridden = replace(cli.run_on_daemon(cli.runtime.read_subagent_depth, str(cli.project)), effective=6)

    async def subagent_depth(_):
        return overridden

    monkeypatch.setattr(cli.runtime, "read_subagent_depth", subagent_depth)

    assert "overrides it with 6" in cli("config", "depth")


def test_a_schedules_times_name_their_zone(cli):
    cli("schedule", "add", "Triage", "--at", "03:00", "--zone", "Asia/Tokyo")
    cli("schedule", "play", "Triage")

    assert "03:00 JST" in cli("schedule", "show", "Triage")


def test_an_export_into_a_missing_directory_names_it(cli):
    cli.prepare()

    assert "there is no directory nope" in cli("export", "-o", "nope/x.md", status=1)
