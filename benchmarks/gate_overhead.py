"""The time that the gate adds to a step, in a mission and in an unrelated conversation.

    python -m benchmarks.gate_overhead [--quick] [--rounds 20]

A step is one model request and one tool call, so a mission's step passes the gate twice. It is timed at the
model, from one request to the next. Two servers with a daemon each take turns, and one has no plugin.
"""

import argparse
import statistics
import tempfile
from contextlib import AsyncExitStack
from itertools import pairwise
from pathlib import Path

import trio

from missiond.testing import IsolatedOpenCode, ScriptedModel
from tests.gate.support import prompt_as_user, start_mission
from tests.support.daemon import Daemon

STEP_COUNT = 18
"""Fewer than the 20 repeated calls that count as a loop."""


async def run_steps(turn):
    for _ in range(STEP_COUNT):
        await turn.call("read", path="file.txt")


async def collect_steps_ms(model):
    await model.wait_for(lambda: len(model.requests) > STEP_COUNT and not model.open_requests)
    steps_ms = [1_000 * (after.opened_at - before.opened_at) for before, after in pairwise(model.requests)]
    model.requests.clear()
    return steps_ms


async def main(directory, round_count):
    (project := directory / "project").mkdir()
    (project / "file.txt").write_text("Text.")
    steps_ms = {
        (kind, gate): [] for kind in ("Mission", "Unrelated conversation") for gate in ("false", "true")
    }
    async with ScriptedModel(run_steps).serving() as model, AsyncExitStack() as stack:
        contenders = {}
        for gate in ("false", "true"):
            server = await stack.enter_async_context(IsolatedOpenCode(directory / gate, model.port))
            daemon = Daemon(directory / f"data-{gate}", server, config=f"gate = {gate}")
            client = await stack.enter_async_context((await stack.enter_async_context(daemon)).client())
            contenders[gate] = server, await client.open_workspace(project)
        for round_index in range(round_count + 2):
            for gate, (server, workspace) in contenders.items():
                mission = await start_mission(workspace)
                mission_ms = await collect_steps_ms(model)
                await prompt_as_user(server, "Work.", directory=project)
                unrelated_ms = await collect_steps_ms(model)
                await mission.stop()
                if round_index >= 2:  # The first rounds warm the servers up.
                    steps_ms["Mission", gate] += mission_ms
                    steps_ms["Unrelated conversation", gate] += unrelated_ms
    print("| Median step, ms | Without the plugin | With it | Difference |\n" + "| --- " * 4 + "|")
    for kind in ("Mission", "Unrelated conversation"):
        baseline, gated = (statistics.median(steps_ms[kind, gate]) for gate in ("false", "true"))
        print(f"| {kind} | {baseline:.1f} | {gated:.1f} | {gated - baseline:+.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="5 rounds")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        trio.run(main, Path(temp_directory), 5 if options.quick else options.rounds)
