"""A task is not completed while its family works, and the coordinator receives the real result."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.missions.test_on_opencode import declare, open_kernel_on, play
from tests.support.missions import report_as


@pytest.fixture
async def worker(mission_runtime, coordinator_client):
    session = mission_runtime[coordinator_client.id].launch(
        (await coordinator_client.delegate("lexer"))["assignmentPrompt"]
    )
    await coordinator_client.delegate("parser", blockedBy=["lexer"])
    return session


async def get_late_results(coordinator):
    await trio.sleep(5)
    texts = [item.text for item in (*coordinator.received, *coordinator.inbox)]
    return [text for text in texts if text.startswith("The background work of task lexer")]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("job_kind", ["shell", "subagent"])
async def test_completed_is_refused_and_the_late_answer_arrives_once(
    mission_kernel, mission_runtime, coordinator_client, worker, job_kind, restarts
):
    coordinator = mission_runtime[coordinator_client.id]
    end_job = worker.start_shell("pytest").exit if job_kind == "shell" else worker.launch().finish
    worker.finish("The tests are running.")
    async with coordinator_client.expect_rejection("task-still-running"):
        await coordinator_client.report_subagent_task("lexer")
    coordinator.finish()
    assert (await get_late_results(coordinator), (await coordinator_client.get_statuses())["parser"]) == (
        [],
        "blocked",
    )

    if restarts:
        mission_kernel.crash()
    end_job()
    worker.finish("3 tests <failed>.")
    if restarts:
        await mission_kernel.restart()
    (text,) = await get_late_results(coordinator)
    assert ("3 tests &lt;failed&gt;." in text, coordinator.active) == (True, True)


async def test_completed_is_refused_until_the_coordinator_has_read_the_late_answer(
    mission_runtime, coordinator_client, worker
):
    coordinator, shell = mission_runtime[coordinator_client.id], worker.start_shell("pytest")
    worker.finish("The tests are running.")
    await wait_all_tasks_blocked()
    shell.exit()
    worker.finish("The tests pass.")
    for delay_s in (0, 5):
        await trio.sleep(delay_s)
        async with coordinator_client.expect_rejection("task-still-running"):
            await coordinator_client.report_subagent_task("lexer")
    coordinator.step()
    await wait_all_tasks_blocked()
    assert (await coordinator_client.report_subagent_task("lexer"))["frontier"] == ["parser"]


async def test_leave_running_is_recorded_and_the_answer_still_arrives(
    mission_runtime, coordinator_client, worker
):
    shell = worker.start_shell("npm run dev")
    worker.finish("The server is up.")
    await wait_all_tasks_blocked()
    await coordinator_client.report_subagent_task("lexer", leaveRunning=True)
    assert (await coordinator_client.report_subagent_task("lexer", leaveRunning=True))[
        "disposition"
    ] == "existing"
    assert (
        f"shell {shell.id}" in (await coordinator_client.mission.snapshot()).task("lexer").report.evidence[0]
    )
    shell.exit()
    worker.finish("The server crashed.")
    (text,) = await get_late_results(mission_runtime[coordinator_client.id])
    assert "mission_revise" in text


async def test_a_report_that_overtakes_the_end_of_the_turn_is_accepted(coordinator_client, worker):
    await wait_all_tasks_blocked()
    worker.finish()
    assert (await coordinator_client.report_subagent_task("lexer"))["disposition"] == "reported"


async def test_a_failure_is_accepted_while_the_family_works(coordinator_client, worker):
    await wait_all_tasks_blocked()
    assert (await coordinator_client.report_subagent_task("lexer", "failed"))["disposition"] == "reported"


async def test_nothing_is_forwarded_during_a_pause(mission_runtime, coordinator_client, worker):
    worker.launch()
    worker.finish("Started.")
    async with coordinator_client.expect_rejection("task-still-running"):
        await coordinator_client.report_subagent_task("lexer")
    await coordinator_client.mission.pause()
    assert (await get_late_results(mission_runtime[coordinator_client.id]), mission_runtime.busy) == ([], [])
    await coordinator_client.mission.play()
    (text,) = await get_late_results(mission_runtime[coordinator_client.id])
    assert f"sessionID {worker.id}" in text


async def test_a_specialist_cannot_complete_while_its_own_shell_runs(
    mission_kernel, mission_runtime, coordinator_client
):
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    shell = specialist.start_shell("make docs")
    async with coordinator_client.expect_rejection("task-still-running"):
        await report_as(mission_kernel, specialist.id)
    shell.exit()
    await wait_all_tasks_blocked()
    assert (await report_as(mission_kernel, specialist.id))["disposition"] == "reported"


async def test_on_opencode_the_coordinator_learns_that_background_tests_failed(
    opencode_server, scripted_model, tmp_path
):
    error_codes = []

    async def script(turn):
        if turn.parent_id and "<mission-task" in turn.input:
            command = "until test -e release; do sleep 0.05; done; echo 3 failed; exit 1"
            await turn.call("shell", command=command, background=True)
            return "The tests are running."
        if turn.parent_id:
            return "Three tests failed." if "3 failed" in turn.input else turn.input
        if "Three tests failed." in turn.input:
            await turn.call("mission_report", taskKey="lexer", outcome="failed", summary="Tests fail.")
            await turn.call("mission_report", final=True, outcome="failed", summary="Tests fail.")
            return None
        await turn.subagent((await declare(turn, "lexer"))["assignmentPrompt"])
        error_codes.append(
            await turn.call("mission_report", taskKey="lexer", outcome="completed", summary="Done.")
        )
        (tmp_path / "release").touch()
        return "Waiting."

    scripted_model.script = script
    async with open_kernel_on(opencode_server, tmp_path) as kernel:
        finished = await (await play(await kernel.open_workspace(tmp_path))).wait()
    assert "cannot be completed yet" in str(error_codes[0])
    assert (finished.status, finished.task("lexer").status) == ("failed", "failed")
