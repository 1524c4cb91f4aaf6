"""Two missions share a checkout only if that was chosen."""

import pytest
import trio

from missiond_protocol.errors import Conflict
from tests.support.missions import expect_error
from tests.worktrees.support import commit


async def create_exclusive(workspace, **options):
    return await workspace.create_mission("Go.", share_checkout=False, **options)


async def has_worktree(mission):
    return (await mission.snapshot()).worktree


async def test_only_a_busy_checkout_leads_to_a_worktree(project):
    first = await create_exclusive(project)
    await first.play()
    second = await create_exclusive(project, request_id="second")
    default = await project.create_mission("Go.")
    assert [await has_worktree(each) for each in (first, second, default)] == [False, True, False]
    await first.stop()
    await default.stop()
    assert (await create_exclusive(project, request_id="second")).id == second.id
    assert not await has_worktree(await create_exclusive(project))


async def test_concurrent_creations_leave_one_mission_in_the_checkout(project):
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(create_exclusive, project)
    assert sorted(each.worktree for each in (await project.snapshot()).missions) == [False, True, True, True]


async def test_another_project_in_the_same_checkout_counts(project, root, mission_kernel):
    (root / "lib").mkdir()
    commit(root, "lib/code.py", "")
    await (await project.create_mission("Go.")).play()
    await mission_kernel.restart()
    assert await has_worktree(await create_exclusive(await mission_kernel.open_workspace(root / "lib")))


async def test_outside_git_a_started_mission_refuses_creation_and_first_play(mission_workspace):
    first, second = [await create_exclusive(mission_workspace) for _ in range(2)]
    await first.play()
    await first.pause()
    with expect_error("checkout-busy"):
        await create_exclusive(mission_workspace)
    with expect_error("checkout-busy"):
        await second.play()
    assert (await second.play(share_checkout=True)).run_state == "running"
    assert (await first.play()).run_state == "running"


async def test_of_two_concurrent_first_plays_one_is_refused(mission_workspace):
    missions = [await create_exclusive(mission_workspace) for _ in range(2)]
    error_codes = []

    async def play_mission(mission):
        try:
            await mission.play()
        except Conflict as error:
            error_codes.append(error.code)

    async with trio.open_nursery() as nursery:
        for mission in missions:
            nursery.start_soon(play_mission, mission)
    assert error_codes == ["checkout-busy"]


async def test_a_preexisting_coordinator_is_not_moved(project, mission_runtime):
    await (await project.create_mission("Go.")).play()
    session = mission_runtime.add_session(project.directory)
    with pytest.raises(Conflict, match="existing conversation"):
        await create_exclusive(project, coordinator_session_id=session.id)
