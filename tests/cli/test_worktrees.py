"""Worktrees and shared checkouts on the command line."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from missiond.vcs.command import Git
from tests.worktrees.support import commit, install_hook, make_repository, run_git, write_files


@pytest.fixture
def repository(project):
    return make_repository(project)


def run_mission(cli, objective, *options):
    return cli.json("run", objective, "--detach", *options)["mission"]


def test_a_second_mission_gets_a_worktree_unless_it_shares(cli, repository):
    assert run_mission(cli, "First")["directory"] == str(repository)
    assert "so this one has its own worktree, on mission/second-" in cli("run", "Second", "--detach")
    assert run_mission(cli, "Third", "--no-worktree")["directory"] == str(repository)


@pytest.mark.parametrize("command", [["run", "Second", "--detach"], ["play", "Prepared"]])
def test_outside_git_sharing_needs_consent(cli, monkeypatch, command):
    cli("run", "Prepared", "--prepare")
    run_mission(cli, "First")
    assert re.search(r"“First” is active.*--no-worktree", cli(*command, status=2), re.S)
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda self: self.name == "<stdin>")
    assert "Share the directory anyway?" in cli(*command, input="n\n", status=1)
    assert len(cli.runtime.busy) == 1
    cli(*command, input="y\n")
    assert len(cli.runtime.busy) == 2


@pytest.mark.parametrize("close_project", [False, True])
def test_a_command_in_a_worktree_belongs_to_its_project(cli, repository, monkeypatch, close_project):
    first = run_mission(cli, "First", "--worktree")
    cli("stop", "First")
    if close_project:
        cli("project", "close")
    Path(first["directory"], "src").mkdir()
    monkeypatch.chdir(Path(first["directory"], "src"))
    second = run_mission(cli, "Second")
    assert (second["projectID"], second["directory"]) == (first["projectID"], first["directory"])
    assert [each["directory"] for each in cli.json("project", "ls")["workspaces"]] == [str(repository)]
    assert run_mission(cli, "Third")["worktree"]


def test_rm_names_the_files_that_it_kept(cli, repository):
    commit(repository, ".gitignore", "*.csv\n")
    write_files(run_mission(cli, "First", "--worktree")["directory"], {"results.csv": "1"})
    cli("stop", "First")
    recovery_directory = re.search(r"are kept in (.*)\n\s*results.csv", cli("worktree", "rm", "First"))[1]
    assert Path(recovery_directory, "results.csv").read_text() == "1"


def test_show_reads_only_one_worktree_and_a_broken_one_is_listed(cli, repository, monkeypatch):
    broken, _ = [run_mission(cli, name, "--worktree") for name in ("Broken", "Intact")]
    Path(broken["directory"], ".git").write_text("garbage")
    assert re.search(r"Broken.*broken.*git worktree repair", cli("worktree", "ls"), re.S)
    directories, run_git = set(), Git.run

    async def record_directory(self, *arguments, **options):
        directories.add(self.directory)
        return await run_git(self, *arguments, **options)

    monkeypatch.setattr(Git, "run", record_directory)
    assert "0 files changed" in cli("worktree", "show", "Intact")
    assert directories
    assert broken["directory"] not in directories
    cli("stop", "Broken")
    assert "--force" in cli("worktree", "rm", "Broken", status=1)
    assert "are kept in" in cli("worktree", "rm", "Broken", "--force")


def test_run_shows_hook_progress_and_ctrl_c_cancels_the_creation(cli, repository, tmp_path):
    install_hook(repository, "echo installing; sleep 300")
    command = [sys.executable, "-m", "missiond", "run", "First", "--worktree"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("post-checkout hook: installing" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "was cancelled" in process.stderr.read()
    assert process.returncode == 130
    assert list(tmp_path.glob("data/worktrees/*/*")) == []
    assert run_git(repository, "branch", "--list", "mission/*") == ""
