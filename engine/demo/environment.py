"""The demo's repository, OpenCode, model and daemon, all in one temporary directory."""

import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from missiond_protocol.api.missions import CreateMission
from missiond_protocol.api.workspaces import OpenWorkspace
from missiond_protocol.mission import MissionMap

from ..common.config import Config
from ..runtime.opencode import OpenCode
from ..server.daemon import Daemon, open_daemon
from ..testing.isolated_opencode import IsolatedOpenCode
from ..testing.scripted_model import ScriptedModel
from . import project
from .script import DemoScript


@dataclass(frozen=True)
class Demo:
    daemon: Daemon
    data_dir: Path
    repository: Path
    mission: MissionMap
    """Prepared, but not started."""

    async def get_diffstat(self) -> str:
        return (
            await _run_git(self.repository, "log", "--stat", "--oneline", "--decorate", "-1", "main")
        ).rstrip()


@asynccontextmanager
async def open_demo(*, pace_s: float) -> AsyncIterator[Demo]:
    """Set up the demo in isolation from the user's settings, OpenCode and daemon."""
    with tempfile.TemporaryDirectory(prefix="missiond-demo-", ignore_cleanup_errors=True) as temp_directory:
        directory = Path(await trio.Path(temp_directory).resolve())
        repository, data_dir = directory / "tally", directory / "data"
        await _make_repository(repository)
        has_git, check = bool(shutil.which("git")), f"{shlex.quote(sys.executable)} -m unittest"
        async with (
            ScriptedModel(DemoScript(pace_s)).serving() as model,
            IsolatedOpenCode(directory / "opencode", model.port) as server,
            open_daemon(
                Config(port=0, data=str(data_dir)),
                runtime=OpenCode(server.url, server.password, environment=server.environment),
                environ={},
            ) as daemon,
        ):
            opened = await daemon.kernel.perform(OpenWorkspace(directory=str(repository)))
            created = await daemon.kernel.perform(
                CreateMission(
                    workspace_id=opened.workspace.id,
                    request_id="demo",
                    objective=project.OBJECTIVE,
                    checks=[check] if has_git else None,
                    land=has_git,
                )
            )
            yield Demo(daemon, data_dir, repository, created.mission)


async def _make_repository(repository: Path) -> None:
    await trio.Path(repository).mkdir()
    for name, content in project.STARTING_FILES.items():
        await trio.Path(repository / name).write_text(content)
    await _run_git(repository, "init", "--initial-branch=main")
    # The daemon commits under the user's configuration, which these settings override.
    settings = {
        "user.name": "demo",
        "user.email": "demo@localhost",
        "commit.gpgSign": "false",
        "core.hooksPath": "/dev/null",
    }
    for name, value in settings.items():
        await _run_git(repository, "config", name, value)
    await _run_git(repository, "add", ".")
    await _run_git(repository, "commit", "-m", "Begin")


async def _run_git(repository: Path, *arguments: str) -> str:
    """Run Git without the user's configuration and hooks. Return "" if Git is not installed."""
    if not (git := shutil.which("git")):
        return ""
    process = await trio.run_process(
        [git, *arguments],
        cwd=repository,
        env={"GIT_CONFIG_NOSYSTEM": "1", "HOME": str(repository.parent)},
        capture_stdout=True,
        capture_stderr=True,
    )
    return process.stdout.decode()
