"""Plans that missiond dispatches, on the real OpenCode with a scripted model.

    python -m benchmarks.plans coordination [--quick]   coordinator requests and bytes, native against auto
    python -m benchmarks.plans handoff [--quick]        from a worker's last message to the next task's request
    python -m benchmarks.plans waves [--quick]          the time for a whole plan of instant workers
    python -m benchmarks.plans scale [--quick]          200 tasks, 16 at once: leftovers and time for each task

Requests and bytes are counted at the model. A count that misses its target is printed, not hidden.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path

import psutil
import trio

import missiond
from missiond.rules.prompts import parse_header
from missiond.testing import Call, IsolatedOpenCode, ScriptedModel
from missiond.testing.scripted_model import subagent
from missiond_protocol.api.missions import ListMissions
from tests.plans.support import init_repository
from tests.worktrees.support import run_git

BRIEF = "Implement this part of the export, with its tests, and keep to the conventions of the code. " * 4
ANSWER = "I implemented this part of the export, and its tests pass."


def build_waves(wave_count, width, **options):
    keys = [[f"w{wave}-t{index}" for index in range(width)] for wave in range(wave_count)]
    return [
        [missiond.PlanTask(key=key, brief=BRIEF, blocked_by=before, **options) for key in wave]
        for before, wave in pairwise([[], *keys])
    ]


def flatten(waves):
    return missiond.Plan(tasks=[task for wave in waves for task in wave])


class PlanHarness:
    def __init__(self, kernel, server, model, directory):
        self.kernel, self.server, self.model, self.directory = kernel, server, model, directory
        self.started_at, self.answered_at = {}, {}

    async def run(self, *, coordinate=None, work_s=0, **options):
        """Run one mission in a new repository. Return its map, and the time from Play to its end."""

        async def script(turn):
            if not (header := parse_header(turn.input)):
                return await coordinate(turn)
            self.started_at[header[1]] = turn.request.opened_at
            await trio.sleep(work_s)
            if options.get("worktree"):
                await turn.call("shell", command=f"echo done > {header[1]}.txt")
            self.answered_at[header[1]] = time.perf_counter()
            return await turn.say(ANSWER)

        self.model.script = script
        self.model.requests.clear()
        self.started_at, self.answered_at = {}, {}
        self.project = init_repository(tempfile.mkdtemp(dir=self.directory))
        workspace = await self.kernel.open_workspace(self.project)
        mission = await workspace.create_mission("Add CSV export.", **options)
        started_at = time.perf_counter()
        await mission.play()
        # Polled in outline, because reading a large map at each change would slow the daemon down.
        while (active := await self.list_active(workspace)) and active[0].run_state == "running":  # noqa: ASYNC110
            await trio.sleep(0.05)
        elapsed_s = time.perf_counter() - started_at
        final = await mission.snapshot()
        if final.status != "completed":
            sys.exit(
                f"The mission is {final.status}, {final.run_state}: {final.pause_detail or final.summary}"
            )
        while any(session.active for session in (await mission.activity()).sessions):  # noqa: ASYNC110
            await trio.sleep(0.05)
        return final, elapsed_s

    async def list_active(self, workspace):
        return (
            await self.kernel.perform(ListMissions(workspace_id=workspace.id, active=True, outline=True))
        ).missions


@asynccontextmanager
async def open_harness(directory):
    async with (
        ScriptedModel().serving() as model,
        IsolatedOpenCode(directory / "opencode", model.port) as server,
    ):
        runtime = missiond.OpenCode(server.url, server.password)
        async with missiond.open_kernel(directory / "data", runtime=runtime) as kernel:
            yield PlanHarness(kernel, server, model, directory)


def make_contract(task):
    return {"title": task.key, "brief": task.brief, "role": "developer", "blockedBy": task.blocked_by}


async def measure_coordination(harness, quick):
    waves = build_waves(*((2, 2) if quick else (6, 4)))
    tasks = flatten(waves).tasks

    async def coordinate_natively(turn):
        """Follow the role context with few requests: one for each wave's reports, briefing and launches."""

        async def publish_briefing():
            await turn.call("mission_briefing", requestID="auto", summary="The export is in progress.")

        await turn.call("mission_inspect")
        reports = []
        for wave in [*waves, []]:
            declarations = [
                Call("mission_delegate", {"taskKey": task.key, **make_contract(task)}) for task in wave
            ]
            results = (await turn.call_all(*declarations, *reports))[: len(wave)]
            await publish_briefing()
            if wave:
                await turn.call_all(*(subagent(each.json()["assignmentPrompt"]) for each in results))
            report = {"outcome": "completed", "summary": ANSWER}
            reports = [Call("mission_report", {"taskKey": task.key, **report}) for task in wave]
        await turn.call("mission_report", final=True, outcome="completed", summary="The export works.")

    async def coordinate_automatically(turn):
        if "has started" not in turn.input:
            return await turn.say("The export works.")
        added = [{"key": task.key, **make_contract(task)} for task in tasks]
        return await turn.call(
            "mission_revise", expectedRevision=2, requestID="plan", reason="Plan", addTasks=added
        )

    rows = {}
    for name, options in {
        "native": {"coordinate": coordinate_natively},
        "auto, the coordinator plans": {"coordinate": coordinate_automatically, "max_parallel": 4},
        "auto, a plan file": {"plan": flatten(waves), "max_parallel": 4},
    }.items():
        final, _ = await harness.run(**options)
        sizes = [
            len(json.dumps(each.body)) for each in harness.model.requests_of(final.coordinator_session_id)
        ]
        rows[name] = len(sizes), sum(sizes)
    print(
        f"{len(tasks)} tasks in {len(waves)} waves\n\n| Mode | Coordinator requests | Bytes | Fewer than native |"
    )
    print("| --- " * 4 + "|")
    for name, (count, size) in rows.items():
        ratios = (
            f"{rows['native'][0] / count:.1f}x, {rows['native'][1] / size:.1f}x" if count else "none at all"
        )
        print(f"| {name} | {count} | {size:,} | {ratios} |")
    tools = [
        each for each in harness.model.requests[-1].body["tools"] if "mission_" in each["function"]["name"]
    ]
    print(f"\nMission tools in a worker's request: {len(json.dumps(tools)):,} bytes")


