"""Many projects and missions in one kernel, on the simulated runtime.

    python -m benchmarks.scale [--projects 500] [--missions 20] [--finished 100000]

Each figure comes from a new process that restarts on the stored journal. The simulator lives in that
process, with a session in mid-turn for each mission, so the memory figure includes it. The process has
the daemon's imports and its garbage collector setting, and the restart time leaves the imports out.
"""

import argparse
import gc
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import trio
from trio.testing import wait_all_tasks_blocked

import missiond
from benchmarks.throughput import do_tasks, start_mission
from missiond.common.concurrency import for_each, open_background_nursery
from missiond.common.settings import Limits, Settings
from missiond.server.daemon import GC_THRESHOLD
from missiond.testing import SimulatedRuntime

TASKS_PER_MISSION = 2
WRITERS = 100
STOPS = 15
CALL_LATENCIES_MS = (0, 5)
QUIET_S = 0.5


def open_kernel(directory_path, runtime):
    settings = Settings(limits=Limits(active_missions=1_000))
    return missiond.open_kernel(directory_path / "data", runtime=runtime, settings=settings)


async def populate_journal(directory_path, options, run_mission, mission_count):
    """Call `run_mission` `mission_count` times, distributed over the projects."""
    runtime = SimulatedRuntime(record=False)
    async with open_kernel(directory_path, runtime) as kernel:
        workspaces = []
        for number in range(options.projects):
            (directory := directory_path / "projects" / str(number)).mkdir(parents=True, exist_ok=True)
            workspaces.append(await kernel.open_workspace(directory))
        await for_each(
            (workspaces[number % len(workspaces)] for number in range(mission_count)),
            lambda workspace: run_mission(kernel, runtime, workspace),
            max_concurrency=WRITERS,
        )
        await wait_until_idle()


async def add_running(directory_path, options):
    sessions = []

    async def start_running_mission(kernel, _runtime, workspace):
        mission = await start_mission(workspace)
        await do_tasks(kernel, mission, TASKS_PER_MISSION)
        sessions.append((mission.coordinator, workspace.directory))

    await populate_journal(
        directory_path, options, start_running_mission, options.projects * options.missions
    )
    (directory_path / "sessions.json").write_text(json.dumps(sessions))


async def add_finished(directory_path, options):
    async def finish_mission(kernel, runtime, workspace):
        mission = await start_mission(workspace)
        await do_tasks(kernel, mission, TASKS_PER_MISSION)
        final_report = {"outcome": "completed", "summary": "The parser is ported.", "final": True}
        await kernel.call_tool(mission.coordinator, "report", final_report)
        runtime[mission.coordinator].delete()

    await populate_journal(directory_path, options, finish_mission, options.finished)


async def measure_cpu_share(seconds):
    before = time.process_time()
    await trio.sleep(seconds)
    return (time.process_time() - before) / seconds


async def wait_until_idle():
    await wait_all_tasks_blocked(QUIET_S)


def read_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def measure_stop_ms(workspace, load=trio.sleep_forever):
    missions = [await start_mission(workspace) for _ in range(STOPS)]
    times = []
    async with open_background_nursery() as nursery:
        nursery.start_soon(load)
        await trio.sleep(1)
        for mission in missions:
            # From when it was due, so that the wait for a turn on a busy event loop counts.
            due = trio.current_time() + 0.05
            await trio.sleep_until(due)
            stopped = await mission.stop()
            times.append((trio.current_time() - due) * 1_000)
            assert stopped.control.receipts[0].descendants.complete
    return statistics.median(times)


async def write_continuously(kernel, workspaces):
    async def write(workspace):
        while True:
            await do_tasks(kernel, await start_mission(workspace))

    await for_each(islice(cycle(workspaces), WRITERS), write, max_concurrency=WRITERS)


async def restart(directory_path, options):
    runtime = SimulatedRuntime(record=False)
    sessions = json.loads((directory_path / "sessions.json").read_text())
    for session_id, directory in sessions:
        runtime.add_session(directory, session_id=session_id).say()
    await wait_until_idle()
    figures = {"before": read_peak_megabytes()}

    started = time.perf_counter()
    async with open_kernel(directory_path, runtime) as kernel:
        workspaces = await kernel.workspaces()
        figures["serving"] = time.perf_counter() - started
        assert kernel.stats().running_missions == len(sessions)
        await wait_until_idle()
        figures["synced"] = time.perf_counter() - started - QUIET_S
        figures["idle"] = await measure_cpu_share(options.idle) * 100
        figures["memory"] = read_peak_megabytes()

        for latency_ms in CALL_LATENCIES_MS:
            runtime.latency_s = latency_ms / 1_000
            unloaded = await measure_stop_ms(workspaces[0])
            loaded = await measure_stop_ms(workspaces[0], partial(write_continuously, kernel, workspaces))
            figures[f"stop {latency_ms}"] = (
                f"{unloaded:.1f} ms, {loaded:.1f} ms ({loaded / unloaded:.1f} times)"
            )
    print(json.dumps(figures))


PHASES = {phase.__name__: phase for phase in (add_finished, add_running, restart)}
ROWS = {
    "serving": ("From opening the kernel until every project answers", "{:.2f} s"),
    "synced": ("Until every session has been read again", "{:.1f} s"),
    "memory": ("Peak memory", "{:.0f} MB"),
    "before": ("Of which Python, imports and the simulator", "{:.0f} MB"),
    "idle": ("CPU when idle", "{:.2f}%"),
    **{
        f"stop {ms}": (f"Stop with {ms} ms runtime calls: idle, and with {WRITERS} missions writing", "{}")
        for ms in CALL_LATENCIES_MS
    },
}


def run_phase(phase, directory_path):
    command = [
        sys.executable,
        "-m",
        __spec__.name,
        *sys.argv[1:],
        "--phase",
        phase.__name__,
        "--directory",
        directory_path,
    ]
    return subprocess.check_output(command)


def measure(options, finished):
    directory_path = Path(tempfile.mkdtemp(dir=options.directory)).resolve()
    try:
        if finished:
            run_phase(add_finished, directory_path)
        run_phase(add_running, directory_path)
        return json.loads(run_phase(restart, directory_path))
    finally:
        shutil.rmtree(directory_path)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--projects", type=int, default=500)
    parser.add_argument("--missions", type=int, default=20, help="running in each project")
    parser.add_argument(
        "--finished", type=int, default=100_000, help="each is really run, which takes minutes"
    )
    parser.add_argument("--idle", type=float, default=30, help="seconds over which idle CPU is measured")
    parser.add_argument("--directory", type=Path, default=".", help="where the journal goes: on a real disk")
    parser.add_argument("--phase", choices=PHASES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.phase:
        gc.set_threshold(GC_THRESHOLD)
        return trio.run(PHASES[options.phase], options.directory, options)

    columns = {finished: measure(options, finished) for finished in sorted({0, options.finished})}
    title = f"{options.projects:,} projects, {options.projects * options.missions:,} running missions"
    print(f"| {title} | {' | '.join(f'{finished:,} finished' for finished in columns)} |")
    print("| --- |" + " ---: |" * len(columns))
    for key, (label, template) in ROWS.items():
        print(f"| {label} | {' | '.join(template.format(figures[key]) for figures in columns.values())} |")
    return None


if __name__ == "__main__":
    main()
