import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.support.missions import expect_error, report_as


async def get_actor_states(coordinator_client):
    await wait_all_tasks_blocked()
    return [actor.state for actor in (await coordinator_client.mission.activity()).actors]


def list_recoveries(session):
    return [
        item for item in (*session.received, *session.inbox) if item.marker and item.marker.kind == "recovery"
    ]


async def test_an_actor_has_the_first_state_that_fits(
    mission_kernel, mission_runtime, coordinator_client, tmp_path
):
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    mission_runtime[coordinator_client.id].finish()
    assert await get_actor_states(coordinator_client) == ["idle", "running"]

    child = specialist.launch()
    form, request = child.ask(), child.launch().ask_permission()
    assert await get_actor_states(coordinator_client) == ["idle", "permission"]
    request.decide("once")
    assert await get_actor_states(coordinator_client) == ["idle", "form"]
    form.reply({"q0": "This one"})
    specialist.finish()
    assert await get_actor_states(coordinator_client) == ["idle", "background"]
    for member in reversed(specialist.family):
        member.finish()
    shell = specialist.start_shell()
    assert await get_actor_states(coordinator_client) == ["idle", "background"]
    shell.exit()
    specialist.finish()
    assert await get_actor_states(coordinator_client) == ["idle", "idle-without-report"]

    await report_as(mission_kernel, specialist.id)
    await wait_all_tasks_blocked()
    mission_runtime[coordinator_client.id].finish()
    assert await get_actor_states(coordinator_client) == ["idle-without-report", "idle"]
    specialist.move(str(tmp_path))
    assert (await get_actor_states(coordinator_client))[1] == "unknown"
    specialist.delete()
    assert (await get_actor_states(coordinator_client))[1] == "missing"


async def test_the_index_is_right_again_after_the_stream_drops(mission_runtime, coordinator_client):
    coordinator = mission_runtime[coordinator_client.id]
    ending, deleted = coordinator.grow([2])
    await wait_all_tasks_blocked()
    down = mission_runtime.faults.fail("events")
    mission_runtime.drop_stream()
    assert await get_actor_states(coordinator_client) == ["unknown"]
    ending.finish()
    deleted.delete()
    newcomer, grandchild = coordinator.grow([1, 1])
    grandchild.ask()
    down.heal()
    await trio.sleep(5)
    activity = await coordinator_client.mission.activity()
    assert {session.session_id: session.active for session in activity.sessions} == {
        coordinator_client.id: True,
        ending.id: False,
        newcomer.id: True,
        grandchild.id: True,
    }
    assert [item.session_id for item in await coordinator_client.mission.attention()] == [grandchild.id]


@pytest.mark.parametrize("missed", ["daemon down", "stream down"])
async def test_the_reason_of_a_turn_that_failed_unseen_is_read_back(
    mission_kernel, mission_runtime, coordinator_client, missed
):
    coordinator = mission_runtime[coordinator_client.id]
    coordinator.fail_turn("An earlier failure.")
    await trio.sleep(1)
    mission_runtime.go_away()
    coordinator.say()
    coordinator.fail_turn("The key is not valid.")
    if missed == "daemon down":
        await mission_kernel.restart()
    mission_runtime.come_back()
    await trio.sleep(10)
    activity = await coordinator_client.mission.activity()
    assert activity.sessions[0].failure == "The key is not valid."
    assert activity.stalls[0].detail.endswith("The key is not valid.")


async def test_a_failure_is_not_hidden_by_an_older_read(mission_runtime, coordinator_client):
    slow = mission_runtime.faults.delay_reply("get_session", seconds=1, times=1)
    mission_runtime.drop_stream()
    await slow.reached()
    mission_runtime[coordinator_client.id].fail_turn("The key is not valid.")
    await trio.sleep(5)
    assert (await coordinator_client.mission.activity()).sessions[0].failure == "The key is not valid."


async def test_a_family_that_was_deleted_unseen_is_not_shown(mission_runtime, coordinator_client):
    mission_runtime[coordinator_client.id].grow([2])
    await trio.sleep(1)
    mission_runtime.go_away()
    mission_runtime[coordinator_client.id].delete()
    mission_runtime.come_back()
    await trio.sleep(5)
    activity = await coordinator_client.mission.activity()
    assert (activity.actors[0].state, activity.sessions) == ("missing", [])


