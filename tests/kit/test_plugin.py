"""The plugin loads in every pytest run of whoever installs missiond."""

import subprocess
import sys

import pytest

FOREIGN_TEST = """
import sys

def test_little_was_loaded():
    assert "missiond.testing.plugin" in sys.modules
    assert not {"missiond.kernel", "httpx", "msgspec"} & sys.modules.keys()
"""

USERS_TEST = """
import trio

async def test_a_day_passes(mission_workspace, mission_clock):
    before = mission_clock()
    await (await mission_workspace.create_mission("Wait")).play()
    await trio.sleep(86_400)
    assert (trio.current_time(), mission_clock() - before) == (86_400, 86_400_000)
"""


@pytest.mark.parametrize(
    ("test", "plugins"),
    [(FOREIGN_TEST, []), (USERS_TEST, ["-p", "pytest_trio.plugin"])],
    ids=["costs a foreign project nothing", "needs no configuration"],
)
def test_the_plugin(tmp_path, monkeypatch, test, plugins):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_theirs.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-W", "error", "-p", "missiond.testing.plugin", *plugins]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout + run.stderr
