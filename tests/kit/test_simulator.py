"""What the simulator offers beyond the `Runtime` interface."""

import pytest
import trio

from missiond.runtime import events
from missiond.runtime.interface import LocationOwnedError, RuntimeCallError, RuntimeUnavailableError
from missiond.runtime.values import OutgoingMessage
from missiond.testing import SimulatedRuntime
from missiond_protocol.errors import Conflict


class Host:
    tool_specs = ()

    async def call_tool(self, session_id, tool, arguments, *, location=None):
        if tool == "refuse":
            raise Conflict("refused", "No.")
        return {"tool": tool, **arguments}


@pytest.fixture
async def runtime(mission_runtime):
    return mission_runtime


@pytest.fixture
async def root(runtime):
    session = runtime.add_session("/project")
    session.say("Begin.")
    return session


def message(name):
    return OutgoingMessage(id=f"msg_{name}", kind="user", text=name)


@pytest.mark.parametrize(("busy", "active"), [("all", 52), ("leaves", 36), ("none", 0)])
async def test_a_family_grows_in_the_given_shape(runtime, root, busy, active):
    grown = root.grow([4, 3, 3], busy=busy)
    assert len(grown) == 52
    assert sum(session.active for session in grown) == active
    assert root.active
    assert not any(session.inbox for session in root.family)


async def test_a_foreground_chain_deeper_than_the_call_stack_is_interrupted_from_its_top(runtime, root):
    root.grow([1] * 3_000, background=False)
    await runtime.interrupt(root.id)
    assert runtime.busy == []


async def test_a_session_can_ignore_interrupts(runtime, root):
    child = root.launch(background=False)
    child.ignores_interrupts = True
    assert await runtime.interrupt(child.id)
    assert await runtime.interrupt(root.id)
    assert runtime.busy == [child]


async def test_a_hung_call_goes_on_when_it_is_healed(runtime, root, nursery):
    fault = runtime.faults.hang("interrupt", session=root.id)
    nursery.start_soon(runtime.interrupt, root.id)
    await fault.reached()
    await trio.sleep(3_600)
    assert await runtime.list_active_sessions() == {root.id}
    fault.heal()
    await trio.testing.wait_all_tasks_blocked()
    assert not root.active


async def test_a_fault_occurs_only_the_calls_in_its_scope(runtime, root):
    other = runtime.add_session("/project")
    runtime.faults.delay("list_inbox", seconds=5, session=root.id, after=1, times=2, when=lambda: root.active)
    times = []
    for session in (root, other, root, root, root):
        await runtime.list_inbox(session.id)
        times.append(trio.current_time())
    assert times == [0, 0, 5, 10, 10]
    assert [call.at for call in runtime.calls_to("list_inbox", root.id)] == [0, 0, 5, 10]


async def test_a_failed_call_has_no_effect_and_a_lost_reply_has(runtime, root):
    for name, fault in (("failed", runtime.faults.fail), ("lost", runtime.faults.lose_reply)):
        fault("send", times=1)
        with pytest.raises(RuntimeCallError):
            await runtime.send(root.id, message(name))
    assert [item.text for item in root.inbox] == ["lost"]


async def test_a_late_reply_is_stale(runtime, root, nursery):
    runtime.faults.delay_reply("list_active_sessions", seconds=2)

    async def end_the_turn():
        await trio.sleep(1)
        root.end_turn()

    nursery.start_soon(end_the_turn)
    assert await runtime.list_active_sessions() == {root.id}
    assert not root.active


async def test_a_call_can_land_after_its_caller_gave_up(runtime, root):
    runtime.faults.land_late("send", seconds=5)
    with trio.move_on_after(1):
        await runtime.send(root.id, message("late"))
    await trio.sleep_until(4.9)
    assert root.inbox == []
    await trio.sleep_until(5.1)
    assert [item.text for item in root.inbox] == ["late"]


async def test_a_misspelt_fault_is_refused(runtime):
    with pytest.raises(ValueError, match=r"Unknown operation 'interupt'. Use one of: answer_form, "):
        runtime.faults.hang("interupt")
    with pytest.raises(TypeError, match="Unknown option 'sessions'"):
        runtime.faults.hang("interrupt", sessions=["ses_a"])


