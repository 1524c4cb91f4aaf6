"""A Trio program that runs several missions at once, and stops any that outlasts its time.

    python examples/trio_host.py DATA_DIR PROJECT_DIR "One objective" "Another"

Set OPENCODE_URL and OPENCODE_SERVER_PASSWORD to use a particular OpenCode server.
"""

import os
import sys

import trio

import missiond

TIME_LIMIT_S = 30 * 60


async def see_through(workspace: missiond.Workspace, objective: str) -> None:
    mission = await workspace.create_mission(objective, budget=missiond.Budget(tokens=2_000_000))
    try:
        await mission.play()
        with trio.move_on_after(TIME_LIMIT_S):
            await mission.wait()
    finally:
        # Leaving the kernel stops no agent, so do it here, also after Ctrl-C. A final outcome stays.
        with trio.move_on_after(95, shield=True):
            ended = await mission.stop()
            print(f"{ended.label}: {ended.status}. {ended.summary or ''}")


async def main(data_dir: str, project_dir: str, objectives: list[str]) -> None:
    runtime = missiond.OpenCode(os.environ.get("OPENCODE_URL"))
    async with missiond.open_kernel(data_dir, runtime=runtime) as kernel:
        workspace = await kernel.open_workspace(project_dir)
        async with trio.open_nursery() as nursery:
            for objective in objectives:
                nursery.start_soon(see_through, workspace, objective)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    trio.run(main, sys.argv[1], sys.argv[2], sys.argv[3:])
