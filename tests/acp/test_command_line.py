"""The executable and its daemon, in a home directory with Claude Code and no OpenCode."""

import json
import os
import signal
from contextlib import suppress
from functools import partial

import pytest

from missiond import Execution, ModelRef
from missiond.cli.spec import parse_selection
from missiond.common.daemon_file import find_daemon
from tests.acp.support import FAKE_COMMAND, list_marked_processes, wait_until
from tests.cli.shell import run
from tests.support.missions import INDEPENDENT


@pytest.fixture
async def environment(agents):
    await agents.install("claude")
    config = agents.home / "missiond.toml"
    config.write_text(f"[runtimes.mine]\ncommand = {json.dumps(FAKE_COMMAND)}\n")
    data_dir = agents.home / "data"
    yield agents.environment | {
        "MISSIOND_CONFIG": str(config),
        "MISSIOND_DATA": str(data_dir),
        "MISSIOND_KEEP_ENV": ",".join(agents.environment),
        "MISSIOND_PORT": "0",
    }
    if daemon := find_daemon(data_dir):
        with suppress(ProcessLookupError):
            os.kill(daemon.pid, signal.SIGKILL)


async def test_a_mission_on_claude_survives_a_killed_daemon_and_never_fetches_opencode(
    agents, environment, scripted_model, directory
):
    async def script(turn):
        if len(scripted_model.requests) == 1:
            await turn.hang()
        if "Reviewed." in turn.input:
            await turn.call("mission_report", final=True, outcome="completed", summary="Shipped.")
        elif turn.session_id == scripted_model.requests[0].session_id:
            task = {"taskKey": "review", "title": "Review", "brief": "Review it.", "role": "specialist"}
            await turn.call("mission_delegate", **task, executionMode=INDEPENDENT)
        else:
            await turn.call("mission_report", outcome="completed", summary="Reviewed.")

    scripted_model.script = script
    run_command = partial(run, environment, directory)
    started = await run_command("run", "Ship it", "--runtime", "claude", "--detach", "--json")
    mission = json.loads(started.stdout)["mission"]
    await scripted_model.wait_for_open(1)

    os.kill(find_daemon(agents.home / "data").pid, signal.SIGKILL)

    await wait_until(lambda: not list_marked_processes(mission["coordinatorSessionId"]))
    await scripted_model.wait_for_open(0)
    assert len(scripted_model.requests) == 1
    assert "Shipped." in (await run_command("watch", mission["id"])).stdout
    assert "mine/default" in (await run_command("catalog", "--runtime", "mine")).stdout
    assert "version 0.119.2" in " ".join((await run_command("doctor", "--runtime", "claude")).stdout.split())
    await run_command("shutdown")
    assert list(agents.home.rglob("opencode*")) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("codex", Execution(runtime="codex")),
        ("mine:", Execution(runtime="mine")),
        ("claude:acceptEdits", Execution(runtime="claude", agent="acceptEdits")),
        ("opencode:codex", Execution(runtime="opencode", agent="codex")),
        ("ollama/qwen:8b", Execution(model=ModelRef(provider_id="ollama", id="qwen:8b"))),
    ],
)
def test_a_profile_can_name_a_runtime(text, expected):
    assert parse_selection(text) == expected
