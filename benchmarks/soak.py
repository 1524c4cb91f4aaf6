"""Whether a kernel stays flat as missions come and go.

    python -m benchmarks.soak opencode [--minutes 10]
    python -m benchmarks.soak simulator [--missions 100000]

Half the missions finish by a final report, and half are stopped while a subagent works. Each row is taken once
every mission so far has been archived. The simulator's sessions are deleted as it goes, so that what the simulator
itself holds is not counted as the kernel's.
"""

import argparse
import gc
import os
import tempfile
import time
from itertools import count
from pathlib import Path

import trio

import missiond
from missiond.common.concurrency import for_each
from missiond.testing import IsolatedOpenCode, ScriptedModel, SimulatedRuntime

ROWS = 10
TASK = {"taskKey": "work", "title": "Work", "brief": "Work.", "role": "specialist"}
SUBAGENT_REPORT = {"taskKey": "work", "outcome": "completed", "summary": "Done."}
FINAL = {"final": True, "outcome": "completed", "summary": "Done."}


def count_tasks(task):
    return 1 + sum(count_tasks(child) for nursery in task.child_nurseries for child in nursery.child_tasks)


async def print_row(kernel, began, missions):
    while kernel.stats().open_missions:  # noqa: ASYNC110 (nothing signals the last archiving)
        await trio.sleep(0.1)
    await trio.sleep(1)
    gc.collect()
    megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    sockets = sum(path.is_socket() for path in Path("/proc/self/fd").iterdir())
    tasks, stats = count_tasks(trio.lowlevel.current_root_task()), kernel.stats()
    figures = f"{megabytes:.0f} | {tasks} | {sockets} | {stats.indexed_sessions} | {stats.restarts}"
    print(f"| {time.monotonic() - began:.0f} | {missions:,} | {figures} |", flush=True)


async def soak_simulator(directory_path, options):
    runtime = SimulatedRuntime(record=False)

    async def run_mission(number):
        mission = await workspace.create_mission("Work")
        await mission.play()
        coordinator = runtime[mission.coordinator]
        worker = coordinator.launch(
            (await kernel.call_tool(coordinator.id, "delegate", TASK))["assignmentPrompt"]
        )
        if number % 2:
            await mission.stop()
        else:
            worker.finish()
            await kernel.call_tool(coordinator.id, "report", SUBAGENT_REPORT)
            await kernel.call_tool(coordinator.id, "report", FINAL)
            coordinator.finish()
        ended.append(coordinator)
        if len(ended) > 200:
            ended.pop(0).delete()

    async with missiond.open_kernel(directory_path / "data", runtime=runtime) as kernel:
        workspace, began, ended = await kernel.open_workspace(directory_path), time.monotonic(), []
        for row in range(1, ROWS + 1):
            await for_each(range(options.missions // ROWS), run_mission, max_concurrency=16)
            await print_row(kernel, began, row * options.missions // ROWS)


async def script(turn):
    if turn.parent_id:
        return await turn.hang() if "Never end" in turn.input else "Done."
    prompt = (await turn.call("mission_delegate", **TASK)).json()["assignmentPrompt"]
    await turn.subagent(prompt, background="Never end" in prompt)
    if "Never end" in prompt:
        await turn.hang()
    await turn.call("mission_report", **SUBAGENT_REPORT)
    await turn.call("mission_report", **FINAL)
    return "Done."


async def soak_opencode(directory_path, options):
    async def run_mission(number):
        mission = await workspace.create_mission("Never end" if number % 2 else "Work")
        await mission.play()
        if number % 2:
            # A script that is stopped between two requests would wait for the next, and count as a leak.
            await model.wait_for_request(lambda request: request.parent_id == mission.coordinator)
            await model.wait_for(lambda: len(model.requests_of(mission.coordinator)) == 3)
            await mission.stop()
        ended = await mission.wait()
        assert ended.control.complete
        assert ended.status == ("stopped" if number % 2 else "completed")

    (project := directory_path / "project").mkdir()
    async with (
        ScriptedModel(script).serving() as model,
        IsolatedOpenCode(directory_path / "opencode", model.port) as server,
        missiond.open_kernel(
            directory_path / "data", runtime=missiond.OpenCode(server.url, server.password)
        ) as kernel,
    ):
        workspace, began, numbers, missions = (
            await kernel.open_workspace(project),
            time.monotonic(),
            count(),
            0,
        )
        for row in range(1, ROWS + 1):
            while time.monotonic() - began < row * options.minutes * 60 / ROWS:
                await for_each([next(numbers) for _ in range(4)], run_mission)
                missions += 4
                model.requests.clear()
            await print_row(kernel, began, missions)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runtime", choices=["opencode", "simulator"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--missions", type=int, default=100_000)
    options = parser.parse_args()
    print("| Seconds | Missions | Memory, MB | Tasks | Sockets | Indexed sessions | Restarts |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as directory_path:
        trio.run(
            soak_opencode if options.runtime == "opencode" else soak_simulator, Path(directory_path), options
        )


if __name__ == "__main__":
    main()
