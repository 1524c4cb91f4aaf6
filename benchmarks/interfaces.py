"""Time every operation through the library, MCP, HTTP and the command line, at two sizes.

    python -m benchmarks.interfaces [--rounds 15] [--cli-rounds 3]

The runtime is the simulator, which answers at once, so the times are missiond's own. The journal is SQLite,
synced to disk. HTTP and MCP times include the client, httpx. A command is timed from its start to its exit.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import trio
import trio.testing

from missiond.api.client import open_client
from missiond.common.concurrency import open_background_nursery
from missiond.common.config import Config
from missiond.common.settings import Limits
from missiond.runtime.tool_endpoint import ToolEndpoint
from missiond.server.daemon import open_daemon
from missiond.testing import SimulatedRuntime
from missiond_protocol.api import missions, people, preferences, schedules, usage, workspaces, worktrees
from missiond_protocol.api.routes import list_routes
from missiond_protocol.api.server import CreateSignInLink
from tests.support.daemon import create_http_client

INTERFACES = ("Library", "MCP", "HTTP", "CLI")
BRIEF = "Port the module, keep its public names, and run its tests. " * 8
DAILY = schedules.Clock(time="03:00", zone="UTC")


@dataclass(frozen=True)
class Size:
    missions: int
    tasks: int
    """Of each mission. Every task has a report, and in the mission that is timed, a finished subagent."""


SIZES = (Size(missions=10, tasks=9), Size(missions=100, tasks=90))


class InterfaceHarness:
    """One project of a given size. `send_request` and `call_tool` time `interface`."""

    def __init__(self, daemon, runtime, client, call_mcp, workspace, size, temp_directory):
        self.kernel, self.runtime, self.workspace, self.temp_directory = (
            daemon.kernel,
            runtime,
            workspace,
            temp_directory,
        )
        self.interface = INTERFACES[0]
        self.durations_s = defaultdict(list)
        self.requests_timed = set()
        self._client, self._call_mcp, self._size = client, call_mcp, size
        self._id_counter = itertools.count()

    def generate_id(self):
        return f"id-{next(self._id_counter)}"

    async def create_mission_with_tasks(self, *, with_subagents):
        mission = await self.workspace.create_mission("Port the parser")
        await mission.play()
        for number in range(self._size.tasks):
            key = f"task-{number}"
            task_fields = {"taskKey": key, "title": f"Task {number}", "brief": BRIEF, "role": "specialist"}
            declared = await self.kernel.call_tool(mission.coordinator, "delegate", task_fields)
            if with_subagents:
                self.runtime[mission.coordinator].launch(declared["assignmentPrompt"]).finish()
            report = {"taskKey": key, "outcome": "completed", "summary": BRIEF}
            await self.kernel.call_tool(mission.coordinator, "report", report)
        return mission

    async def send_request(self, name, request, *command):
        """If `interface` lacks the operation, it runs untimed, because later operations depend on it."""
        self.requests_timed.add(type(request))
        if self.interface == "CLI" and command:
            await self._record_duration(name, self._run_command(command))
        elif self.interface == "HTTP":
            await self._record_duration(name, self._client.perform(request))
        elif self.interface == "Library" and not isinstance(request, CreateSignInLink):
            await self._record_duration(name, self.kernel.perform(request))
        else:
            await self._client.perform(request)

    async def call_tool(self, name, mission, tool, **arguments):
        if self.interface == "MCP":
            await self._record_duration(name, self._call_mcp(mission.coordinator, tool, arguments))
        elif self.interface == "Library":
            await self._record_duration(name, self.kernel.call_tool(mission.coordinator, tool, arguments))
        else:
            await self.kernel.call_tool(mission.coordinator, tool, arguments)

    async def _record_duration(self, name, operation):
        await trio.testing.wait_all_tasks_blocked()
        started = time.perf_counter()
        await operation
        self.durations_s[name, self.interface].append(time.perf_counter() - started)

    async def _run_command(self, arguments):
        (settings := self.temp_directory / "missiond.toml").touch()
        result = await trio.run_process(
            [sys.executable, "-m", "missiond", *arguments],
            cwd=self.workspace.directory,
            env=os.environ
            | {"MISSIOND_DATA": str(self.temp_directory / "data"), "MISSIOND_CONFIG": str(settings)},
            capture_stdout=True,
            stderr=subprocess.STDOUT,
            check=False,
        )
        if result.returncode:
            sys.exit(f"missiond {' '.join(arguments)}: {result.stdout.decode()}")


async def use_tools(harness, mission):
    async def read_revision():
        return (await mission.snapshot()).revision

    task_fields = {"title": "One more", "brief": BRIEF, "role": "specialist"}
    await harness.call_tool("Tool `inspect`", mission, "inspect")
    await harness.call_tool("Tool `inspect`, one task", mission, "inspect", taskKey="task-0")
    await harness.call_tool("Tool `delegate`", mission, "delegate", taskKey="kept", **task_fields)
    await harness.call_tool(
        "Tool `report`", mission, "report", taskKey="kept", outcome="completed", summary=BRIEF
    )
    await harness.kernel.call_tool(mission.coordinator, "delegate", {"taskKey": "spare", **task_fields})
    retirement = {
        "reason": "Not needed",
        "retireTasks": [{"taskKey": "spare"}],
        "requestID": harness.generate_id(),
    }
    await harness.call_tool(
        "Tool `revise`", mission, "revise", expectedRevision=await read_revision(), **retirement
    )
    await harness.call_tool("Tool `interrupt`", mission, "interrupt", taskKey="spare")
    await harness.call_tool("Tool `briefing`", mission, "briefing", requestID="auto", summary="All is well.")
    await harness.call_tool(
        "Tool `prepare`", mission, "prepare", requestID=harness.generate_id(), objective="A sequel"
    )


async def use_mission(harness, mission):
    id, send_request, project = mission.id, harness.send_request, {"workspace_id": harness.workspace.id}
    address = project | {"mission_id": id}

    def build_request(kind, **fields):
        return kind(**address, request_id=harness.generate_id(), **fields)

    await send_request("List missions", missions.ListMissions(**project), "ls", "--json", "--limit", "50")
    await send_request("List missions in outline", missions.ListMissions(**project, outline=True), "ls")
    search = missions.ListMissions(**project, outline=True, grep="deadlock")
    await send_request("Search", search, "ls", "--grep", "deadlock")
    await send_request("Read the usage", usage.GetUsage(**project, missions=200), "usage", "--by", "mission")
    await send_request("Read a mission", missions.GetMission(**address), "show", id)
    await send_request(
        "Read a conversation", people.ReadConversation(**address, session_id=mission.coordinator), "read", id
    )
    creation = missions.CreateMission(**project, request_id=harness.generate_id(), objective="New")
    await send_request("Create a mission", creation, "run", "New", "--prepare", "--no-worktree")
    edit = build_request(
        missions.EditMission, notes="New", expected_revision=(await mission.snapshot()).revision
    )
    await send_request("Edit", edit, "edit", id, "--notes", "New")
    await send_request(
        "Write to the coordinator", build_request(people.Say, text="Hello"), "say", id, "Hello"
    )
    await send_request("Request an update", build_request(people.RequestUpdate), "update", id)

    harness.runtime[mission.coordinator].ask("Which one?", ["this", "that"])
    await trio.testing.wait_all_tasks_blocked()
    await send_request("List what needs you", people.ListAttention(**project), "answer", "--list")
    await send_request("Read the inbox", people.GetInbox(**project), "answer", "--all", "--list")
    (item,) = await mission.attention()
    await send_request(
        "Answer", people.Answer(**project, item_id=item.id, answer={"q0": "this"}), "answer", id, "this"
    )

    while harness.runtime[mission.coordinator].active:
        harness.runtime[mission.coordinator].finish()
    await trio.testing.wait_all_tasks_blocked()
    await send_request("Recover", people.Recover(**address, target="coordinator"), "recover", id)
    await send_request("Pause", build_request(missions.ControlMission, action="pause"), "pause", id)
    await send_request("Play", build_request(missions.ControlMission, action="start"), "play", id)
    await send_request("Stop", build_request(missions.ControlMission, action="stop"), "stop", id, "--yes")
    await send_request("Delete", build_request(missions.DeleteMission), "rm", id, "--yes")


async def use_schedule(harness):
    send_request, project = harness.send_request, {"workspace_id": harness.workspace.id}
    creation = schedules.CreateSchedule(
        **project, request_id=harness.generate_id(), instructions="Tidy", clock=DAILY
    )
    await send_request("Create a schedule", creation, "schedule", "add", "Tidy", "--at", "03:00")
    await send_request("List schedules", schedules.ListSchedules(**project), "schedule", "ls")
    (schedule,) = await harness.workspace.schedules()
    address = project | {"schedule_id": schedule.id}
    edit = schedules.EditSchedule(
        **address, request_id=harness.generate_id(), instructions="Tidy up", clock=DAILY
    )
    await send_request("Edit a schedule", edit, "schedule", "edit", schedule.id, "--at", "04:00")
    stop = schedules.ControlSchedule(**address, request_id=harness.generate_id(), action="stop")
    await send_request("Control a schedule", stop, "schedule", "stop", schedule.id)
    await send_request(
        "Delete a schedule", schedules.DeleteSchedule(**address), "schedule", "rm", schedule.id, "--yes"
    )


async def use_worktree(harness):
    mission = await harness.workspace.create_mission("Work apart", worktree=True)
    await mission.stop()
    address = {"workspace_id": harness.workspace.id, "mission_id": mission.id}
    await harness.send_request(
        "List worktrees", worktrees.ListWorktrees(workspace_id=harness.workspace.id), "worktree", "ls"
    )
    await harness.send_request(
        "Read a worktree", worktrees.GetWorktree(**address), "worktree", "show", mission.id
    )
    await harness.send_request(
        "Remove a worktree", worktrees.RemoveWorktree(**address), "worktree", "rm", mission.id
    )


async def use_other_requests(harness):
    send_request, project = harness.send_request, {"workspace_id": harness.workspace.id}
    (other := harness.temp_directory / harness.generate_id()).mkdir()
    await send_request(
        "Open a project",
        workspaces.OpenWorkspace(directory=str(other)),
        "project",
        "open",
        "--dir",
        str(other),
    )
    await send_request("List projects", workspaces.ListWorkspaces(), "project", "ls")
    closing = workspaces.CloseWorkspace(workspace_id=(await harness.kernel.open_workspace(other)).id)
    await send_request("Close a project", closing, "project", "close", str(other))
    await send_request("Read the catalog", workspaces.GetCatalog(**project), "catalog")
    await send_request("List playbooks", workspaces.ListPlaybooks(), "playbooks")
    await send_request("Read the depth", workspaces.GetSubagentDepth(**project), "config", "depth")
    expectation = (await harness.kernel.perform(workspaces.GetSubagentDepth(**project))).expectation
    depth = workspaces.SetSubagentDepth(**project, depth=3, expectation=expectation)
    await send_request("Set the depth", depth, "config", "depth", "3")
    await send_request("Read preferences", preferences.GetPreferences(), "config", "defaults")
    preference = preferences.SetPreference(path=["defaults", "tasks"], value={"agent": "general"})
    await send_request("Set a preference", preference, "config", "set", "tasks", "general")
    await send_request("Reset preferences", preferences.ResetPreferences(), "config", "reset", "--yes")
    await send_request("Make a sign-in link", CreateSignInLink(), "open", "--print")
    backup = harness.temp_directory / harness.generate_id()
    await send_request("Back up", workspaces.Backup(path=str(backup)), "backup", str(backup))
    backup.unlink()


async def run_round(harness, background_mission_ids):
    mission = await harness.create_mission_with_tasks(with_subagents=True)
    await use_tools(harness, mission)
    if harness.interface != "MCP":
        await use_mission(harness, mission)
        await use_schedule(harness)
        await use_worktree(harness)
        await use_other_requests(harness)
    for extra in (await harness.workspace.snapshot(limit=200)).missions:
        if extra.id not in background_mission_ids:
            await (await harness.workspace.mission(extra.id)).delete()


async def measure(temp_directory, size, options):
    project, runtime = temp_directory / "project", SimulatedRuntime()
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
    await trio.run_process(["git", "init", "-q", project])
    await trio.run_process(["git", "-C", project, *identity, "commit", "-q", "--allow-empty", "-m", "Start"])
    config = Config(
        port=0, data=str(temp_directory / "data"), limits=Limits(active_missions=size.missions + 10)
    )
    async with (
        open_daemon(config, runtime=runtime, environ={}) as daemon,
        open_client(daemon.url, daemon.token) as client,
        create_http_client("") as http,
        open_background_nursery() as nursery,
    ):
        workspace = await daemon.kernel.open_workspace(project)
        endpoint = ToolEndpoint(daemon.kernel, bind="127.0.0.1", port=0, url=None)
        await nursery.start(endpoint.serve)

        async def call_mcp(session_id, tool, arguments):
            params = {"name": tool, "arguments": arguments, "_meta": {"ai.opencode/sessionID": session_id}}
            response = await http.post(
                endpoint.get_url(workspace.directory),
                json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
                headers={"authorization": endpoint.authorization},
            )
            if response.json()["result"].get("isError"):
                sys.exit(f"{tool}: {response.text}")

        harness = InterfaceHarness(daemon, runtime, client, call_mcp, workspace, size, temp_directory)
        background_mission_ids = {
            (await harness.create_mission_with_tasks(with_subagents=False)).id
            for _ in range(size.missions - 1)
        }
        for harness.interface in INTERFACES:
            for _ in range(options.cli_rounds if harness.interface == "CLI" else options.rounds):
                await run_round(harness, background_mission_ids)
    return harness


def print_table(harnesses):
    def format_cell(name, interface):
        medians = [
            1_000 * statistics.median(times)
            for harness in harnesses
            if (times := harness.durations_s[name, interface])
        ]
        return " / ".join(
            f"{ms:.0f}" if ms >= 10 else f"{ms:.1f}" if ms >= 1 else f"{ms:.2f}" for ms in medians
        )

    sizes = " / ".join(f"{size.missions} running missions of {size.tasks} tasks" for size in SIZES)
    print(f"Median milliseconds, with {sizes}.\n")
    print(f"| Operation | {' | '.join(INTERFACES)} |\n| --- |{' ---: |' * len(INTERFACES)}")
    for name in dict.fromkeys(name for name, _ in list(harnesses[0].durations_s)):
        print(f"| {name} | {' | '.join(format_cell(name, interface) for interface in INTERFACES)} |")
    if untimed := {route.request_type for route in list_routes()} - harnesses[0].requests_timed:
        print(f"\nNot timed: {', '.join(sorted(kind.__name__ for kind in untimed))}.")


async def main(options):
    harnesses = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as directory_path:
            harnesses.append(await measure(Path(directory_path), size, options))
    print_table(harnesses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--cli-rounds", type=int, default=3)
    trio.run(main, parser.parse_args())
