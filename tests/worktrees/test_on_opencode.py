from pathlib import Path

import pytest
import trio

from missiond import open_kernel
from missiond.runtime.opencode import OpenCode
from missiond.testing import IsolatedOpenCode
from missiond_protocol.api.workspaces import GetSubagentDepth, SetSubagentDepth
from missiond_protocol.api.worktrees import FileChange
from missiond_protocol.errors import Conflict
from missiond_protocol.selection import Execution, Profiles
from tests.checks.support import make_user_repository
from tests.missions.test_on_opencode import wait_for_activity
from tests.worktrees.support import commit, get_worktree, make_repository, remove, run_git, write_files


@pytest.mark.parametrize("subdirectory", ["", "lib"])
async def test_a_mission_edits_a_file_in_its_own_worktree(
    opencode_server, scripted_model, tmp_path, subdirectory
):
    async def script(turn):
        await turn.call("shell", command="echo three >> notes.txt")
        await turn.call("mission_report", final=True, outcome="completed", summary="Added a line.")

    scripted_model.script = script
    project = make_user_repository(tmp_path / "a project é") / subdirectory
    if subdirectory:
        project.mkdir()
        commit(project, "notes.txt", "one\ntwo\n")
    runtime = OpenCode(opencode_server.url, opencode_server.password)
    async with open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        mission = await (await kernel.open_workspace(project)).create_mission("Add a line.", worktree=True)
        await mission.play()
        finished = await mission.wait()
        assert finished.status == "completed"
        assert (project / "notes.txt").read_text() == "one\ntwo\n"
        assert (await get_worktree(mission)).changes == [
            FileChange(path=str(Path(subdirectory, "notes.txt")), added=1, removed=0)
        ]
        await wait_for_activity(mission, lambda activity: activity.actors[0].state == "idle")
        with pytest.raises(Conflict, match="no other branch has"):
            await remove(mission)
        run_git(project, "merge", finished.branch)
        await remove(mission)
    assert not Path(finished.directory).exists()
    assert (project / "notes.txt").read_text() == "one\ntwo\nthree\n"


async def test_the_projects_depth_and_agents_reach_its_worktree(scripted_model, tmp_path):
    async def nest_subagents(turn):
        await turn.subagent("Deeper.")
        if turn.request.parent_id is None:
            await turn.call("mission_report", final=True, outcome="completed", summary="Done.")

    async def set_depth(depth):
        current = await kernel.perform(GetSubagentDepth(workspace_id=workspace.id))
        await kernel.perform(
            SetSubagentDepth(workspace_id=workspace.id, depth=depth, expectation=current.expectation)
        )

    async def wait_for_depth(location, expected):
        request = GetSubagentDepth(workspace_id=workspace.id, location=location)
        with trio.fail_after(30):
            while (await kernel.perform(request)).effective != expected:  # noqa: ASYNC110
                await trio.sleep(0.05)

    scripted_model.script = nest_subagents
    project = make_repository(tmp_path / "project")
    write_files(project, {"opencode.json": '{"agents": {"local-lead": {"mode": "primary"}}}'})
    async with (
        IsolatedOpenCode(tmp_path / "home", scripted_model.port, config={"experimental": None}) as server,
        open_kernel(tmp_path / "data", runtime=OpenCode(server.url, server.password)) as kernel,
    ):
        workspace = await kernel.open_workspace(project)
        await set_depth(3)
        profiles = Profiles(coordinator=Execution(agent="local-lead"))
        mission = await workspace.create_mission("Nest.", worktree=True, profiles=profiles)
        directory = (await mission.snapshot()).directory
        await wait_for_depth(directory, 3)
        await set_depth(2)
        await wait_for_depth(directory, 2)
        await mission.play()
        assert (await mission.wait()).status == "completed"
        assert len({request.session_id for request in scripted_model.requests if request.parent_id}) == 2
        await wait_for_activity(mission, lambda activity: activity.actors[0].state == "idle")
        removed = await remove(mission)
    assert (removed.changes, removed.recovered_paths) == ([], [])


async def test_configuration_above_the_repository_reaches_a_worktree(opencode_server, tmp_path):
    config = '{"agents": {"team-lead": {"mode": "primary", "system": "{file:./prompts/lead.txt}"}}}'
    write_files(tmp_path / "team", {"opencode.json": config, "prompts/lead.txt": "Lead."})
    runtime = OpenCode(opencode_server.url, opencode_server.password)
    async with open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        workspace = await kernel.open_workspace(make_repository(tmp_path / "team/project"))
        profiles = Profiles(coordinator=Execution(agent="team-lead"))
        mission = await workspace.create_mission("Go.", worktree=True, profiles=profiles)
        assert (await mission.snapshot()).profiles.coordinator.agent == "team-lead"
