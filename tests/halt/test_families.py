"""What a halt reaches, in which order, and what its receipt says. Each runs with and without the event stream."""

import pytest
import trio

from missiond.runtime import events
from missiond.runtime.values import Marker, OutgoingMessage
from tests.halt.support import dispatch, drop_event_stream, get_receipt, wait_until_idle

either_halt = pytest.mark.parametrize("action", ["pause", "stop"])


@pytest.fixture(params=["stream up", "stream down"])
async def coordinator(request, runtime, mission):
    if request.param == "stream down":
        await drop_event_stream(runtime)
    return runtime[mission.coordinator]


@either_halt
@pytest.mark.parametrize(
    ("options", "interrupted"),
    [({}, 52), ({"background": False}, 52), ({"busy": "leaves"}, 36), ({"busy": "none"}, 0)],
    ids=["background", "foreground", "idle parents", "finished"],
)
async def test_a_halt_reaches_the_whole_family(runtime, mission, coordinator, action, options, interrupted):
    coordinator.grow([4, 3, 3], **options)

    halted = await getattr(mission, action)()

    assert runtime.busy == []
    receipt = get_receipt(halted, coordinator)
    summary = receipt.descendants
    assert receipt.disposition == "interrupt-observed"
    assert (summary.complete, summary.observed, summary.unconfirmed) == (True, 52, 0)
    # An idle parent is woken by its children's cancellation, and then counts too.
    assert len(summary.sessions) == summary.interrupted >= interrupted
    assert set(summary.sessions) == {
        each.id for each in coordinator.family[1:] if each.outcome == "interrupted"
    }


@either_halt
async def test_children_go_before_their_parents_so_that_nobody_wakes(runtime, mission, coordinator, action):
    coordinator.grow([3, 3, 2])
    await wait_until_idle()
    ended, requests = [], runtime.model_requests
    runtime.listen(lambda event: isinstance(event, events.TurnEnded) and ended.append(event.session_id))

    await getattr(mission, action)()

    assert runtime.model_requests == requests
    assert all(ended.index(each.id) < ended.index(each.parent.id) for each in coordinator.family[1:])


async def test_a_foreground_chain_is_interrupted_at_its_top(runtime, mission):
    coordinator = runtime[mission.coordinator]
    chain = coordinator.grow([1, 1, 1], background=False)
    chain[-1].grow([2])
    await wait_until_idle()
    requests = runtime.model_requests

    await mission.stop()

    assert runtime.busy == []
    assert runtime.model_requests == requests
    assert not any(runtime.calls_to("interrupt", each.id) for each in chain)


async def test_the_cost_of_a_halt_does_not_grow_with_finished_sessions(runtime, mission):
    coordinator = runtime[mission.coordinator]
    coordinator.grow([300], busy="none")
    coordinator.grow([10])
    await wait_until_idle()
    runtime.calls.clear()

    stopped = await mission.stop()

    assert get_receipt(stopped, coordinator).descendants.observed == 310
    assert len(runtime.calls) < 50


@either_halt
async def test_a_subagent_launched_during_the_halt_is_counted(runtime, mission, coordinator, nursery, action):
    _, grandchild = coordinator.grow([1, 1])
    slow = runtime.faults.delay("interrupt", seconds=1, session=grandchild.id)

    async def launch_meanwhile():
        await slow.reached()
        grandchild.launch()

    nursery.start_soon(launch_meanwhile)
    halted = await getattr(mission, action)()

    assert runtime.busy == []
    summary = get_receipt(halted, coordinator).descendants
    assert summary.complete
    assert grandchild.children[0].id in summary.sessions


@either_halt
async def test_a_family_that_keeps_launching_is_brought_to_rest(runtime, mission, coordinator, action):
    async def keep_launching(turn):
        while len(runtime.sessions) < 1_000:
            await trio.sleep(0.5)
            turn.session.launch()

    runtime.set_script(keep_launching)
    runtime.latency_s = 0.03
    coordinator.grow([10])
    await trio.sleep(1.2)

    halted = await getattr(mission, action)()

    assert halted.control.complete
    assert len(runtime.sessions) < 1_000
    requests = runtime.model_requests
    await trio.sleep(60)
    assert (runtime.busy, runtime.model_requests) == ([], requests)


async def test_stop_reaches_6000_sessions_40_levels_deep(runtime, mission, coordinator):
    coordinator.grow([150] + [1] * 39)

    stopped = await mission.stop()

    assert runtime.busy == []
    summary = get_receipt(stopped, coordinator).descendants
    assert (summary.interrupted, len(summary.sessions)) == (6_000, 64)


async def test_a_family_too_large_to_list_is_incomplete(runtime, mission):
    await drop_event_stream(runtime)
    coordinator = runtime[mission.coordinator]
    coordinator.grow([4_096], busy="none")
    coordinator.launch()

    stopped = await mission.stop()

    assert runtime.busy == []
    assert not stopped.control.complete


async def test_a_halt_follows_sessions_to_another_directory(runtime, mission, coordinator):
    child = coordinator.launch()
    child.move("/elsewhere")
    shell = child.launch().start_shell()
    coordinator.move("/yonder")

    stopped = await mission.stop()

    assert stopped.control.complete
    assert (runtime.busy, shell.running) == ([], False)