async def measure_handoff(harness, quick):
    print("| Checkout | Worker's turn | Hand-offs | Median | Maximum | Target |\n" + "| --- " * 6 + "|")
    for worktree, work_s, target_ms in ((False, 0, 100), (True, 2, 500), (True, 0, 500)):
        plan = flatten(build_waves(6 if quick else 21, 1, checks=["true"] if worktree else []))
        await harness.run(plan=plan, worktree=worktree, work_s=work_s)
        gaps = [
            1_000 * (harness.started_at[after.key] - harness.answered_at[before.key])
            for before, after in pairwise(plan.tasks)
        ]
        name = "worktree, check and merge" if worktree else "shared"
        figures = f"{statistics.median(gaps):.0f} ms | {max(gaps):.0f} ms | {target_ms} ms"
        print(f"| {name} | {work_s} s | {len(gaps)} | {figures} |")


async def measure_waves(harness, quick):
    await harness.run(plan=flatten(build_waves(1, 1)))  # OpenCode's first turn loads its provider.
    waves = build_waves(2 if quick else 6, 4, checks=["true"])
    _, with_worktrees_s = await harness.run(plan=flatten(waves), worktree=True)
    _, shared_s = await harness.run(plan=flatten(build_waves(len(waves), 4)), max_parallel=4)
    print(f"{4 * len(waves)} tasks in {len(waves)} waves, 4 at once")
    print(
        f"With worktrees, checks and merges: {with_worktrees_s:.2f} s\nIn a shared checkout: {shared_s:.2f} s"
    )
    print(f"A scheduler with a 3 s tick needs at least {3 * len(waves)} s")


async def measure_scale(harness, quick):
    count = 32 if quick else 200
    final, elapsed_s = await harness.run(
        plan=flatten(build_waves(1, count, checks=["true"])), worktree=True, max_parallel=16
    )
    merged_at = sorted(task.updated_at for task in final.tasks)
    quarters = [merged_at[min(count - 1, count * index // 4)] for index in range(5)]
    print(f"{count} tasks, 16 at once: {elapsed_s:.1f} s")
    print(
        "ms for each task, by quarter:",
        *(f"{4 * (end - start) / count:.0f}" for start, end in pairwise(quarters)),
    )
    files = run_git(harness.project, "ls-tree", "--name-only", final.branch).split()
    await trio.sleep(3)  # The last worktree is removed after the mission has ended.
    prefix = Path(final.directory).name + "--"
    processes = psutil.Process().children(recursive=True)
    leftovers = {
        "unmerged tasks": count + 1 - len(files),
        "worktrees": run_git(harness.project, "worktree", "list").count(prefix),
        "directories": len(list(Path(final.directory).parent.glob(f"{prefix}*"))),
        "branches": run_git(harness.project, "branch").count(prefix),
        "OpenCode locations": json.dumps(await harness.server.api("GET", "/api/debug/location")).count(
            prefix
        ),
        "processes": sum(each.pid != harness.server.pid for each in processes),
    }
    print("Left over:", ", ".join(f"{number} {name}" for name, number in leftovers.items()))
    if any(leftovers.values()):
        sys.exit("Something is left over.")


MODES = {
    "coordination": measure_coordination,
    "handoff": measure_handoff,
    "waves": measure_waves,
    "scale": measure_scale,
}


async def main(directory, options):
    async with open_harness(directory) as harness:
        await MODES[options.mode](harness, options.quick)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--quick", action="store_true", help="fewer tasks")
    with tempfile.TemporaryDirectory() as temp_directory:
        trio.run(main, Path(temp_directory).resolve(), parser.parse_args())
