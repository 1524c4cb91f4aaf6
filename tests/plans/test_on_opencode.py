import json
from pathlib import Path

import trio

from missiond import OpenCode, open_kernel
from missiond.rules.prompts import parse_header
from tests.plans.support import init_repository, make_plan, make_task
from tests.worktrees.support import run_git


async def test_two_tasks_conflict_and_a_third_waits_for_its_background_job(
    opencode_server, scripted_model, tmp_path
):
    started = {"one": trio.Event(), "two": trio.Event()}

    async def script(turn):
        header = parse_header(turn.input)
        if "conflicts" in turn.input:
            await turn.call("shell", command="printf 'one\\ntwo\\n' > owners.txt")
        elif header and header[1] == "last":
            command = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; cp owners.txt copy.txt"
            await turn.call("shell", command=command, background=True)
            await turn.say("The job is running.")
            (tmp_path / "go").touch()
            return
        elif header:
            started[header[1]].set()
            for event in started.values():
                await event.wait()
            await turn.call("shell", command=f"echo {header[1]} > owners.txt")
        await turn.say("Finished.")

    scripted_model.script = script
    project = init_repository(tmp_path / "project")
    plan = make_plan("one", "two", make_task("last", "one", "two", checks=["grep -q two copy.txt"]))
    runtime = OpenCode(opencode_server.url, opencode_server.password)
    async with open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        workspace = await kernel.open_workspace(project)
        mission = await workspace.create_mission("Name the owners.", plan=plan, land=True)
        await mission.play()
        final = await mission.wait()
    assert (project / "copy.txt").read_text() == "one\ntwo\n"
    assert sorted(task.progress.rejection_count for task in final.tasks) == [0, 0, 1]
    assert (final.task("last").report.summary, final.task("last").progress.rejection) == ("Finished.", None)
    assert scripted_model.requests_of(mission.coordinator) == []
    tools = [
        each for each in scripted_model.requests[0].body["tools"] if "mission_" in each["function"]["name"]
    ]
    assert [each["function"]["name"] for each in tools] == ["mission_report"]
    assert len(json.dumps(tools)) < 2_000
    assert len(run_git(project, "worktree", "list").splitlines()) == 1
    locations = json.dumps(await opencode_server.api("GET", "/api/debug/location"))
    assert f"{Path(final.directory).name}--" not in locations
