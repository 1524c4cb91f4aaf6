import msgspec
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond.journal.journal import Journal
from missiond.services.supervision.answer_provenance import ANSWER_RECORDS
from missiond_protocol.api.people import Answer
from missiond_protocol.conversation import FormField
from tests.supervision.test_activity import list_recoveries
from tests.support.missions import expect_error

ADDRESS = "https://example.invalid/login?state=1"


async def list_waiting(workspace):
    await trio.sleep(5)
    return [(item.kind, item.state) for item in await workspace.attention()]


async def test_questions_from_any_depth_are_listed_and_answered(
    mission_runtime, mission_workspace, coordinator_client
):
    worker = mission_runtime[coordinator_client.id].launch(
        (await coordinator_client.delegate("lexer"))["assignmentPrompt"]
    )
    grandchild = worker.launch(title="Helper")
    form, request = grandchild.ask("Tabs?"), worker.ask_permission()
    unrelated_session = mission_runtime.add_session(mission_workspace.directory)
    unrelated_session.say()
    unrelated_session.ask()
    await wait_all_tasks_blocked()
    first, second = await mission_workspace.attention()
    assert (first.id, first.asker, first.task_key, second.id) == (form.id, "Helper", "lexer", request.id)

    with expect_error("invalid-answer"):
        await mission_workspace.answer(form.id, {"wrong": "Yes"})
    with expect_error("invalid-input"):
        await mission_workspace.answer(request.id, {"q0": "Yes"})
    await mission_workspace.answer(form.id, {"q0": "Yes"})
    await mission_workspace.decide(request.id, "once")
    assert (form.answer, request.decision, await list_waiting(mission_workspace)) == (
        {"q0": "Yes"},
        "once",
        [],
    )
    with expect_error("attention-not-found"):
        await mission_workspace.answer(form.id, {"q0": "No"})


@pytest.mark.parametrize("drop", ["restart", "unload"])
async def test_the_mornings_answer_reaches_the_root_once(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client, drop
):
    coordinator = mission_runtime[coordinator_client.id]
    form = coordinator.launch(title="Helper", background=False).ask("Tabs or spaces?")
    await wait_all_tasks_blocked()
    if drop == "restart":
        mission_runtime.restart()
    else:
        mission_runtime.unload_location(coordinator.directory)
        for member in reversed(coordinator.family):
            member.finish()
    await trio.sleep(8 * 3_600)
    await mission_kernel.restart()
    assert (await list_waiting(mission_workspace), mission_runtime.busy) == ([("form", "kept")], [])

    mission_runtime.faults.lose_reply("send", times=1)
    await mission_workspace.answer(form.id, {"q0": "Spaces"})
    assert await list_waiting(mission_workspace) == []
    (answer,) = list_recoveries(coordinator)
    assert all(word in answer.text for word in ("Helper", "Tabs or spaces?", "Spaces"))
    assert coordinator.active


async def test_the_answer_to_a_kept_question_reaches_a_turn_that_has_begun(
    mission_runtime, mission_workspace, coordinator_client
):
    coordinator = mission_runtime[coordinator_client.id]
    form = coordinator.ask()
    await wait_all_tasks_blocked()
    await coordinator_client.mission.pause()
    await coordinator_client.mission.play()
    assert [item.asker for item in await mission_workspace.attention()] == ["The coordinator"]

    await mission_workspace.answer(form.id, {"q0": "Yes"})
    coordinator.step()

    assert not coordinator.inbox


async def test_a_dropped_permission_request_expires_and_is_never_granted(
    mission_runtime, mission_workspace, coordinator_client
):
    request = mission_runtime[coordinator_client.id].launch().ask_permission()
    await wait_all_tasks_blocked()
    mission_runtime.restart()
    assert await list_waiting(mission_workspace) == [("permission", "expired")]
    with expect_error("permission-expired"):
        await mission_workspace.decide(request.id, "once")
    assert (await mission_workspace.decide(request.id, "reject")).delivery == "dismissed"


