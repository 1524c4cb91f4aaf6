"""Admission, replays, delivery order and the transcript."""

import pytest
from msgspec.structs import replace

from ...runtime import events
from ...runtime.interface import RuntimeRequestError
from .context import MARKER, ConformanceContext, build_message, requires


class MessageChecks:
    async def test_a_message_wakes_an_idle_session(self, context: ConformanceContext) -> None:
        root, message = await context.create_idle_root(), build_message("Hello")
        item = await context.runtime.send(root, message)

        assert (item.id, item.text, item.origin, item.marker) == (message.id, "Hello", "mission", MARKER)
        queued = (await context.wait_for_event(events.InputQueued, session_id=root)).item
        assert (queued.id, queued.origin, queued.marker) == (message.id, "mission", MARKER)
        await context.wait_for_event(events.InputRemoved, item_id=message.id, delivered=True)
        await context.wait_for_turn_start(root)
        assert await context.filter_active(root)
        assert await context.runtime.was_delivered(root, message.id)
        assert await context.runtime.list_inbox(root) == []

    @requires("inbox")
    async def test_a_user_message_with_no_marker_is_a_persons(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        ours = await context.runtime.send(root, build_message("Ours", kind="user"))
        theirs = await context.runtime.send(root, replace(build_message("Theirs", kind="user"), marker=None))
        assert (ours.origin, theirs.origin) == ("mission", "person")
        assert await context.runtime.list_prompts(root, limit=5) == []

        await context.stage.say(root, "First")
        await context.stage.say(root, "Second")
        await context.finish_turn(root)

        prompts = await context.runtime.list_prompts(root, limit=5)
        assert [(item.text, item.origin) for item in prompts] == [("Theirs", "person"), ("Ours", "mission")]
        assert [item.id for item in await context.runtime.list_prompts(root, limit=1)] == [theirs.id]

    @requires("inbox")
    async def test_queued_messages_get_a_turn_each_with_no_idle_moment_between(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        first = await context.runtime.send(root, build_message("First"))
        second = await context.runtime.send(root, build_message("Second"))
        assert await context.runtime.list_inbox(root) == [first, second]
        assert not await context.runtime.was_delivered(root, first.id)

        await context.stage.say(root, "Done.")

        await context.wait_for_event(events.InputRemoved, item_id=first.id, delivered=True)
        assert await context.runtime.list_inbox(root) == [second]
        assert not context.list_events(events.TurnEnded, session_id=root)

    @requires("inbox", "shells")
    async def test_a_steered_message_enters_at_the_next_step(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        queued = await context.runtime.send(root, build_message())
        steered = await context.runtime.send(root, build_message(delivery="steer"))
        assert await context.runtime.list_inbox(root) == [queued, steered]

        await context.start_shell(root, background=True)

        await context.wait_for_event(events.InputRemoved, item_id=steered.id, delivered=True)
        assert await context.runtime.list_inbox(root) == [queued]

    @requires("inbox")
    async def test_a_known_message_id_gives_the_original(self, context: ConformanceContext) -> None:
        root, other, message = (
            await context.create_busy_root(),
            await context.create_idle_root(),
            build_message("Original"),
        )
        item = await context.runtime.send(root, message)

        assert await context.runtime.send(root, replace(message, text="Changed")) == item
        assert await context.runtime.list_inbox(root) == [item]
        with pytest.raises(RuntimeRequestError):
            await context.runtime.send(other, message)
        with pytest.raises(RuntimeRequestError):
            await context.runtime.send(root, replace(message, kind="user"))

    @requires("inbox")
    async def test_an_interrupt_parks_inputs_and_a_replay_runs_them(
        self, context: ConformanceContext
    ) -> None:
        root, message = await context.create_busy_root(), build_message()
        item = await context.runtime.send(root, message)

        assert await context.runtime.interrupt(root) is True

        await context.wait_for_event(events.TurnEnded, session_id=root, outcome="interrupted", reason="user")
        assert await context.runtime.interrupt(root) is False
        assert await context.runtime.list_inbox(root) == [item]
        await context.runtime.send(root, message)
        await context.wait_for_event(events.InputRemoved, item_id=item.id, delivered=True)

    async def test_replaying_a_delivered_message_runs_an_empty_turn(
        self, context: ConformanceContext
    ) -> None:
        root, message = await context.create_idle_root(), build_message()
        await context.runtime.send(root, message)
        await context.wait_for_turn_start(root)
        await context.runtime.interrupt(root)
        assert await context.wait_for_turn_end(root) == "interrupted"

        await context.runtime.send(root, message)

        assert await context.wait_for_turn_end(root) == "succeeded"
        assert (await context.runtime.get_session(root)).outcome == "succeeded"

    @requires("inbox")
    async def test_a_cancelled_id_is_forgotten(self, context: ConformanceContext) -> None:
        root, message = await context.create_busy_root(), build_message()
        await context.runtime.send(root, message)

        await context.runtime.cancel_input(root, message.id)
        await context.runtime.cancel_input(root, message.id)

        await context.wait_for_event(events.InputRemoved, item_id=message.id, delivered=False)
        assert await context.runtime.list_inbox(root) == []
        await context.runtime.send(root, replace(message, text="Revived"))
        assert [item.text for item in await context.runtime.list_inbox(root)] == ["Revived"]

    async def test_the_transcript_pages_from_the_newest(self, context: ConformanceContext) -> None:
        root = await context.create_idle_root()
        for number in (1, 2):
            await context.runtime.send(root, build_message(f"Question {number}", kind="user"))
            await context.finish_turn(root, f"Answer {number}")

        page = await context.runtime.read_transcript(root, limit=3)
        messages = list(page.messages)
        assert len(messages) <= 3
        while page.cursor:
            page = await context.runtime.read_transcript(root, limit=3, cursor=page.cursor)
            messages += page.messages

        assert [(message.role, message.text, message.origin) for message in messages] == [
            ("assistant", "Answer 2", None),
            ("user", "Question 2", "mission"),
            ("assistant", "Answer 1", None),
            ("user", "Question 1", "mission"),
        ]
        assert messages[0].model is not None
