import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.support.missions import expect_error, report_as


def list_notifications(session):
    return [
        item for item in (*session.received, *session.inbox) if item.marker and item.marker.kind == "report"
    ]


async def test_a_subagent_report_never_changes_and_notifies_nobody(mission_runtime, coordinator_client):
    await coordinator_client.delegate("lexer")
    await coordinator_client.report_subagent_task("lexer")
    assert (await coordinator_client.report_subagent_task("lexer"))["disposition"] == "existing"
    async with coordinator_client.expect_rejection("request-conflict"):
        await coordinator_client.report_subagent_task("lexer", "failed")
    (report,) = (await coordinator_client.mission.snapshot()).reports
    assert (report.delivery, report.notification_status) == ("coordinator-readout", None)
    assert list_notifications(mission_runtime[coordinator_client.id]) == []


async def test_a_subagent_report_needs_a_running_mission_and_a_live_native_task(coordinator_client):
    await coordinator_client.delegate("retired")
    await coordinator_client.retire("retired")
    await coordinator_client.delegate("lexer")
    await coordinator_client.dispatch("docs")
    for key, code in [
        ("retired", "task-withdrawn"),
        ("docs", "task-not-dispatched"),
        ("nowhere", "task-not-found"),
        (None, "task-key-required"),
    ]:
        async with coordinator_client.expect_rejection(code):
            await coordinator_client.report_subagent_task(key)
    await coordinator_client.mission.pause()
    async with coordinator_client.expect_rejection(
        "mission-not-running", "The mission is paused. No work is done until a person plays it."
    ):
        await coordinator_client.report_subagent_task("lexer")


def make_nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("artifact", "code"),
    [
        ({"text": "é" * 50_000}, "invalid-report-contract"),
        (make_nested(40), "invalid-report-contract"),
        (make_nested(100_000), "invalid-input"),
    ],
    ids=["long", "deep", "bottomless"],
)
async def test_an_artifact_has_limits(coordinator_client, artifact, code):
    await coordinator_client.delegate("lexer")
    async with coordinator_client.expect_rejection(code):
        await coordinator_client.report_subagent_task("lexer", artifact=artifact)


async def test_a_specialists_first_report_stands_and_is_notified_once(
    mission_kernel, mission_runtime, coordinator_client
):
    specialist = await coordinator_client.dispatch("docs")
    assert (await report_as(mission_kernel, specialist, summary="First."))["disposition"] == "reported"
    assert (await report_as(mission_kernel, specialist, "failed"))["disposition"] == "existing"
    seen = await coordinator_client.mission.wait(lambda now: now.reports[0].notification_status == "admitted")
    assert (seen.task("docs").status, seen.task("docs").report.summary) == ("completed", "First.")
    (notified,) = list_notifications(mission_runtime[coordinator_client.id])
    assert "First." in notified.text


async def test_a_specialist_reports_only_its_own_tasks(mission_kernel, coordinator_client):
    specialist = await coordinator_client.dispatch("docs")
    await coordinator_client.dispatch("more-docs", targetSessionID=specialist)
    await coordinator_client.dispatch("tests")
    await coordinator_client.delegate("lexer")
    for key, code in [
        (None, "task-key-required"),
        ("tests", "task-not-found"),
        ("lexer", "task-not-dispatched"),
    ]:
        async with coordinator_client.expect_rejection(code):
            await report_as(mission_kernel, specialist, taskKey=key)
    async with coordinator_client.expect_rejection("coordinator-only"):
        await report_as(mission_kernel, specialist, final=True)
    await report_as(mission_kernel, specialist, taskKey="docs")
    assert (await report_as(mission_kernel, specialist))["tasks"][0]["key"] == "more-docs"


@pytest.mark.parametrize("fault", ["fail", "lose_reply"])
async def test_a_notification_is_retried_under_one_id(
    mission_kernel, mission_runtime, coordinator_client, fault
):
    specialist = await coordinator_client.dispatch("docs")
    getattr(mission_runtime.faults, fault)("send", session=coordinator_client.id, times=8)
    await report_as(mission_kernel, specialist)
    assert (await coordinator_client.mission.snapshot()).reports[0].notification_status == "pending"
    await coordinator_client.mission.wait(lambda now: now.reports[0].notification_status == "admitted")
    assert len(list_notifications(mission_runtime[coordinator_client.id])) == 1
    *_, last_but_one, last = mission_runtime.calls_to("send", coordinator_client.id)
    assert last.at - last_but_one.at == 30