async def test_a_failed_turn_shows_its_reason_at_once(mission_runtime, coordinator_client):
    worker = mission_runtime[coordinator_client.id].launch(
        (await coordinator_client.delegate("lexer"))["assignmentPrompt"]
    )
    worker.fail_turn("The key is not valid.")
    await wait_all_tasks_blocked()
    assert (await coordinator_client.mission.activity()).tasks["lexer"].failure == "The key is not valid."


async def test_an_ended_missions_family_can_still_be_looked_at_and_is_then_let_go(
    mission_kernel, mission_runtime, coordinator_client
):
    worker = mission_runtime[coordinator_client.id].launch(
        (await coordinator_client.delegate("lexer"))["assignmentPrompt"]
    )
    worker.launch().spend(cost=2)
    await coordinator_client.mission.stop()
    await trio.sleep(1)
    assert mission_kernel.kernel.stats().indexed_sessions == 0
    task = (await coordinator_client.mission.activity()).tasks["lexer"]
    assert ([each.session_id for each in task.sessions], task.usage.cost) == ([worker.id], 2)
    assert (await coordinator_client.mission.conversation(worker.id)).messages
    with expect_error("session-not-found"):
        await coordinator_client.mission.conversation(mission_runtime.add_session(worker.directory).id)
    await trio.sleep(600)
    assert mission_kernel.kernel.stats().indexed_sessions == 0


async def test_recovery_sends_one_message_and_writes_no_event(mission_runtime, coordinator_client):
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    revision = (await coordinator_client.mission.snapshot()).revision
    for attempt in (1, 2):
        specialist.finish()
        await wait_all_tasks_blocked()
        await coordinator_client.mission.recover("docs")
        assert len(list_recoveries(specialist)) == attempt
    assert (await coordinator_client.mission.snapshot()).revision == revision
    await coordinator_client.delegate("lexer")
    with expect_error("recovery-conflict"):
        await coordinator_client.mission.recover("lexer")


@pytest.mark.parametrize(
    "stir", [lambda root: root.say(), lambda root: root.launch(), lambda root: root.start_shell()]
)
async def test_recovery_looks_again_just_before_it_sends(mission_runtime, coordinator_client, stir):
    coordinator = mission_runtime[coordinator_client.id]
    coordinator.finish()
    await wait_all_tasks_blocked()
    held = mission_runtime.faults.hang("set_environment")

    async def wake_concurrently():
        await held.reached()
        stir(coordinator)
        held.heal()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(wake_concurrently)
        with expect_error("recovery-busy"):
            await coordinator_client.mission.recover()
    assert list_recoveries(coordinator) == []


@pytest.mark.parametrize("read", ["list_active_sessions", "list_shells", "list_questions", "list_inbox"])
async def test_a_failed_read_authorises_no_recovery(mission_runtime, coordinator_client, read):
    mission_runtime[coordinator_client.id].finish()
    await wait_all_tasks_blocked()
    mission_runtime.faults.fail(read)
    with expect_error("recovery-unknown") as refused:
        await coordinator_client.mission.recover()
    assert "simulated" not in refused.value.message
    assert list_recoveries(mission_runtime[coordinator_client.id]) == []


@pytest.mark.parametrize("daemon_too", [False, True])
async def test_a_turn_that_a_restart_cut_short_gets_one_recovery(
    mission_kernel, mission_runtime, start, daemon_too
):
    working, resting = await start(), await start()
    specialist = mission_runtime[await working.dispatch("docs")]
    mission_runtime[working.id].finish()
    mission_runtime[resting.id].finish()
    await wait_all_tasks_blocked()
    if daemon_too:
        mission_kernel.crash()
    mission_runtime.restart()
    if daemon_too:
        await mission_kernel.restart()
    await trio.sleep(10)
    specialist.finish()
    await trio.sleep(3_600)
    assert [
        len(list_recoveries(mission_runtime[each])) for each in (specialist.id, working.id, resting.id)
    ] == [
        1,
        0,
        0,
    ]


async def test_what_a_service_resumes_by_itself_is_tracked_and_not_replaced(
    mission_runtime, coordinator_client
):
    coordinator = mission_runtime[coordinator_client.id]
    child = coordinator.launch((await coordinator_client.delegate("lexer"))["assignmentPrompt"])
    coordinator.finish()
    await wait_all_tasks_blocked()
    mission_runtime.restart(resume=True)
    await trio.sleep(120)
    assert (
        await get_actor_states(coordinator_client),
        mission_runtime.busy,
        list_recoveries(coordinator),
    ) == (
        ["background"],
        [child],
        [],
    )
    assert (await coordinator_client.mission.activity()).tasks["lexer"].active
    assert mission_runtime.offers_tools(coordinator.directory)