async def test_pause_keeps_a_question_whose_answer_waits_for_play_and_stop_drops_it(
    mission_runtime, mission_workspace, coordinator_client
):
    coordinator = mission_runtime[coordinator_client.id]
    answered, _ = coordinator.ask(), coordinator.launch().ask()
    await wait_all_tasks_blocked()
    await coordinator_client.mission.pause()
    assert await list_waiting(mission_workspace) == [("form", "kept")] * 2
    assert (await mission_workspace.answer(answered.id, {"q0": "Yes"})).delivery == "waiting"
    assert (await list_waiting(mission_workspace), list_recoveries(coordinator)) == ([("form", "kept")], [])

    await coordinator_client.mission.play()
    assert (await list_waiting(mission_workspace), len(list_recoveries(coordinator))) == (
        [("form", "kept")],
        1,
    )
    await coordinator_client.mission.stop()
    assert await list_waiting(mission_workspace) == []


@pytest.mark.parametrize("failed_reads", [0, 2])
async def test_a_question_settled_in_the_runtime_is_not_kept(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client, failed_reads
):
    first, second = mission_runtime[coordinator_client.id].grow([2])
    dismissed, answered = first.ask(), second.ask()
    await trio.sleep(10)
    dismissed.dismiss()
    assert await list_waiting(mission_workspace) == [("form", "open")]
    mission_kernel.crash()
    answered.reply({"q0": "Yes"})
    if failed_reads:
        mission_runtime.faults.fail("read_transcript", session=second.id, times=failed_reads)
    await mission_kernel.restart()
    assert await list_waiting(mission_workspace) == []


@pytest.mark.parametrize("seconds_out_of_step", [1, 600])
async def test_a_question_is_not_taken_for_dropped_while_that_is_unknown(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client, seconds_out_of_step
):
    form = mission_runtime[coordinator_client.id].launch().ask()
    await wait_all_tasks_blocked()
    back_at = trio.current_time() + seconds_out_of_step
    mission_runtime.faults.fail("events", when=lambda: trio.current_time() < back_at)
    await mission_kernel.restart()
    assert [item.state for item in await mission_workspace.attention()] == ["open"]
    await mission_workspace.answer(form.id, {"q0": "Yes"})
    await form.ended.wait()
    assert (form.answer, list_recoveries(mission_runtime[coordinator_client.id])) == ({"q0": "Yes"}, [])


async def test_the_tools_are_on_offer_before_an_answer_wakes_a_model(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client
):
    form = mission_runtime[coordinator_client.id].ask()
    await wait_all_tasks_blocked()
    mission_runtime.faults.delay("offer_tools", seconds=3)
    await mission_kernel.restart()
    await mission_workspace.answer(form.id, {"q0": "Yes"})
    assert mission_runtime.offers_tools(mission_workspace.directory)


@pytest.mark.parametrize(("automated", "marks"), [(False, [True]), (True, [])])
async def test_an_answer_that_waited_for_the_runtime_is_still_marked_as_a_persons(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client, automated, marks
):
    form = mission_runtime[coordinator_client.id].ask()
    await wait_all_tasks_blocked()
    away = mission_runtime.faults.fail("events")
    await mission_kernel.restart()
    await mission_kernel.perform(
        Answer(workspace_id=mission_workspace.id, item_id=form.id, answer={"q0": "Yes"}, automated=automated)
    )
    away.heal()
    await trio.sleep(60)
    stored = await Journal(mission_kernel.store).scan(ANSWER_RECORDS)
    assert (form.answer, [mark.confirmed for _, mark in stored]) == ({"q0": "Yes"}, marks)


async def test_an_external_field_carries_its_address_and_is_acknowledged(
    mission_runtime, mission_workspace, coordinator_client
):
    form = mission_runtime[coordinator_client.id].open_form(
        [FormField(key="login", type="external", url=ADDRESS)]
    )
    await wait_all_tasks_blocked()
    (item,) = await mission_workspace.attention()
    assert item.fields[0].url == ADDRESS
    with expect_error("invalid-answer"):
        await mission_workspace.answer(form.id, {"login": False})
    await mission_workspace.answer(form.id, {"login": True})
    assert form.answer == {"login": True}


@pytest.mark.parametrize(
    "url",
    ["javascript:1", "file:///notes", "//example.invalid", " https://a", "https://", "https://a\x1b[2J"],
)
def test_only_a_web_address_is_carried(url):
    assert msgspec.convert({"key": "login", "type": "external", "url": url}, FormField).url is None
