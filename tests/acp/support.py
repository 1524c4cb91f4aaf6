import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import trio

import missiond
from missiond import AcpAgent, Execution, Profiles
from missiond.common.processes import ProcessScanner
from missiond.testing import SimulatedRuntime
from missiond.testing.runtime_conformance.context import open_context
from missiond_protocol.runtimes import AGENT_SESSION_VARIABLE

# Gemini CLI takes as long to start as the other two together.
AGENTS = ["claude", "codex", *(["gemini"] if os.environ.get("TEST_GEMINI") else [])]
FAKE_COMMAND = [sys.executable, "-I", "-S", str(Path(__file__).with_name("fake_agent.py"))]
ON_FAKE = Profiles(coordinator=Execution(runtime="fake"))


def create_fake_agent(data_dir, **options):
    return AcpAgent("fake", data_dir, FAKE_COMMAND, environment={"PATH": "/usr/bin:/bin"}, **options)


def open_runtime_context(runtime, directory):
    return open_context(SimpleNamespace(runtime=runtime, directory=str(directory)))


@asynccontextmanager
async def open_workspace(data_dir, directory, runtimes, default=None, **options):
    async with missiond.open_kernel(
        data_dir, runtime=default or SimulatedRuntime(), runtimes=runtimes, **options
    ) as kernel:
        yield await kernel.open_workspace(directory)


def read_prompts(directory):
    path = directory / "prompts.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def list_marked_processes(*session_ids):
    """Scan independently of any runtime, so that the agents' own processes are included."""
    scanners = ProcessScanner(AGENT_SESSION_VARIABLE), ProcessScanner("OPENCODE_SESSION_ID")
    return [process for scanner in scanners for process in scanner.scan() if process.marker in session_ids]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def wait_until(condition):
    """Poll for a state that has no event, such as that of a process or a file."""
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.02)