async def test_a_hung_coordinator_starves_no_other(mission_kernel, mission_runtime, start):
    stuck, sound = await start(), await start()
    mission_runtime.faults.hang("send", session=stuck.id)
    for coordinator_client in (stuck, sound):
        await report_as(mission_kernel, await coordinator_client.dispatch("docs"))
    await wait_all_tasks_blocked()
    assert [
        len(list_notifications(mission_runtime[coordinator_client.id]))
        for coordinator_client in (stuck, sound)
    ] == [0, 1]


async def test_a_report_during_a_pause_waits_for_play(mission_kernel, mission_runtime, coordinator_client):
    specialist = await coordinator_client.dispatch("docs")
    await coordinator_client.mission.pause()
    await report_as(mission_kernel, specialist)
    await mission_kernel.restart()
    await trio.sleep(3_600)
    assert (list_notifications(mission_runtime[coordinator_client.id]), mission_runtime.busy) == ([], [])
    await coordinator_client.mission.play()
    await coordinator_client.mission.wait(lambda now: now.reports[0].notification_status == "admitted")
    assert len(list_notifications(mission_runtime[coordinator_client.id])) == 1


async def test_a_report_that_cannot_be_stored_fails_and_sends_nothing(
    mission_kernel, mission_runtime, coordinator_client
):
    specialist = await coordinator_client.dispatch("docs")
    await wait_all_tasks_blocked()
    mission_kernel.store.cut_off = True
    with expect_error("journal-unavailable"):
        await report_as(mission_kernel, specialist)
    await trio.sleep(10)
    assert list_notifications(mission_runtime[coordinator_client.id]) == []
    mission_kernel.store.cut_off = False
    assert (await report_as(mission_kernel, specialist))["disposition"] == "reported"


async def test_a_late_report_clears_the_outstanding_report_and_unblocks_nothing(
    mission_kernel, mission_runtime, coordinator_client
):
    specialist = await coordinator_client.dispatch("docs")
    assert (await coordinator_client.retire("docs"))["tasks"][0]["outstandingExecution"]
    async with coordinator_client.expect_rejection("outstanding-execution"):
        await coordinator_client.finish("failed")
    await report_as(mission_kernel, specialist)
    await wait_all_tasks_blocked()
    task = (await coordinator_client.mission.snapshot()).task("docs")
    assert (task.status, task.report, task.outstanding_execution) == ("withdrawn", None, False)
    assert [report.late for report in task.late_reports] == [True]
    assert "late" in list_notifications(mission_runtime[coordinator_client.id])[0].text.lower()
    assert (await coordinator_client.finish())["status"] == "completed"


async def test_a_late_report_after_stop_is_kept_and_wakes_nobody(
    mission_kernel, mission_runtime, coordinator_client
):
    specialist = await coordinator_client.dispatch("docs")
    await coordinator_client.mission.stop()
    await trio.sleep(600)
    await report_as(mission_kernel, specialist)
    await trio.sleep(600)
    assert [report.late for report in (await coordinator_client.mission.snapshot()).reports] == [True]
    assert (list_notifications(mission_runtime[coordinator_client.id]), mission_runtime.busy) == ([], [])


async def test_a_vanished_specialist_owes_nothing(mission_runtime, coordinator_client):
    specialist = await coordinator_client.dispatch("docs")
    await coordinator_client.retire("docs")
    mission_runtime[specialist].delete()
    assert (await coordinator_client.finish())["disposition"] == "finished"


async def test_only_a_final_report_ends_the_mission(coordinator_client):
    await coordinator_client.delegate("lexer")
    async with coordinator_client.expect_rejection(
        "open-tasks",
        "These tasks are not completed: lexer (ready). "
        "Complete them, retire them with mission_revise, or finish as failed.",
    ):
        await coordinator_client.finish()
    async with coordinator_client.expect_rejection("invalid-final-outcome"):
        await coordinator_client.finish("blocked")
    assert (await coordinator_client.finish("failed"))["disposition"] == "finished"
    assert (await coordinator_client.finish())["disposition"] == "existing"
    ended = await coordinator_client.mission.wait()
    assert (ended.status, ended.summary) == ("failed", "All done.")
    assert (await coordinator_client.mission.stop()).status == "failed"