async def test_stop_ends_the_shell_of_an_idle_descendant_that_moved(mission, coordinator):
    (child,) = coordinator.grow([1], busy="none")
    child.move("/elsewhere")
    shell = child.start_shell()
    stopped = await mission.stop()
    assert stopped.control.complete
    assert not shell.running


async def test_other_missions_and_conversations_in_the_directory_go_on(runtime, mission, coordinator):
    other = await mission.workspace.create_mission("Another")
    await other.play()
    unrelated_sessions = [runtime[other.coordinator], runtime.add_session(mission.workspace.directory)]
    unrelated_sessions[1].say()
    shells = [each.launch().start_shell() for each in (*unrelated_sessions, coordinator)]

    await mission.stop()
    await trio.sleep(30)

    assert set(runtime.busy) == {member for each in unrelated_sessions for member in each.family}
    assert [shell.running for shell in shells] == [True, True, False]


async def test_pause_cancels_no_input_and_ends_no_background_shell(mission, coordinator):
    child = coordinator.launch()
    shell = child.start_shell()
    queued = [each.say("Later.", delivery="queue") for each in (coordinator, child)]

    paused = await mission.pause()

    assert shell.running
    assert [coordinator.inbox[0], child.inbox[0]] == queued
    summary = get_receipt(paused, coordinator).descendants
    assert (summary.complete, summary.cancelled, summary.shells) == (True, 0, 0)


async def test_stop_ends_shells_and_leaves_none_of_their_results(runtime, mission, coordinator):
    idle, waiting = coordinator.grow([2])
    shells = [coordinator.start_shell(), idle.start_shell(), waiting.start_shell(background=False)]
    idle.finish()

    stopped = await mission.stop()

    assert not any(shell.running for shell in shells)
    assert not any(each.inbox or each.active for each in coordinator.family)
    summary = get_receipt(stopped, coordinator).descendants
    assert summary.complete
    assert summary.shells >= 2


async def test_stop_cancels_the_inputs_of_idle_descendants(mission, coordinator):
    child, grandchild = coordinator.grow([1, 1])
    grandchild.say("Parked.", delivery="queue")
    grandchild.interrupt()
    child.interrupt()

    stopped = await mission.stop()

    assert child.inbox == grandchild.inbox == coordinator.inbox == []
    assert get_receipt(stopped, coordinator).descendants.cancelled == 3


async def test_on_a_root_stop_cancels_only_what_the_mission_brought(runtime, mission, coordinator):
    for mission_id in (mission.id, "msn_other"):
        marker = Marker(mission_id=mission_id, kind="report")
        await runtime.send(
            coordinator.id, OutgoingMessage(id=f"msg_{mission_id}", kind="synthetic", text="", marker=marker)
        )
    persons = coordinator.say("Mine.", delivery="queue")
    coordinator.launch()
    coordinator.start_shell()

    await mission.stop()

    assert [item.id for item in coordinator.inbox] == ["msg_msn_other", persons.id]


@pytest.mark.parametrize("operation", ["cancel_input", "end_shell"])
async def test_a_failed_clean_up_is_unconfirmed(runtime, mission, coordinator, operation):
    child = coordinator.launch()
    child.say("Later.", delivery="queue")
    child.start_shell()
    runtime.faults.fail(operation, session=child.id)

    stopped = await mission.stop()

    summary = get_receipt(stopped, coordinator).descendants
    assert not summary.complete
    assert child.id in summary.unconfirmed_sessions
    assert runtime.busy == []


@pytest.mark.parametrize("fault", ["fail", "lose_reply"])
@pytest.mark.parametrize(
    "operation", ["interrupt", "list_active_sessions", "list_inbox", "cancel_input", "end_shell"]
)
async def test_a_passing_failure_is_overcome(runtime, mission, coordinator, operation, fault):
    coordinator.grow([2, 2])[-1].start_shell()
    getattr(runtime.faults, fault)(operation, times=2)

    stopped = await mission.stop()

    assert stopped.control.complete
    assert not any(each.active or each.inbox or each.shells for each in coordinator.family)


async def test_an_active_session_of_unknown_ancestry_denies_completeness(runtime, mission):
    await drop_event_stream(runtime)
    hidden = runtime[mission.coordinator].launch()
    runtime.faults.fail("get_session", session=hidden.id)
    runtime.faults.fail("list_children")
    assert not (await mission.stop()).control.complete


async def test_what_the_stream_missed_is_found_by_reads(runtime, mission, coordinator):
    await wait_until_idle()
    runtime.faults.drop_events()
    coordinator.grow([2, 2])
    stopped = await mission.stop()
    assert stopped.control.complete
    assert runtime.busy == []


async def test_open_questions_do_not_hold_up_a_halt(runtime, mission, coordinator):
    asking, requesting = coordinator.grow([2])
    questions = [asking.ask(), requesting.ask_permission()]
    stopped = await mission.stop()
    assert stopped.control.complete
    assert not any(question.is_open for question in questions)
    assert await mission.attention() == []


async def test_a_halt_changes_no_sessions_agent_or_model(mission, coordinator):
    specialist = await dispatch(mission, "lexer", execution={"agent": "worker"})
    await mission.stop()
    assert (specialist.execution.agent, specialist.outcome) == ("worker", "interrupted")
