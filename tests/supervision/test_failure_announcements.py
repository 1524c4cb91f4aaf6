"""Every way in which a mission can get stuck is retried or announced."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond import Budget, Settings
from missiond.common.settings import Webhook
from missiond.journal.store import Append, Commit
from missiond.runtime.interface import RuntimeRequestError
from missiond.services.control.controls import Controls
from missiond.services.notifications.webhooks import Webhooks
from missiond_protocol.errors import Unavailable
from tests.supervision.test_activity import get_actor_states, list_recoveries
from tests.supervision.test_stalls import get_stall_causes
from tests.support.missions import expect_error, report_as

WITH_A_WEBHOOK = Settings(webhooks=[Webhook(url="http://127.0.0.1:1/")])
"""The tests that use it replace the delivery, so nothing is posted."""


async def test_a_play_that_stays_pending(mission_runtime, mission_workspace, announcements):
    mission = await mission_workspace.create_mission("Port the parser")
    mission_runtime.faults.fail("send", times=1)
    with expect_error("control-pending"):
        await mission.play(request_id="go")
    await trio.sleep(61)
    assert [stall.cause for stall in (await mission.activity()).stalls] == ["undelivered"]
    assert [each.kind for each in announcements] == ["stalled"]

    await mission.play(request_id="go")
    await wait_all_tasks_blocked()
    assert (await mission.activity()).stalls == []


async def test_a_loop_under_a_play_whose_reply_was_lost(mission_runtime, mission_workspace):
    mission = await mission_workspace.create_mission("Port the parser")
    mission_runtime.faults.lose_reply("send", times=1)
    with expect_error("control-pending"):
        await mission.play()
    await trio.sleep(1)
    mission_runtime[mission.coordinator].use_tool(times=25)
    await trio.sleep(601)
    assert (await mission.snapshot()).pause_reason == "loop"


async def test_a_report_that_cannot_reach_the_coordinator(
    mission_kernel, mission_runtime, coordinator_client
):
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    mission_runtime[coordinator_client.id].finish()
    fault = mission_runtime.faults.fail("send")
    await report_as(mission_kernel, specialist.id)
    specialist.finish()
    assert await get_stall_causes(coordinator_client, after=59) == []
    assert await get_stall_causes(coordinator_client, after=1) == ["undelivered"]
    fault.heal()
    assert await get_stall_causes(coordinator_client, after=30) == []


async def test_an_assignment_that_was_never_sent_is_the_coordinators_to_repeat(mission_runtime, start):
    coordinator_client = await start(nudges=1)
    mission_runtime.faults.fail("send", times=1)
    with expect_error("dispatch-pending"):
        await coordinator_client.dispatch("docs")
    mission_runtime[coordinator_client.id].finish()
    assert await get_actor_states(coordinator_client) == ["idle-without-report", "idle"]
    with expect_error("recovery-conflict"):
        await coordinator_client.mission.recover("docs")

    await trio.sleep(61)
    specialist = mission_runtime[(await coordinator_client.mission.snapshot()).task("docs").actor_session_id]
    (nudge,) = list_recoveries(mission_runtime[coordinator_client.id])
    assert ("may not have reached their specialist: docs" in nudge.text, specialist.received) == (True, [])


async def test_a_question_dismissed_in_the_runtime(mission_runtime, coordinator_client):
    coordinator = mission_runtime[coordinator_client.id]
    coordinator.ask()
    await trio.sleep(10)
    coordinator.interrupt()
    assert await get_stall_causes(coordinator_client, after=62) == ["idle"]


async def test_minutes_count_again_after_a_dismissed_question(mission_runtime, start):
    coordinator_client = await start(budget=Budget(minutes=1))
    form = mission_runtime[coordinator_client.id].ask()
    await trio.sleep(10)
    form.dismiss()
    await trio.sleep(62)
    assert (await coordinator_client.mission.snapshot()).pause_reason == "budget"


@pytest.mark.parametrize("leave", [lambda root: root.start_shell(), lambda root: root.move("/elsewhere")])
async def test_an_idle_coordinator_that_left_a_server_running_or_moved(
    mission_runtime, coordinator_client, leave
):
    leave(mission_runtime[coordinator_client.id])
    mission_runtime[coordinator_client.id].finish()
    assert await get_stall_causes(coordinator_client, after=1_799) == []
    assert await get_stall_causes(coordinator_client, after=1) == ["silent"]


async def test_a_family_that_cannot_be_read(mission_runtime, coordinator_client):
    mission_runtime.faults.fail("list_children")
    mission_runtime.drop_stream()
    assert await get_stall_causes(coordinator_client, after=301) == ["runtime"]


async def test_a_budget_pause_that_reaches_nobody(mission_runtime, start, announcements):
    coordinator_client = await start(budget=Budget(tokens=1))
    mission_runtime.faults.fail("interrupt")
    mission_runtime[coordinator_client.id].spend(tokens=2)
    await trio.sleep(3_600)
    assert [each.kind for each in announcements] == ["paused", "halt-incomplete"]
    assert coordinator_client.id in announcements[1].text


async def test_a_held_answer_that_the_runtime_refuses_is_asked_for_again(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client
):
    form = mission_runtime[coordinator_client.id].ask()
    await wait_all_tasks_blocked()
    away = mission_runtime.faults.fail("events")
    await mission_kernel.restart()
    assert (await mission_workspace.answer(form.id, {"q0": "No such option"})).delivery == "waiting"
    mission_runtime.faults.fail("answer_form", error=RuntimeRequestError("That is not an option."))
    away.heal()
    await trio.sleep(60)
    assert [(item.id, item.state) for item in await mission_workspace.attention()] == [(form.id, "open")]


@pytest.mark.parametrize("mission_settings", [WITH_A_WEBHOOK])
async def test_a_delivery_that_crashes_sets_off_no_chain_of_announcements(
    mission_kernel, coordinator_client, announcements, monkeypatch
):
    attempts = []

    async def crash(self, webhook, announcement):
        attempts.append(announcement.id)
        if len(attempts) < 50:
            raise ZeroDivisionError

    monkeypatch.setattr(Webhooks, "deliver", crash)
    await coordinator_client.finish()
    await trio.sleep(600)
    assert ([each.kind for each in announcements], len(attempts)) == (["finished"], 1)


async def test_a_damaged_mission_is_announced_and_its_budget_still_holds(
    mission_kernel, mission_runtime, mission_workspace, start, monkeypatch
):
    coordinator_client = await start(budget=Budget(tokens=10))
    damage = Append(
        coordinator_client.mission.id, (await coordinator_client.mission.snapshot()).revision + 1, b"not json"
    )
    mission_kernel.store.commit([Commit(mission_workspace.id, [damage])])
    notified = []

    async def deliver(self, webhook, announcement):
        notified.append(announcement.kind)

    monkeypatch.setattr(Webhooks, "deliver", deliver)
    await mission_kernel.restart(WITH_A_WEBHOOK)
    mission_runtime[coordinator_client.id].spend(tokens=11)
    await trio.sleep(10)
    assert (notified, mission_runtime.busy) == (["failing", "paused"], [])


async def test_a_final_report_that_landed_unconfirmed_is_announced(
    mission_kernel, coordinator_client, announcements
):
    mission_kernel.store.loses_acknowledgements = True
    with expect_error("journal-unavailable"):
        await coordinator_client.finish()
    mission_kernel.store.loses_acknowledgements = False
    await trio.sleep(60)
    assert [each.kind for each in announcements] == ["finished"]


async def test_a_budget_pause_that_fails_is_retried(start, mission_runtime, monkeypatch):
    client, execute = await start(budget=Budget(cost=1)), Controls.execute

    errors = [Unavailable("journal-unavailable", "The disk is full.")]

    async def fail_once(*arguments):
        if errors:
            raise errors.pop()
        await execute(*arguments)

    monkeypatch.setattr(Controls, "execute", fail_once)
    mission_runtime[client.id].spend(cost=2)
    await trio.sleep(2)
    assert (await client.mission.snapshot()).pause_reason == "budget"


async def test_a_stop_that_keeps_crashing_is_shown_until_it_succeeds(
    coordinator_client, announcements, monkeypatch
):
    mission = coordinator_client.mission
    with monkeypatch.context() as patch:
        patch.setattr("missiond.actors.root.run_halt", lambda *_: 1 / 0)
        with expect_error("control-pending"):
            await mission.stop()
        for _ in range(5):
            await trio.sleep(70)
            assert "keeps crashing" in (await mission.activity()).failing
    assert ("failing", mission.id) in [(each.kind, each.mission_id) for each in announcements]
    await trio.sleep(100)
    assert (await mission.snapshot()).control.complete
    assert (await mission.activity()).failing is None
