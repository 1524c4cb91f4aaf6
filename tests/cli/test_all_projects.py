"""The commands that span projects: the inbox, usage and search."""

import os

import pytest
import trio.testing

from tests.cli.shell import open_terminal


@pytest.fixture
def other(cli, tmp_path):
    """A running mission in a project other than the current one."""
    cli.start()
    (tmp_path / "shop").mkdir()
    return cli.start("Write the docs", "--dir", tmp_path / "shop", "--max-cost", "1")


def exceed_budget(cli, mission):
    cli.run_on_daemon(cli.get_coordinator(mission).spend, cost=1.5, tokens=300)
    cli.wait(mission, lambda view: view.mission.pause_reason == "budget" and not view.mission.control.pending)


def test_answer_points_to_other_projects_and_all_names_the_mission_and_project(cli, other):
    exceed_budget(cli, other)
    assert "1 waiting in other projects: missiond answer --all" in cli("answer")
    assert "shop · Write the docs" in (output := cli("answer", "--all"))
    assert "Paused by its budget" in output
    assert [each["entry"]["kind"] for each in cli.json("answer", "--all")["inbox"]] == ["budget"]


async def test_watch_all_prompts_for_a_question_of_another_project(cli, other):
    async with open_terminal(dict(os.environ), cli.project, "watch", "--all") as screen:
        await screen.expect("Watching every project")
        cli.run_on_daemon(cli.get_coordinator(other).ask, "Which colour?", ["Blue", "Green"])
        await screen.expect("shop · Write the docs")
        await screen.expect("A number")
        await screen.type("2\n")
        await screen.expect("✓")
        exceed_budget(cli, other)
        await screen.expect("Paused by its budget")
        await screen.type("\x03")
        assert await screen.wait_for_exit() == 130


def test_usage_groups_by_the_given_dimensions(cli, other):
    exceed_budget(cli, other)
    report = cli.json("usage", "--since", "today", "--by", "project,model,mission,day")
    (group,) = report["groups"]
    assert (group["mission"], group["label"], group["project"]) == (
        other["id"],
        "Write the docs",
        other["directory"],
    )
    assert report["total"] == {"cost": 1.5, "tokens": 300}
    assert "Total: $1.50, 300 tokens" in cli("usage", "--by", "mission")
    assert "'week' is not one of" in cli("usage", "--by", "day,week", status=2)
    assert "a duration like 12h or 7d" in cli("usage", "--since", "last week", status=2)


def test_ls_filters_by_text_and_time(cli, other):
    assert [
        each["id"] for each in cli.json("ls", "--all", "--since", "7d", "--grep", "DOCS")["missions"]
    ] == [other["id"]]
    assert "No mission matches." in cli("ls", "--grep", "docs")
    assert "No mission matches." in cli("ls", "--since", "2999-01-01")


def test_prune_asks_first_and_lists_what_it_removes(cli):
    mission = cli.start()
    cli("rm", mission["id"], "--yes")
    cli.run_on_daemon(trio.testing.wait_all_tasks_blocked, 0.1)
    assert "Nothing to prune." in cli("prune", "--dry-run")
    assert "confirm with --yes" in cli("prune", status=2)
    assert "Port the parser  Removed." in cli("prune", "--older-than", "0d", "--yes")


def test_show_names_the_crossed_limit_and_a_prepared_mission_has_no_elapsed_time(cli, other):
    exceed_budget(cli, other)
    assert f"edit {other['id'][:12]} --max-cost N" in cli("show", other["id"])
    assert (cli.prepare("Later")["startedAt"], other["startedAt"] >= other["createdAt"]) == (None, True)
