"""Conformance of subagents and shells: what an interrupt ends, and which results wake which session."""

import pytest

from ...runtime import events
from ...runtime.interface import RuntimeNotFoundError
from .context import MARKER, ConformanceContext, requires


class FamilyChecks:
    @requires("subagents")
    async def test_a_child_names_its_parent_and_inherits_the_marker(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=True)
        sibling = await context.launch_child(root, background=True)
        await context.launch_child(child, background=True)

        assert (
            await context.wait_for_event(events.SessionCreated, session_id=child)
        ).session.parent_id == root
        children = await context.runtime.list_children(root, limit=10)
        assert {each.id for each in children} == {child, sibling}
        assert {(each.parent_id, each.marker) for each in children} == {(root, MARKER)}
        assert len(await context.runtime.list_children(root, limit=1)) == 1
        (prompt,) = await context.runtime.list_prompts(child, limit=5)
        assert prompt.origin == "subagent-call"
        assert prompt.text.endswith("Look into it.")
        assert (
            await context.wait_for_event(events.InputQueued, session_id=child)
        ).item.origin == "subagent-call"
        transcript = await context.runtime.read_transcript(root, limit=20)
        assert {call.child_id for each in transcript.messages for call in each.tool_calls} == {child, sibling}

    @requires("subagents")
    async def test_an_interrupt_cascades_down_foreground_calls(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=False)
        grandchild = await context.launch_child(child, background=False)

        await context.runtime.interrupt(root)

        assert [await context.wait_for_turn_end(each) for each in (root, child, grandchild)] == [
            "interrupted"
        ] * 3
        assert not await context.filter_active(root, child, grandchild)
        assert await context.runtime.list_inbox(root) == await context.runtime.list_inbox(child) == []

    @requires("subagents")
    async def test_the_parent_of_an_interrupted_foreground_child_carries_on(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=False)

        await context.runtime.interrupt(child)

        await context.stage.model_is_asked(root)
        assert await context.filter_active(root, child) == {root}

    @requires("subagents")
    async def test_a_background_child_outlives_its_parents_interrupt_and_then_wakes_it(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=True)
        await context.runtime.interrupt(root)
        await context.wait_for_turn_end(root)
        assert await context.filter_active(root, child) == {child}

        await context.runtime.interrupt(child)

        result = await context.wait_for_result(root)
        assert (result.origin, result.source_id) == ("subagent-result", child)
        await context.wait_for_turn_start(root)

    @requires("subagents", "inbox")
    async def test_a_busy_parent_keeps_its_childs_result_in_its_inbox(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=True)
        await context.finish_turn(child)
        result = await context.wait_for_result(root)

        await context.runtime.interrupt(root)

        await context.wait_for_turn_end(root)
        assert [item.id for item in await context.runtime.list_inbox(root)] == [result.id]
        assert not await context.filter_active(root)

    @requires("subagents", "inbox")
    async def test_a_child_reports_once(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=True)
        grandchild = await context.launch_child(child, background=True)
        await context.finish_turn(child)
        await context.wait_for_result(root)
        assert await context.filter_active(child, grandchild) == {grandchild}

        await context.finish_turn(grandchild)
        await context.wait_for_turn_start(child)
        await context.finish_turn(child)

        await context.wait_for_earlier_events()
        assert len(await context.runtime.list_inbox(root)) == 1

    @requires("subagents")
    async def test_a_continued_child_reports_again(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=False)
        await context.finish_turn(child)

        assert await context.launch_child(root, background=True, child_id=child) == child

        assert (await context.runtime.list_prompts(child, limit=1))[0].origin == "subagent-call"
        await context.finish_turn(child)
        assert (await context.wait_for_result(root)).source_id == child

    @requires("shells")
    async def test_a_foreground_shell_dies_with_its_turn(self, context: ConformanceContext) -> None:
        root = await context.create_busy_root()
        shell = await context.start_shell(root, background=False)
        assert [each.id for each in await context.runtime.list_shells(context.directory)] == [shell.id]

        await context.runtime.interrupt(root)

        await context.wait_for_event(events.ShellEnded, shell_id=shell.id)
        assert await context.runtime.list_shells(context.directory) == []
        assert await context.runtime.list_inbox(root) == []

    @requires("shells")
    async def test_a_background_shell_outlives_an_interrupt_and_its_end_wakes_its_owner(
        self, context: ConformanceContext
    ) -> None:
        root = await context.create_busy_root()
        shell = await context.start_shell(root, background=True)
        await context.runtime.interrupt(root)
        await context.wait_for_turn_end(root)
        (listed,) = await context.runtime.list_shells(context.directory)
        assert (listed.id, listed.session_id, listed.foreground) == (shell.id, root, False)
        assert listed.started_at >= (await context.runtime.get_session(root)).created_at > 0

        await context.runtime.end_shell(listed)

        await context.wait_for_event(events.ShellEnded, shell_id=shell.id)
        result = await context.wait_for_result(root)
        assert (result.origin, result.source_id) == ("shell-result", shell.id)
        await context.wait_for_turn_start(root)
        await context.runtime.end_shell(listed)
        assert await context.runtime.list_shells(context.directory) == []

    @requires("subagents", "deletion")
    async def test_deleting_a_root_removes_its_family(self, context: ConformanceContext) -> None:
        # The family must be idle: OpenCode can wake a deleted session of a busy family, which no interrupt ends.
        root = await context.create_busy_root()
        child = await context.launch_child(root, background=False)
        await context.finish_turn(child)
        await context.finish_turn(root)

        await context.runtime.delete_session(root)

        for member in (root, child):
            await context.wait_for_event(events.SessionDeleted, session_id=member)
            with pytest.raises(RuntimeNotFoundError):
                await context.runtime.get_session(member)
