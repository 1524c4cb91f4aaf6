"""Forms and permission requests."""

import pytest

from ...runtime import events
from ...runtime.interface import RuntimeNotFoundError, RuntimeRequestError
from .context import ConformanceContext, requires


class PeopleChecks:
    @requires("forms")
    async def test_a_form_holds_its_turn_until_it_is_answered(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        form = await context.ask_question(root)
        assert (form.kind, form.session_id, form.directory) == ("form", root, context.directory)
        (field,) = form.fields
        assert (field.key, field.description) == ("q0", "Which colour?")
        assert [option.value for option in field.options] == ["red", "blue"]
        assert await context.runtime.list_questions(context.directory) == [form]
        assert await context.filter_active(root)

        with pytest.raises(RuntimeRequestError) as refused:
            await context.runtime.answer_form(form, {"q0": True})
        assert not isinstance(refused.value, RuntimeNotFoundError)
        await context.runtime.answer_form(form, {"q0": "blue"})

        await context.wait_for_event(events.QuestionClosed, question_id=form.id, answered=True)
        with pytest.raises(RuntimeNotFoundError):
            await context.runtime.answer_form(form, {"q0": "red"})
        await context.finish_turn(root)
        transcript = await context.runtime.read_transcript(root, limit=20)
        (call,) = next(each for each in transcript.messages if each.id == form.message_id).tool_calls
        assert (call.id, call.name, call.status) == (form.tool_call_id, "question", "completed")
        assert call.answers == [["blue"]]
        assert call.input["questions"][0]["question"] == "Which colour?"

    @requires("forms")
    async def test_an_interrupt_cancels_a_form(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        form = await context.ask_question(root)

        await context.runtime.interrupt(root)

        await context.wait_for_event(events.QuestionClosed, question_id=form.id, answered=False)
        with pytest.raises(RuntimeNotFoundError):
            await context.runtime.answer_form(form, {"q0": "red"})

    @requires("questions")
    async def test_a_rejected_permission_leaves_the_turn_running(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        request = await context.ask_permission(root)
        assert (request.kind, request.session_id) == ("permission", root)
        assert request.action
        assert await context.runtime.list_questions(context.directory) == [request]

        await context.runtime.answer_permission(request, "reject", None)

        await context.wait_for_event(events.QuestionClosed, question_id=request.id, answered=True)
        await context.finish_turn(root)

    @requires("questions")
    async def test_an_interrupt_drops_a_permission_request_with_no_event(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        request = await context.ask_permission(root)

        await context.runtime.interrupt(root)

        await context.wait_for_turn_end(root)
        await context.wait_for_earlier_events()
        assert not context.list_events(events.QuestionClosed)
        assert await context.runtime.list_questions(context.directory) == []
        with pytest.raises(RuntimeNotFoundError):
            await context.runtime.answer_permission(request, "once", None)

    @requires("forms", "questions", "shells")
    async def test_unloading_a_location_drops_its_questions_and_shells_and_no_turn(
        self, context: ConformanceContext
    ) -> None:
        asker, requester = await context.create_busy_root(), await context.create_busy_root()
        await context.start_shell(asker, background=True)
        form, request = await context.ask_question(asker), await context.ask_permission(requester)

        await context.stage.unload_location()

        await context.wait_for_event(events.LocationUnloaded, directory=context.directory)
        await context.wait_for_event(events.QuestionClosed, question_id=form.id, answered=False)
        await context.wait_for_event(events.QuestionClosed, question_id=request.id)
        for session in (asker, requester):
            await context.stage.model_is_asked(session)
        assert await context.runtime.list_questions(context.directory) == []
        assert await context.runtime.list_shells(context.directory) == []
        assert await context.runtime.list_inbox(asker) == []
