"""Tracking of the results that a halt causes. Each wakes its recipient, so an idle scan must follow them.

The runtime first acknowledges an interrupt, then ends the turn, and then sends the result.
"""

import math
from collections.abc import Iterable, Mapping

import trio

from ..index.session_index import RESULT_GRACE_S, SessionIndex
from ..index.session_tree import Member

_UNOBSERVED_GRACE_S = 0.25
"""The wait for a result that the event stream will not report, or that may never be sent."""


class ResultTracker:
    def __init__(self, index: SessionIndex) -> None:
        self._index = index
        self.verify_after = -math.inf
        """A scan before this time does not verify that the family is idle."""
        self._ending: dict[str, Member] = {}
        """The parent of each interrupted child that no read has yet found idle."""
        self._arrived: set[str | None] = set()

    def record_arrival(self, source_id: str | None) -> None:
        self._arrived.add(source_id)

    def before_interrupt(self, child: Member) -> None:
        if child.id in self._arrived:
            self._arrived.remove(child.id)
            self._ending.pop(child.id, None)

    def after_interrupt(self, child: Member, parent: Member) -> None:
        is_expected = child.id in parent.result_deadlines
        if is_expected:
            parent.result_deadlines[child.id] = trio.current_time() + RESULT_GRACE_S
        if is_expected or child.foreground is None or self._index.unavailable_reason:
            self._ending[child.id] = parent

    def before_ending_shell(self, owner: Member, shell_id: str) -> None:
        if self._index.unavailable_reason:
            self.verify_after = trio.current_time() + _UNOBSERVED_GRACE_S
        else:
            owner.result_deadlines[shell_id] = trio.current_time() + RESULT_GRACE_S

    def update_deadlines(self, active: set[str], recipients: Mapping[str, Member]) -> list[Member]:
        """Start each grace period at the scan that finds the child idle. Return the parents that await a result."""
        now = trio.current_time()
        for member in recipients.values():
            for source_id, deadline in member.result_deadlines.items():
                if source_id in recipients and source_id not in active:
                    member.result_deadlines[source_id] = min(deadline, now + RESULT_GRACE_S)
        ended = {each: self._ending.pop(each) for each in list(self._ending) if each not in active}
        awaiting = {each: parent for each, parent in ended.items() if each not in self._arrived}
        for child_id, parent in awaiting.items():
            if child_id in parent.result_deadlines:
                parent.result_deadlines[child_id] = now + RESULT_GRACE_S
            else:
                self.verify_after = now + _UNOBSERVED_GRACE_S
        return list(awaiting.values())

    def has_pending_results(self, members: Iterable[Member]) -> bool:
        return any(_get_last_deadline(member) for member in members if member.result_deadlines)

    async def wait(self, members: Iterable[Member]) -> None:
        for member in members:
            while member.result_deadlines and (deadline := _get_last_deadline(member)):
                with trio.move_on_at(deadline):
                    await member.family.changed.wait()


def _get_last_deadline(member: Member) -> float | None:
    now = trio.current_time()
    return max(
        (deadline for deadline in member.result_deadlines.values() if now < deadline < math.inf), default=None
    )
