"""The facts that the adapter infers because OpenCode does not report them."""

import trio

from missiond.runtime import events
from missiond.runtime.values import OutgoingMessage
from missiond.testing.scripted_model import Call, subagent
from tests.opencode.stubs import start_root, wait_for_event

ROOT_INTERRUPTED = events.TurnEnded(session_id="ses_root", outcome="interrupted", reason="user")


async def test_identical_inputs_from_a_parent_and_a_user_keep_their_origins(
    runtime, scripted_model, location
):
    async def script(turn):
        if turn.parent_id is None:
            await turn.subagent("Begin.")
            await turn.subagent("Go on.", sessionID=scripted_model.requests[1].session_id)

    scripted_model.script = script
    async with runtime.events() as stream:
        await start_root(runtime, location)
        child = (await wait_for_event(stream, events.Delegated)).session_id
        queued = [await wait_for_event(stream, events.InputQueued) for _ in range(2)]
        await wait_for_event(stream, events.TurnEnded, lambda event: event.session_id == "ses_root")
        await runtime.send(child, OutgoingMessage(id="msg_person", kind="user", text="Go on."))
        queued.append(await wait_for_event(stream, events.InputQueued))
        await wait_for_event(stream, events.TurnEnded)

    origins = ["subagent-call", "subagent-call", "person"]
    assert [event.item.origin for event in queued] == origins
    assert [item.origin for item in await runtime.list_prompts(child, limit=3)] == origins[::-1]
    assert [item.origin for item in await runtime.list_prompts(child, limit=1)] == ["person"]
    messages = (await runtime.read_transcript(child, limit=6)).messages
    assert [message.origin for message in messages if message.role == "user"] == origins[::-1]


async def test_work_that_a_person_moves_to_the_background_is_announced_again(
    runtime, opencode_server, scripted_model, location
):
    async def script(turn):
        if turn.parent_id is None:
            await turn.call_all(subagent("Wait."), Call("shell", {"command": "sleep 600"}))
        await turn.hang()

    async def read_foreground_flags(stream):
        flags = {}
        while len(flags) < 2:
            event = await wait_for_event(stream, events.Delegated | events.ShellStarted)
            flags[type(event)] = getattr(event, "shell", event).foreground
        return set(flags.values())

    scripted_model.script = script
    async with runtime.events() as stream:
        await start_root(runtime, location)
        assert await read_foreground_flags(stream) == {True}
        await scripted_model.wait_for_request(lambda request: request.parent_id)
        assert [shell.foreground for shell in await runtime.list_shells(location)] == [True]
        await opencode_server.api("POST", "/api/session/ses_root/background")
        assert await read_foreground_flags(stream) == {False}
        assert [shell.foreground for shell in await runtime.list_shells(location)] == [False]


async def test_an_interrupted_foreground_call_is_not_taken_for_a_background_one(
    runtime, scripted_model, location
):
    scripted_model.script = lambda turn: turn.hang() if turn.parent_id else turn.subagent("Wait.")
    async with runtime.events() as stream:
        await start_root(runtime, location)
        await wait_for_event(stream, events.Delegated)
        await scripted_model.wait_for_request(lambda request: request.parent_id)
        await runtime.interrupt("ses_root")
        seen = []
        await wait_for_event(stream, object, lambda event: seen.append(event) or event == ROOT_INTERRUPTED)
    assert not [event for event in seen if isinstance(event, events.Delegated)]


async def test_a_key_that_the_provider_quotes_stays_out_of_the_reason(runtime, scripted_model, location):
    scripted_model.script = lambda turn: turn.fail(400, "Incorrect API key provided: hunter2hunter2")
    async with runtime.events() as stream:
        await start_root(runtime, location)
        ended = await wait_for_event(stream, events.TurnEnded)
    (answer,) = (await runtime.read_transcript("ses_root", limit=1)).messages
    assert ended.reason == answer.error == "Incorrect API key provided: [redacted] (HTTP 400)"


async def test_a_compaction_does_not_disturb_a_script(runtime, opencode_server, scripted_model, location):
    async with runtime.events() as stream:
        await start_root(runtime, location)
        await wait_for_event(stream, events.TurnEnded)
        await opencode_server.api("POST", "/api/session/ses_root/compact", {})
        assert (await wait_for_event(stream, events.TurnEnded)).outcome == "succeeded"
        await runtime.send("ses_root", OutgoingMessage(id="msg_next", kind="user", text="Next."))
        await wait_for_event(stream, events.TurnEnded)
    assert [request.kind for request in scripted_model.requests] == ["turn", "compaction", "turn"]
    assert "Carry on with the work." in scripted_model.requests[-1].text


async def test_an_interrupt_cancels_the_script_and_the_next_input_restarts_it(
    runtime, scripted_model, location
):
    started_with = []
    restarted = trio.Event()

    async def script(turn):
        started_with.append(turn.input)
        if turn.input == "Go.":
            await turn.call("shell", command="sleep 600")
            started_with.append("the old script went on")
        restarted.set()

    scripted_model.script = script
    async with runtime.events() as stream:
        await start_root(runtime, location)
        await wait_for_event(stream, events.ShellStarted)
    await runtime.interrupt("ses_root")
    await runtime.send("ses_root", OutgoingMessage(id="msg_again", kind="user", text="Again."))
    await restarted.wait()
    assert started_with == ["Go.", "Again."]
