import time
from contextlib import asynccontextmanager

from missiond import open_kernel
from missiond.runtime.opencode import OpenCode
from missiond_protocol.api.schedules import Clock
from tests.schedules.support import DAY, create_schedule, deliver, start_schedule
from tests.worktrees.support import make_repository, run_git


@asynccontextmanager
async def open_project(server, tmp_path, days_later=0):
    def clock():
        return int((time.time() + days_later * DAY) * 1_000)

    (tmp_path / "project").mkdir(exist_ok=True)
    runtime = OpenCode(server.url, server.password)
    async with open_kernel(tmp_path / "data", runtime=runtime, clock=clock) as kernel:
        yield await kernel.open_workspace(tmp_path / "project")


async def report(turn):
    await turn.call("mission_report", final=True, outcome="completed", summary="All is well.")


async def test_a_due_run_runs_with_nobody_asking(opencode_server, scripted_model, tmp_path):
    async def script(turn):
        if turn.parent_id:
            await turn.call("shell", command="echo checked > result.txt")
        else:
            await turn.subagent("Run the check.")
            await report(turn)

    scripted_model.script = script
    async with open_project(opencode_server, tmp_path) as workspace:
        in_half_a_day = time.strftime("%H:%M", time.gmtime(time.time() + DAY / 2))
        schedule = await create_schedule(workspace, clock=Clock(time=in_half_a_day, zone="UTC"))
        await schedule.control("play")
    async with open_project(opencode_server, tmp_path, days_later=1) as schedule.workspace:
        last = await scripted_model.wait_for_request(lambda request: len(request.tool_results) == 2)
        result = await schedule.wait_for_result()
        passage = await (await schedule.workspace.mission(result.mission_id)).snapshot()
    assert (result.trigger, result.outcome, passage.summary) == ("due", "completed", "All is well.")
    assert "Check the build." in last.inputs[0]
    assert not {"mission_prepare", "mission_interrupt"} & set(last.tools)
    assert (tmp_path / "project/result.txt").read_text() == "checked\n"


async def test_a_watched_conversation_reaches_each_run_once(opencode_server, scripted_model, tmp_path):
    starts = []

    async def script(turn):
        if "Check the build." in turn.input:
            starts.append(turn.input)
            await report(turn)
        else:
            await turn.say("The linker is at fault.")

    async def has_answered(conversation):
        async with conversation.signals() as signals:
            while not any(
                message.role == "assistant" and message.finished
                for message in (await conversation.conversation()).messages
            ):
                await anext(signals)

    scripted_model.script = script
    async with open_project(opencode_server, tmp_path) as workspace:
        conversation = await workspace.create_mission("Talk.")
        await conversation.play()
        await has_answered(conversation)
        schedule = await create_schedule(workspace, watched_conversation_ids=[conversation.coordinator])
        assert [(await schedule.run()).outcome for _ in "12"] == ["completed"] * 2
    assert "The linker is at fault." in starts[0]
    assert "linker" not in starts[1]
    assert "Nothing new." in starts[1]


async def test_a_run_that_never_reports_is_settled_and_stopped(opencode_server, scripted_model, tmp_path):
    scripted_model.script = lambda turn: turn.say("Nothing to do.")
    async with open_project(opencode_server, tmp_path) as workspace:
        result = await (await create_schedule(workspace)).run()
        passage = await (await workspace.mission(result.mission_id)).snapshot()
    assert (result.outcome, result.reason, passage.status) == ("ended-without-report", None, "stopped")


async def test_a_moved_ref_and_a_signed_request_each_reach_a_run(opencode_server, scripted_model, tmp_path):
    scripted_model.script = report
    repository = tmp_path / "project"
    make_repository(repository)
    async with open_project(opencode_server, tmp_path) as workspace:
        schedules = [
            await start_schedule(workspace, refs=["main"]),
            await start_schedule(workspace, http=True),
        ]
        run_git(repository, "commit", "--allow-empty", "-m", "Move the ref")
        assert await deliver(schedules[1], b'{"action": "opened"}') == "queued"
        results = [
            (await each.wait_until(lambda seen: seen.latest_result)).latest_result for each in schedules
        ]
    assert [(result.trigger, result.outcome) for result in results] == [("event", "completed")] * 2
    start_texts = {request.inputs[0] for request in scripted_model.requests}
    for event_text in (run_git(repository, "rev-parse", "main"), '{"action": "opened"}'):
        assert sum(event_text in text for text in start_texts) == 1
