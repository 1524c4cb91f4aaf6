"""A kernel that checks, commits and lands one mission. `test_crashes.py` runs it, and has it killed."""

import os
import sys
from pathlib import Path

import trio

from missiond import open_kernel
from missiond.testing import SimulatedRuntime

CHECK = "step touch output.log && grep -q fixed notes.txt"


async def main(directory, squash):
    runtime = SimulatedRuntime()
    async with open_kernel(directory / "data", runtime=runtime) as kernel:
        workspace = await kernel.open_workspace(directory / "project")
        mission = await workspace.create_mission("Fix the notes", checks=[CHECK], worktree=True)
        worktree = Path((await mission.play()).directory)
        (worktree / "notes.txt").write_text("fixed\n")
        (worktree / "new.txt").write_text("new\n")
        await trio.run_process(
            ["git", "commit", "-qm", "Move the target", "other.txt"], cwd=workspace.directory
        )
        (directory / "pid").write_text(str(os.getpid()))
        await kernel.call_tool(
            mission.coordinator, "report", {"final": True, "outcome": "completed", "summary": "Done."}
        )
        runtime[mission.coordinator].finish()
        await mission.land(squash=squash)


if __name__ == "__main__":
    trio.run(main, Path(sys.argv[1]), sys.argv[2] == "squash")
