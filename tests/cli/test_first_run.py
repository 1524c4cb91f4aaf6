"""The README's first commands, in a home directory where neither missiond nor OpenCode has ever run."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

from missiond.common.daemon_file import find_daemon
from tests.checks.support import make_user_repository
from tests.cli.shell import run
from tests.support.user_home import create_user_home
from tests.worktrees.support import commit


async def test_the_readme_run_command_completes_in_a_fresh_home_directory(scripted_model, tmp_path, project):
    async def script(turn):
        await turn.call("shell", command="echo done > export.txt")
        await turn.call("mission_report", final=True, outcome="completed", summary="The flag is added.")

    scripted_model.script = script
    test_source = "import os\n\ndef test_export():\n    assert os.path.exists('export.txt')\n"
    commit(make_user_repository(Path(project)), "test_export.py", test_source)
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    arguments = shlex.split(re.search(r"^missiond (run .*)", readme, re.MULTILINE)[1], comments=True)
    async with create_user_home(tmp_path / "home", scripted_model.port) as home:
        environment = home.environment | {"MISSIOND_PORT": "0", "SHELL": "/bin/sh"}
        environment["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
        del environment["OPENCODE_DB"], environment["OPENCODE_SERVER_PASSWORD"]
        try:
            output = (await run(environment, project, *arguments)).stdout
            assert all(text in output for text in ("The flag is added.", "Verified and landed"))
            assert (Path(project) / "export.txt").read_text() == "done\n"
            assert "found on PATH" in " ".join((await run(environment, project, "doctor")).stdout.split())
            await run(environment, project, "shutdown")
            os.kill(home.read_registration()["pid"], 0)  # raises if the service ended with the daemon
        finally:
            if daemon := find_daemon(home.directory / "data/missiond"):
                os.kill(daemon.pid, signal.SIGKILL)
