"""Durable transitions a second through `kernel.call_tool`, beside LangGraph and DBOS.

    python -m venv /tmp/peers && /tmp/peers/bin/pip install -r benchmarks/requirements.txt
    python -m benchmarks.throughput --peers /tmp/peers/bin/python

A transition is one `delegate` or `report` call, acknowledged after its event is synced to disk. For a peer
it is one checkpointed step. The contenders take turns, each in a new process and on an empty database.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import trio

import missiond
from benchmarks.throughput_peers import RESULT, VARIANTS
from missiond.common.settings import Limits, Settings
from missiond.journal.opening import open_store
from missiond.testing import SimulatedRuntime

TASKS = 96
"""The most that a mission can have. Each takes two transitions."""
PEER_STEPS = {100: 40, 1: 10 * 2 * TASKS}
ROUNDS = {100: 1, 1: 10}
"""One mission is over too soon to time, so ten run one after another."""


@asynccontextmanager
async def open_workspace(directory_path, journal=None):
    async with missiond.open_kernel(
        Path(directory_path, "data"),
        runtime=SimulatedRuntime(record=False),
        settings=Settings(limits=Limits(active_missions=1_000, tasks=TASKS + 1)),
        journal=open_store(journal) if journal else None,
    ) as kernel:
        # The project is outside any repository, so that a Play takes no snapshot.
        with tempfile.TemporaryDirectory() as project_directory:
            yield kernel, await kernel.open_workspace(project_directory)


async def start_mission(workspace):
    mission = await workspace.create_mission("Port the parser")
    await mission.play()
    return mission


async def do_task(kernel, session_id, number):
    key = f"task-{number}"
    declared = await kernel.call_tool(
        session_id,
        "delegate",
        {"taskKey": key, "title": "Lexer", "brief": "Port the lexer and its tests.", "role": "specialist"},
    )
    reported = await kernel.call_tool(
        session_id, "report", {"taskKey": key, "outcome": "completed", "summary": RESULT}
    )
    assert (declared["disposition"], reported["disposition"]) == ("declared", "reported")


async def do_tasks(kernel, mission, count=TASKS):
    for number in range(count):
        await do_task(kernel, mission.coordinator, number)


async def measure_throughput(directory_path, concurrency, journal):
    async with open_workspace(directory_path, journal) as (kernel, workspace):
        await do_tasks(kernel, await start_mission(workspace))
        rounds = [
            [await start_mission(workspace) for _ in range(concurrency)] for _ in range(ROUNDS[concurrency])
        ]
        started = time.perf_counter()
        for missions in rounds:
            async with trio.open_nursery() as nursery:
                for mission in missions:
                    nursery.start_soon(do_tasks, kernel, mission)
        return len(rounds) * concurrency * 2 * TASKS / (time.perf_counter() - started)


async def measure_latency_by_size(directory_path):
    """The median time of a command on an empty mission, and on one with 96 tasks."""
    times = {0: [], TASKS: []}
    async with open_workspace(directory_path) as (kernel, workspace):
        for _ in range(40):
            for size, samples in times.items():
                mission = await start_mission(workspace)
                await do_tasks(kernel, mission, size)
                started = time.perf_counter()
                await do_task(kernel, mission.coordinator, size)
                samples.append((time.perf_counter() - started) / 2 * 1e6)
    return [statistics.median(samples) for samples in times.values()]


def measure(contender, concurrency, options):
    with tempfile.TemporaryDirectory(dir=options.directory) as directory_path:
        if contender in VARIANTS:
            script = Path(__file__).with_name("throughput_peers.py")
            command = [options.peers, script, contender, directory_path, concurrency, PEER_STEPS[concurrency]]
        else:
            command = [
                sys.executable,
                "-m",
                __spec__.name,
                "--only",
                concurrency,
                "--directory",
                directory_path,
            ]
            command += ["--journal", options.journal] if contender == "missiond, PostgreSQL" else []
        return float(subprocess.check_output([str(part) for part in command]))


def compare(options):
    contenders = [
        "missiond",
        *["missiond, PostgreSQL"] * bool(options.journal),
        *(VARIANTS if options.peers else ()),
    ]
    samples = {(contender, concurrency): [] for contender in contenders for concurrency in ROUNDS}
    for _ in range(options.repeats):
        for (contender, concurrency), rates in samples.items():
            rates.append(measure(contender, concurrency, options))
    medians = {key: statistics.median(rates) for key, rates in samples.items()}

    print(f"| Transitions a second, median of {options.repeats} (range) | 100 at once | One at a time |")
    print("| --- | ---: | ---: |")
    for contender in contenders:
        rows = (samples[contender, concurrency] for concurrency in ROUNDS)
        cells = (f"{statistics.median(each):,.0f} ({min(each):,.0f} to {max(each):,.0f})" for each in rows)
        print(f"| {contender} | {' | '.join(cells)} |")
    if options.peers:
        # A peer that is faster alone could run its hundred one after another, so that figure counts too.
        best = {
            n: max(medians[peer, concurrency] for peer in VARIANTS for concurrency in (1, n)) for n in ROUNDS
        }
        ratios = (medians["missiond", n] / best[n] for n in ROUNDS)
        print(f"| missiond over the best peer | {' | '.join(f'{ratio:.1f} times' for ratio in ratios)} |")

    with tempfile.TemporaryDirectory(dir=options.directory) as directory_path:
        empty, full = trio.run(measure_latency_by_size, directory_path)
    print(f"\n| One command, median | Empty mission | {TASKS} tasks | Ratio |\n| --- | ---: | ---: | ---: |")
    print(f"| missiond | {empty:.0f} µs | {full:.0f} µs | {full / empty:.2f} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", help="a Python that has benchmarks/requirements.txt installed")
    parser.add_argument("--journal", help="also measure on this PostgreSQL database, which it writes to")
    parser.add_argument(
        "--directory", default=".", help="where the databases go: on a real disk, not in memory"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--only", type=int, choices=ROUNDS, help="print missiond's rate with so many missions"
    )
    options = parser.parse_args()
    if options.only:
        with tempfile.TemporaryDirectory(dir=options.directory) as directory_path:
            print(trio.run(measure_throughput, directory_path, options.only, options.journal))
    else:
        compare(options)


if __name__ == "__main__":
    main()
