"""Stop on real ACP agents with a scripted model, beside a bare client that only sends `session/cancel`.

    python -m benchmarks.agents [--agents claude,codex] [--sessions 8] [--trials 3]

The sessions alternate between the agents, and each has an open model request. missiond is a daemon, timed from the
HTTP request to its receipt. CPU time and memory are those of the daemon or the bare client alone, without the
agents: the increase from before the first session to after the last model request, divided by the sessions.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import trio

from missiond import Execution, Profiles
from missiond.runtime.acp.programs import BUILT_IN_PROGRAMS
from missiond.testing import IsolatedAgents, ScriptedModel, Turn
from tests.acp.support import list_marked_processes
from tests.support.daemon import Daemon
from tests.support.missions import INDEPENDENT

COLUMNS = ("start s", "CPU ms/session", "kB/session", "streams closed ms", "receipt ms")

_WARM_UP_S = 1
"""The time before the Stop in which the agents finish their start-up work."""


def read_resources(pid):
    process = psutil.Process(pid)
    return time.perf_counter(), sum(process.cpu_times()[:2]), process.memory_info().rss


async def measure_trial(model, pid, session_count, is_ready, start, stop):
    before = read_resources(pid)
    await start()
    await model.wait_for(lambda: len(model.open_requests) == session_count and is_ready())
    start_s, cpu_s, memory_bytes = (now - then for now, then in zip(read_resources(pid), before, strict=True))
    await trio.sleep(_WARM_UP_S)
    requests, request_count, requested_at = (
        list(model.open_requests),
        len(model.requests),
        time.perf_counter(),
    )
    await stop()
    receipt_s = time.perf_counter() - requested_at
    await model.wait_for_open(0)
    assert len(model.requests) == request_count, "An agent made a model request after the Stop."
    closed_s = max(request.closed_at for request in requests) - requested_at
    return (
        start_s,
        cpu_s / session_count * 1e3,
        memory_bytes / session_count / 1e3,
        closed_s * 1e3,
        receipt_s * 1e3,
    )


async def measure_missiond(model, agents, daemon, workspace, names):
    # The specialist's profile permits the second runtime, and the coordinator's permits the first.
    profiles = Profiles(
        coordinator=Execution(runtime=names[0]), roles={"specialist": Execution(runtime=names[-1])}
    )
    mission = await workspace.create_mission("Wait", profiles=profiles, environment=agents.environment)

    async def script(turn):
        for index, name in enumerate(names[1:] if turn.session_id == mission.coordinator else ()):
            task = {"taskKey": f"task-{index}", "title": "Wait", "brief": "Wait.", "role": "specialist"}
            await turn.call(
                "mission_delegate", **task, execution={"runtime": name}, executionMode=INDEPENDENT
            )
        await turn.hang()

    def has_delegated_all():
        return max(len(request.tool_results) for request in model.open_requests) == len(names) - 1

    async def stop():
        nonlocal stopped
        stopped = await mission.stop()

    model.script, stopped = script, None
    figures = await measure_trial(model, daemon.pid, len(names), has_delegated_all, mission.play, stop)
    assert stopped.control.complete
    assert not list_marked_processes(*(actor.session_id for actor in stopped.actors))
    return figures


async def measure_baseline(model, agents, directory, names):
    model.script = Turn.hang
    process = await trio.lowlevel.open_process(
        [sys.executable, Path(__file__).with_name("agents_baseline.py")],
        env=agents.environment,
        cwd=directory,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )

    async def start():
        commands = [BUILT_IN_PROGRAMS[name].command for name in names]
        await process.stdin.send_all(json.dumps(commands).encode() + b"\n")

    async def stop():
        await process.stdin.send_all(b"\n")
        await process.stdout.receive_some()

    await process.stdout.receive_some()
    figures = await measure_trial(model, process.pid, len(names), lambda: True, start, stop)
    await process.wait()
    return figures


async def run_benchmark(options, root):
    agent_names = options.agents.split(",")
    names = [agent_names[index % len(agent_names)] for index in range(options.sessions - 1)] + agent_names[
        -1:
    ]
    (directory := root / "project").mkdir()
    results = {"missiond": [], "bare client": []}
    async with (
        ScriptedModel().serving() as model,
        IsolatedAgents(root / "home", model.port).serving() as agents,
    ):
        for name in agent_names:
            await agents.install(name)
        daemon = Daemon(root / "data", config=f"[limits]\nactors = {options.sessions}\n")
        own_variables = {
            name: value for name, value in daemon.environment.items() if name.startswith("MISSIOND")
        }
        daemon.environment = agents.environment | own_variables
        async with daemon, daemon.client() as client:
            workspace = await client.open_workspace(directory)
            for _ in range(options.trials):
                results["missiond"].append(await measure_missiond(model, agents, daemon, workspace, names))
                results["bare client"].append(await measure_baseline(model, agents, directory, names))
    print(f"{options.sessions} sessions of {options.agents}: median (range) of {options.trials} trials")
    for client_name, trials in results.items():
        print(client_name)
        for column, values in zip(COLUMNS, zip(*trials, strict=True), strict=True):
            print(f"  {column:<20}{statistics.median(values):8.1f}  ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--agents", default="claude,codex", help="one or two of claude, codex and gemini")
    parser.add_argument("--sessions", type=int, default=8)
    parser.add_argument("--trials", type=int, default=3)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        trio.run(run_benchmark, parser.parse_args(), Path(temp_directory))
