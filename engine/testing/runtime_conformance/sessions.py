"""Conformance of sessions: their configuration, their tools, and what survives a restart."""

import pytest

from missiond_protocol.errors import Conflict
from missiond_protocol.selection import Execution, ModelRef

from ...runtime import events
from ...runtime.interface import RuntimeNotFoundError
from .context import MARKER, ConformanceContext, build_message, generate_id, requires


class SessionChecks:
    async def test_a_new_root_reads_back_as_it_was_made(self, context: ConformanceContext) -> None:
        catalog = await context.runtime.read_catalog(context.directory)
        agent = next((agent.id for agent in catalog.agents if agent.mode != "subagent"), None)
        model = max(catalog.models, key=lambda model: len(model.variants))
        choice = ModelRef(
            provider_id=model.provider_id, id=model.id, variant=next(iter(model.variants), None)
        )
        execution = Execution(agent=agent, model=choice)

        made = await context.runtime.create_session(
            generate_id("ses"), directory=context.directory, title="Mine", execution=execution, marker=MARKER
        )

        assert await context.runtime.get_session(made.id) == made
        assert (made.directory, made.title, made.execution) == (context.directory, "Mine", execution)
        assert (made.marker, made.parent_id, made.outcome, made.cost) == (MARKER, None, None, 0)
        announced = (await context.wait_for_event(events.SessionCreated, session_id=made.id)).session
        assert (announced.directory, announced.parent_id) == (context.directory, None)
        assert not await context.filter_active(made.id)

    async def test_a_known_session_id_gives_the_existing_session(self, context: ConformanceContext) -> None:
        root = await context.create_idle_root()
        again = await context.runtime.create_session(
            root,
            directory=context.directory,
            title="Other",
            execution=Execution(agent="other"),
            marker=MARKER,
        )
        assert (again.title, again.execution) == ("Root", Execution())

    async def test_an_unknown_session_is_gone(self, context: ConformanceContext) -> None:
        runtime, nobody = context.runtime, generate_id("ses")
        optional_calls = {"inbox": runtime.list_inbox, "deletion": runtime.delete_session}
        supported_calls = [call for name, call in optional_calls.items() if name in runtime.capabilities]
        for call in (runtime.get_session, runtime.interrupt, *supported_calls):
            with pytest.raises(RuntimeNotFoundError):
                await call(nobody)
        with pytest.raises(RuntimeNotFoundError):
            await runtime.send(nobody, build_message())
        with pytest.raises(RuntimeNotFoundError):
            await runtime.was_delivered(nobody, generate_id("msg"))
        assert await runtime.list_children(nobody, limit=10) == []

    async def test_settings_wake_nothing(self, context: ConformanceContext) -> None:
        root = await context.create_idle_root()
        await context.runtime.set_context(root, "mission.role", "You coordinate.")
        await context.runtime.set_context(root, "mission.role", None)
        await context.runtime.set_context(root, "never.set", None)
        await context.runtime.set_environment(root, {"COLOUR": "red"})
        await context.runtime.hide_tools(root, ["echo"])
        await context.wait_for_earlier_events()
        assert not context.list_events(events.TurnStarted, session_id=root)
        assert await context.runtime.list_inbox(root) == []

    @requires("depth")
    async def test_the_subagent_depth_is_saved_only_over_what_was_read(
        self, context: ConformanceContext
    ) -> None:
        inherited = await context.runtime.read_subagent_depth(context.directory)
        saved = await context.runtime.set_subagent_depth(context.directory, 3, inherited.expectation)
        assert (inherited.override, saved.override) == (None, 3)

        with pytest.raises(Conflict):
            await context.runtime.set_subagent_depth(context.directory, 4, inherited.expectation)

        restored = await context.runtime.set_subagent_depth(context.directory, None, saved.expectation)
        assert (restored.override, restored.effective) == (None, inherited.effective)

    async def test_a_tool_call_names_its_session_and_location(self, context: ConformanceContext) -> None:
        await context.runtime.offer_tools(context.directory)
        root = await context.create_busy_root()
        for word in ("one", "one", "two"):
            await context.stage.call_tool(root, "echo", {"word": word})
            await context.wait_for_event(events.Progressed, session_id=root, step="tool")

        assert context.tool_calls[0] == (root, "echo", {"word": "one"}, context.directory)
        first, second, third = context.list_events(events.ToolCalled, session_id=root)
        assert first.tool == "mission_echo"
        assert first.signature == second.signature != third.signature

    async def test_usage_is_cumulative_and_of_one_session(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        await context.finish_turn(root)
        first = await context.runtime.get_session(root)
        await context.runtime.send(root, build_message())
        await context.finish_turn(root)
        second = await context.runtime.get_session(root)

        if any(model.priced for model in (await context.runtime.read_catalog(context.directory)).models):
            assert 0 < first.cost < second.cost
        else:
            assert second.cost == 0
        assert 0 < first.tokens < second.tokens
        await context.wait_for_event(
            events.UsageChanged, session_id=root, cost=second.cost, tokens=second.tokens
        )

    async def test_a_failed_turn_gives_its_reason(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        await context.stage.fail(root)
        ended = await context.wait_for_event(events.TurnEnded, session_id=root)
        assert ended.outcome == "failed"
        assert ended.reason
        assert (await context.runtime.get_session(root)).outcome == "failed"
        assert await context.runtime.read_last_failure(root) == ended.reason

        await context.runtime.send(root, build_message())
        await context.finish_turn(root)
        assert await context.runtime.read_last_failure(root) is None

    async def test_its_clock_is_the_one_that_dates_its_sessions(self, context: ConformanceContext) -> None:
        made = await context.runtime.get_session(await context.create_idle_root())
        reading = await context.runtime.read_clock()
        assert reading is None or reading == pytest.approx(made.created_at, abs=30_000)

    @requires("inbox", "forms")
    async def test_a_restart_keeps_inboxes_and_loses_turns_and_questions(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        await context.ask_question(root)
        waiting = await context.runtime.send(root, build_message())

        await context.stage.restart()

        await context.stream_ended.wait()
        assert not await context.filter_active(root)
        assert (await context.runtime.get_session(root)).outcome is None
        assert await context.runtime.list_inbox(root) == [waiting]
        assert await context.runtime.list_questions(context.directory) == []
