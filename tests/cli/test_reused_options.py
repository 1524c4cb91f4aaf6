"""`--like`, saved briefs and schedules keep every option of a mission."""

import subprocess

import pytest

from missiond_protocol.spec import MissionSpec

FLAGS = {
    "notes": ["--notes", "Gently"],
    "template": ["--playbook", "debug"],
    "profiles": ["--model", "simulated/large"],
    "taskMode": ["--task-mode", "independent"],
    "budget": ["--max-cost", "2", "--max-minutes", "30"],
    "nudges": ["--nudges", "3"],
    "worktree": ["--worktree"],
    "checks": ["--check", "true", "--check", "ls"],
    "setup": ["--setup", "true"],
    "protectedPaths": ["--protect", "tests/**"],
    "maxAttempts": ["--max-attempts", "5"],
    "land": ["--land"],
}
PLAN_FLAGS = {
    "plan": ["--plan", "plan.toml"],
    "maxParallel": ["--parallel", "2"],
    "approvePlan": ["--approve-plan"],
}
ALL_FLAGS = [argument for arguments in FLAGS.values() for argument in arguments]


@pytest.fixture
def repository(project):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], [*identity, "commit", "--allow-empty", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run(["git", *arguments], cwd=project, check=True, capture_output=True)


def get_options(mission):
    return {name: mission[name] for name in FLAGS}


def test_every_option_has_a_flag_in_these_tests():
    assert {"objective", "title", *FLAGS, *PLAN_FLAGS} == set(MissionSpec.__struct_encode_fields__)


def test_like_briefs_and_schedules_keep_every_option(cli, repository):
    first = cli.prepare("Port the parser", *ALL_FLAGS)
    cli("brief", "save", "--like", first["id"], "--title", "Copied")
    cli("brief", "save", "Port the parser", *ALL_FLAGS, "--title", "Typed")
    for source in (["--like", first["id"]], ["--brief", "Copied"], ["--brief", "Typed"]):
        assert get_options(cli.prepare("Port the lexer", *source)) == get_options(first)
    assert "$2.00" in cli("brief", "show", "Typed")

    cli("schedule", "add", "--brief", "Typed", "--at", "03:00", "--zone", "UTC")
    run_id = cli.json("schedule", "run-now", "Port")["schedule"]["pending"]["missionID"]
    run = cli.json("show", run_id)["mission"]
    assert (get_options(run), run["directory"] == str(cli.project)) == (get_options(first), False)


def test_like_briefs_and_schedules_keep_a_plan_unless_the_objective_is_new(cli, project):
    (project / "plan.toml").write_text('[[tasks]]\nkey = "lexer"\nbrief = "Port it."')
    first = cli.prepare("Port the parser", *(each for flags in PLAN_FLAGS.values() for each in flags))
    cli("brief", "save", "--like", first["id"], "--title", "Copied")
    cli("schedule", "add", "--brief", "Copied", "--at", "03:00", "--zone", "UTC")
    run_id = cli.json("schedule", "run-now", "Port")["schedule"]["pending"]["missionID"]
    run = cli.json("show", run_id)["mission"]
    assert [run[name] for name in PLAN_FLAGS] == [first[name] for name in PLAN_FLAGS]
    other = cli.prepare("Port the lexer", "--like", first["id"])
    assert (other["plan"], other["taskMode"]) == (None, "auto")


def test_flags_override_the_source_one_limit_at_a_time(cli, repository):
    first = cli.prepare("Port the parser", *ALL_FLAGS)
    second = cli.prepare("Again", "--like", first["id"], "--max-cost", "1", "--nudges", "0", "--no-worktree")
    assert second["budget"] == {"cost": 1, "minutes": 30, "sessions": 1_000}
    assert (second["nudges"], second["worktree"]) == (0, False)


def test_a_brief_keeps_the_choice_to_share_the_checkout(cli, repository):
    cli.start("Occupy the checkout")
    cli("brief", "save", "Shared", "--no-worktree")
    cli("brief", "save", "Automatic")
    missions = [cli.prepare("Port the lexer", "--brief", name) for name in ("Shared", "Automatic")]
    assert [mission["worktree"] for mission in missions] == [False, True]


def test_a_schedule_with_worktrees_is_rejected_outside_git(cli):
    output = cli("schedule", "add", "Triage", "--worktree", "--at", "03:00", "--zone", "UTC", status=2)
    assert "needs a Git repository" in output
