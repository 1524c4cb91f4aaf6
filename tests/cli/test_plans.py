"""`run --plan`, `approve`, `retry` and `export --plan`."""

from pathlib import Path

import pytest

from missiond import parse_plan_file
from tests.plans.support import PlanRun, init_repository
from tests.plans.test_plan_file import PLAN

VALID_PLAN = PLAN.replace('model = "openai/gpt-5#high"', 'checks = ["test -f flag.py"]').replace(
    "pytest -q", "true"
)


@pytest.fixture
def plan_file(tmp_path, project):
    init_repository(project)
    file = tmp_path / "plan.toml"
    file.write_text(VALID_PLAN, encoding="utf-8-sig", newline="\r\n")
    return str(file)


def answer(cli, mission, key, file_name):
    cli.wait(mission, lambda view: view.mission.task(key).status == "queued")
    worker = PlanRun(cli.runtime, None).workers[key]
    Path(worker.directory, file_name).touch()
    cli.run_on_daemon(worker.end_turn, "Done.")


def test_a_dry_run_draws_the_plan_and_creates_nothing(cli, plan_file):
    drawn = " ".join(cli("run", "--plan", plan_file, "--dry-run").split())
    assert all(text in drawn for text in ("2 tasks in 2 waves", "flag ← writer", "$ test -f flag.py"))
    assert cli.runtime.sessions == {}
    Path(plan_file).write_text(VALID_PLAN.replace("blocked_by", "after"))
    assert "Line 13: task flag: unknown key after" in cli("run", "--plan", plan_file, "--dry-run", status=2)


def test_a_plan_is_approved_sent_back_retried_and_exported(cli, plan_file):
    options = ("--plan", plan_file, "--worktree", "--approve-plan", "--max-attempts", "1")
    assert "missiond approve" in cli("run", *options, status=3)
    mission = cli.json("show")["mission"]
    assert (mission["taskMode"], mission["checks"]) == ("auto", ["true"])
    assert parse_plan_file(cli("export", "--plan")) == parse_plan_file(VALID_PLAN)
    agent_shell = {"OPENCODE_SESSION_ID": mission["coordinatorSessionId"]}
    for arguments in (("approve",), ("run", "--plan", plan_file, "--prepare")):
        assert "Only a person may" in cli(*arguments, env=agent_shell, status=1)
    Path(plan_file).write_text(VALID_PLAN.replace('["true"]', '["false"]'))
    assert "another checks" in cli("approve", "--plan", plan_file, status=2)
    cli("approve", "--edit", env={"VISUAL": "sed -i s/Add.--csv/Add--tsv/"})

    answer(cli, mission, "writer", "csv.py")
    answer(cli, mission, "flag", "wrong.py")
    cli.wait(mission, lambda view: view.mission.task("flag").status == "failed")
    assert all(text in cli("show") for text in ("Merged", "Failed", "missiond retry"))
    assert all(
        text in cli("show", "--task", "flag") for text in ("Add--tsv", "test -f flag.py", "attempt 1 of 1")
    )
    assert "wrong.py" in cli("diff", "--task", "flag", "--stat")
    cli.run_on_daemon(cli.get_coordinator(mission).end_turn, "Noted.")
    cli("retry", mission["id"], "flag")
    answer(cli, mission, "flag", "flag.py")
    assert "Verified by missiond" in cli("watch")


def test_a_native_missions_plan_can_be_exported_and_saved_in_a_brief(cli, tmp_path):
    mission = cli.start()
    cli.declare(mission, "lexer")
    cli.declare(mission, "parser", blockedBy=["lexer"])
    cli("export", "--plan", "-o", str(tmp_path / "plan.toml"))
    cli("brief", "save", "Port", "--plan", str(tmp_path / "plan.toml"), "--parallel", "2")
    again = cli.json("run", "--brief", "Port", "--prepare", "--no-worktree")["mission"]
    assert ([task["blockedBy"] for task in again["tasks"]], again["maxParallel"]) == ([[], ["lexer"]], 2)
