"""The traversal order of a halt: children before their parents, and branches concurrently."""

from collections.abc import Awaitable, Callable, Iterable, Mapping

from ...common.concurrency import for_each
from ..index.session_tree import Member

_MAX_CONCURRENT_BRANCHES = 32
"""The runtime handles pending requests once per loop iteration, so a busy family outgrows a narrower sweep."""


async def visit_bottom_up(
    starts: Iterable[Member], in_scope: Mapping[str, Member], visit: Callable[[Member], Awaitable[None]]
) -> None:
    """Visit `starts` and their ancestors within `in_scope`. The task that visits a last child visits its parent."""
    unvisited_children: dict[Member, int] = {}
    for start in starts:
        child_count = 0
        for member in start.iter_self_and_ancestors():
            known = member in unvisited_children
            if member.id not in in_scope:
                break
            unvisited_children[member] = unvisited_children.get(member, 0) + child_count
            if known:
                break
            child_count = 1

    async def visit_branch(member: Member) -> None:
        while True:
            await visit(member)
            if member.parent not in unvisited_children:
                return
            member = member.parent
            unvisited_children[member] -= 1
            if unvisited_children[member]:
                return

    leaves = [member for member in in_scope.values() if unvisited_children.get(member) == 0]
    await for_each(leaves, visit_branch, max_concurrency=_MAX_CONCURRENT_BRANCHES)