async def test_events_can_be_late_or_dropped(runtime, root):
    runtime.faults.event_delay_s = 3
    runtime.faults.drop_events(events.UsageChanged, times=1)
    async with runtime.events() as stream:
        root.spend(1)
        root.spend(1)
        assert (await anext(stream)).cost == 2
        assert trio.current_time() == 3
        runtime.drop_stream()
        assert [event async for event in stream] == []


async def test_a_reader_that_falls_too_far_behind_loses_the_stream(runtime, root):
    runtime.event_backlog_limit = 10
    async with runtime.events() as stream:
        root.use_tool(times=10)
        assert [event async for event in stream] == []


async def test_sessions_go_on_while_the_runtime_is_unavailable(runtime, root):
    runtime.go_away()
    with pytest.raises(RuntimeUnavailableError):
        await runtime.interrupt(root.id)
    runtime.come_back()
    assert await runtime.list_active_sessions() == {root.id}


@pytest.mark.parametrize("resume", [False, True])
async def test_only_a_service_resumes_after_a_restart(runtime, root, resume):
    background, foreground = root.launch(), root.launch(background=False)
    shell = background.start_shell()

    runtime.restart(resume=resume)

    assert runtime.busy == ([root, background] if resume else [])
    assert (root.received[-1].origin == "runtime") is resume
    assert foreground.outcome is None
    assert not shell.running


async def test_a_script_calls_tools_launches_subagents_and_asks(runtime):
    async def count(turn):
        await trio.sleep(7)
        return "42"

    async def coordinate(turn):
        number = await turn.subagent("Count.", script=count)
        colour = await turn.ask("Which colour?", ["red"])
        return str(await turn.call("echo", {"said": f"{turn.text} {number} {colour}"}))

    runtime.set_script(coordinate)
    async with runtime.attach(Host()):
        await runtime.offer_tools("/project")
        root = runtime.add_session("/project")
        root.say("Go")
        await trio.sleep(8)
        (form,) = await runtime.list_questions("/project")
        await runtime.answer_form(form, {"q0": "red"})
        await trio.testing.wait_all_tasks_blocked()

    assert root.outcome == "succeeded"
    assert "Go 42 red" in (await runtime.read_transcript(root.id, limit=1)).messages[0].text


async def test_a_script_outlives_a_kernel_and_ends_at_an_interrupt(runtime):
    async def spend_for_ever(turn):
        while True:
            await trio.sleep(1)
            turn.session.spend(1)

    root = runtime.add_session("/project")
    root.script = spend_for_ever
    async with runtime.attach(Host()):
        root.say()
    await trio.sleep(3.5)
    await runtime.interrupt(root.id)
    await trio.sleep(10)
    assert root.cost == 3


async def test_a_bug_in_a_script_is_raised_and_a_rejection_only_fails_the_turn(runtime):
    async def script(turn):
        await turn.call(turn.text)
        raise KeyError("a bug")

    async def run(tool):
        async with runtime.attach(Host()):
            await runtime.offer_tools("/project")
            root.say(tool)
            await trio.testing.wait_all_tasks_blocked()

    root = runtime.add_session("/project")
    root.script = script
    await run("refuse")
    assert root.outcome == "failed"
    with pytest.raises(KeyError, match="a bug"):
        await run("echo")


async def test_one_kernel_at_a_time_serves_a_location(runtime):
    second = runtime.another_client()
    async with second.attach(Host()):
        async with runtime.attach(Host()):
            await runtime.offer_tools("/project")
            with pytest.raises(LocationOwnedError):
                await second.offer_tools("/project")
        await second.offer_tools("/project")
        assert runtime.offers_tools("/project")


async def test_nothing_grows_without_bound_when_recording_is_off():
    runtime = SimulatedRuntime(record=False)
    root = runtime.add_session("/project")
    for number in range(100):
        await runtime.send(root.id, message(number))
        root.end_turn()
    assert runtime.calls == []
    assert len((await runtime.read_transcript(root.id, limit=200)).messages) == 16
    assert root.turns == 100


async def test_deleting_a_busy_family_ends_its_turns_and_shells(runtime, root):
    shell = root.launch().start_shell()
    root.delete()
    assert (runtime.busy, dict(runtime.sessions), shell.running) == ([], {}, False)
