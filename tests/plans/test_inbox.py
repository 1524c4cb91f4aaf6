"""The inbox entries of a plan that waits for a user."""

from missiond.display.inbox import describe_entry, get_command
from tests.plans.support import make_task


async def test_a_held_plan_and_a_dispatch_fault_are_listed(run_plan, root, mission_workspace):
    run = await run_plan(make_task("writer", checks=["no-such-program"]), approve_plan=True)
    assert [get_command(entry) for entry in await mission_workspace.get_inbox()] == ["approve"]
    await run.mission.approve_plan()
    await run.mission.wait(lambda mission: mission.task("writer").status == "queued")
    assert await mission_workspace.get_inbox() == []
    await run.answer("writer")
    (entry,) = await mission_workspace.get_inbox()
    assert "no-such-program" in describe_entry(entry)
