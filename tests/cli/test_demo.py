"""The demo, from a copy of missiond that is installed outside the checkout."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.cli.shell import find_processes, open_terminal, run

CHECKOUT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run_command(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Commit a copy of the checkout's current files."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("engine", "protocol", ".dev"):
        shutil.copytree(
            CHECKOUT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run_command(*git, "init")
    run_command(*git, "add", ".")
    run_command(*git, "commit", "--no-gpg-sign", "-m", "Copy")
    return copy


@pytest.fixture(params=["wheel", "git"])
def installed(request, repository, tmp_path):
    """Return the executable of a new virtualenv that shares only its dependencies with this one."""
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run_command(
            sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", repository
        )
        source = next((tmp_path / "dist").glob("*.whl"))
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run_command(
        *PIP,
        "--python",
        tmp_path / "venv/bin/python",
        "install",
        "--ignore-installed",
        "--no-compile",
        *OFFLINE,
        source,
    )
    assert (packages / "missiond/demo").is_dir()
    return tmp_path / "venv/bin/missiond"


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


async def test_the_demo_completes_by_itself_and_leaves_nothing_behind(installed, scratch):
    done = await run(os.environ | {"TMPDIR": str(scratch)}, scratch, "demo", "--fast", executable=installed)

    assert "The model is scripted" in done.stdout
    assert "Dashboard: http://127.0.0.1:" in done.stdout
    assert "The demo answers: By count" in done.stdout
    assert "All three tests pass." in done.stdout
    steps = ("failed with exit status 1", "Verified by missiond", "Landed on main")
    assert sorted(steps, key=done.stdout.index) == list(steps)
    assert "7 sessions" in done.stdout
    assert "test_tally.py" in done.stdout
    assert list(scratch.iterdir()) == []
    assert find_processes(scratch) == []


async def test_a_demo_that_is_killed_at_its_question_leaves_nothing_behind(scratch):
    async with open_terminal(os.environ | {"TMPDIR": str(scratch)}, scratch, "demo", "--fast") as screen:
        await screen.expect("How should the report be sorted?")
        screen.process.send_signal(signal.SIGTERM)
        assert await screen.wait_for_exit() == 130

    assert "Traceback" not in screen.text
    assert list(scratch.iterdir()) == []
    assert find_processes(scratch) == []
