"""Correctness trials of the gate on the real OpenCode: repeated pauses, and SIGKILL in each state.

    python -m benchmarks.gate_trials [--quick] [--only pauses|kills] [--seed 0]

It exits with an error at the first violation.
"""

import argparse
import random
import re
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path

import trio

from missiond import MissionError
from missiond.testing import IsolatedOpenCode, ScriptedModel
from missiond.testing.scripted_model import Call, subagent
from tests.gate.support import build_job_script, get_receipt, is_stopped, start_mission, wait_until
from tests.support.daemon import Daemon
from tests.support.jobs import Jobs

TREE_DEPTH = 3
# The controls that complete before the kill, and the one that is in progress.
STATES = {
    "running": ((), None),
    "pausing": ((), "pause"),
    "paused": (("pause",), None),
    "resuming": (("pause",), "play"),
    "stopping": (("pause",), "stop"),
}


def plan_steps(name):
    def build_loop(suffix):
        return f"for i in $(seq 12); do echo $i >> {name}.{suffix}; sleep 0.1; done"

    children = [
        subagent(f"You are {name}{index}.") for index in range(2 * (len(name) - len("node") < TREE_DEPTH))
    ]
    return [
        Call("shell", {"command": f"{build_loop('background')}; touch {name}.ended", "background": True}),
        Call("shell", {"command": build_loop("foreground")}),
        *([children] if children else []),
        Call(
            "shell", {"command": f"until [ -e {name}.ended ]; do sleep 0.1; done; echo done >> {name}.done"}
        ),
    ]


async def run_tree_script(turn):
    """The next step depends only on the transcript, as with a real model."""
    name = re.search(r"You are (node\d*)\.", turn.request.text)[1]
    steps = plan_steps(name)
    while (index := sum("tool_calls" in message for message in turn.request.messages)) < len(steps):
        await trio.sleep(0.05)
        await turn.stream("Working. ")
        await trio.sleep(0.05)
        await turn.call_all(*steps[index] if isinstance(steps[index], list) else [steps[index]])


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


async def run_tree(client, server, model, directory, pause_count):
    directory.mkdir()
    model.requests.clear()
    mission = await start_mission(await client.open_workspace(directory), "You are node.")
    totals = Counter()
    for _ in range(pause_count):
        await trio.sleep(random.uniform(0, 0.25))
        assert not (directory / "node.done").exists(), "the tree ended before the last pause"
        receipt = get_receipt(await mission.pause())
        assert receipt.complete, receipt
        assert not receipt.interrupted, receipt
        totals.update(turns=receipt.suspended, processes=receipt.suspended_processes)
        await model.wait_for_open(0)
        before = read_files(directory), len(model.requests)
        await trio.sleep(0.3)
        assert (read_files(directory), len(model.requests)) == before, "something ran during a pause"
        await mission.play()
    await wait_until((directory / "node.done").exists, 120)
    prompts = await server.api("GET", f"/api/session/{mission.coordinator}/message?limit=200")
    message_count = sum("missiond" in (each.get("metadata") or {}) for each in prompts)
    session_count = (await mission.stop()).usage.sessions
    files = read_files(directory)
    cells = (pause_count, session_count, len(files), message_count, totals["turns"], totals["processes"])
    print(f"| {' | '.join(map(str, cells))} |")
    return files, session_count, message_count


async def run_kill_trial(workspace, daemon, server, model, jobs, victim, state):
    model.script = build_job_script(jobs)
    model.requests.clear()
    mission = await start_mission(workspace)
    await model.wait_for_request(lambda request: request.tool_results)
    assert jobs.list_running()
    completed_actions, action = STATES[state]
    for each in completed_actions:
        await getattr(mission, each)()

    async def send_control():
        with suppress(MissionError):
            await getattr(mission, action)(request_id="interrupted")

    async with trio.open_nursery() as nursery:
        if action:
            nursery.start_soon(send_control)
            await trio.sleep(random.uniform(0.003, 0.025))
        await (daemon if victim == "daemon" else server).restart()

    async def has_recovered():
        if action:
            await send_control()
        return not (await mission.snapshot()).control.pending

    await wait_until(has_recovered, 60)
    recovered = await mission.snapshot()
    if recovered.run_state != "running" and recovered.control.complete:
        await trio.sleep(0.5)
        assert not model.open_requests, "false `complete`: a model request is open"
        assert not jobs.list_running() or (
            recovered.run_state == "paused" and is_stopped(jobs.processes["job"])
        )
    if recovered.run_state == "paused":
        await mission.play()
    if recovered.run_state != "stopped":
        await wait_until(lambda: not is_stopped(jobs.processes["job"]))
        await wait_until(lambda: model.open_requests)
        assert (await mission.stop()).control.complete
    assert not jobs.list_running()
    print(
        f"| {victim} | {state} | {recovered.run_state} | {recovered.control.complete} | passed |", flush=True
    )


async def main(directory, options):
    async with (
        ScriptedModel(run_tree_script).serving() as model,
        IsolatedOpenCode(directory / "opencode", model.port) as server,
        Daemon(directory / "data", server) as daemon,
        daemon.client() as client,
    ):
        if options.only != "kills":
            print(
                "| Pauses | Sessions | Files | Messages from missiond | Turns suspended | Processes suspended |"
            )
            print("| --- " * 6 + "|")
            expected = await run_tree(client, server, model, directory / "unpaused", 0)
            assert (
                await run_tree(client, server, model, directory / "paused", 10 if options.quick else 30)
                == expected
            )
        if options.only != "pauses":
            print(
                "\n| Killed | State | State afterwards | Receipt complete | Result |\n" + "| --- " * 5 + "|"
            )
            (project := directory / "project").mkdir()
            workspace = await client.open_workspace(project)
            for victim, state in product(("daemon", "OpenCode"), ["paused"] if options.quick else STATES):
                (jobs_directory := directory / f"{victim}-{state}").mkdir()
                jobs = Jobs(jobs_directory)
                try:
                    await run_kill_trial(workspace, daemon, server, model, jobs, victim, state)
                finally:
                    for name in jobs.list_running():
                        jobs.processes[name].kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="10 pauses, and kills only while paused")
    parser.add_argument("--only", choices=("pauses", "kills"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    with tempfile.TemporaryDirectory() as temp_directory:
        trio.run(main, Path(temp_directory), options)
