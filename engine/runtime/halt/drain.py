"""The part of a Stop that cancels the queued inputs of a family."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from ...common.concurrency import for_each
from ..index.discovery import Discovery
from ..index.session_tree import Member
from ..interface import Runtime, RuntimeCallError
from .scope import HaltScope

type TimedCaller = Callable[[Callable[[], Awaitable[None]]], Awaitable[None]]
"""Runs a call, and cancels it after a timeout."""


class InboxDrain:
    def __init__(
        self, runtime: Runtime, discovery: Discovery, scope: HaltScope, call_with_timeout: TimedCaller
    ) -> None:
        self._runtime = runtime
        self._discovery = discovery
        self._scope = scope
        self._call_with_timeout = call_with_timeout
        self.pending: dict[str, Member] = {}
        """The members whose inbox may still have an input to cancel."""
        self.cancelled: set[str] = set()

    def mark_pending(self, members: Iterable[Member]) -> None:
        """Schedule a read of these members' inboxes, regardless of the index."""
        if self._scope.cancels_inputs:
            self.pending.update((member.id, member) for member in members)

    def mark_indexed_inputs(self, members: Iterable[Member]) -> None:
        self.mark_pending(
            member
            for member in members
            for item in member.inbox.values()
            if item.id not in self.cancelled and self._scope.includes_input(member, item)
        )

    async def run(self) -> None:
        await for_each(list(self.pending.values()), self._drain_inbox)

    async def _drain_inbox(self, member: Member) -> None:
        is_in_scope = partial(self._scope.includes_input, member)
        indexed_ids = list(member.inbox)
        item_ids = [item.id for item in await self._discovery.read_inbox(member) if is_in_scope(item)]
        await for_each(
            item_ids, lambda item_id: self._call_with_timeout(partial(self._cancel_input, member, item_id))
        )
        if self.cancelled.issuperset(item_ids):
            del self.pending[member.id]
            for item_id in indexed_ids:
                if item_id in member.inbox and is_in_scope(member.inbox[item_id]):
                    del member.inbox[item_id]

    async def _cancel_input(self, member: Member, item_id: str) -> None:
        with suppress(RuntimeCallError):
            await self._runtime.cancel_input(member.id, item_id)
            self.cancelled.add(item_id)
            member.user_inputs.pop(item_id, None)  # no event reports this while the stream is down
