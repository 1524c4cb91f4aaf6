"""The sessions, inputs, shells and processes that a halt may affect."""

import math
from collections.abc import Iterable

from missiond_protocol.base import Record

from ...common.processes import MarkedProcess
from ..index.session_tree import Member
from ..values import InboxItem, Shell


class HaltScope(Record):
    mission_id: str
    joined_at: float = 0
    """For a preexisting root, the time before which its work is not part of the mission."""
    clock_offset: int = 0
    """The offset of the runtime's clock, which timestamps inputs and shells."""
    held_since: float | None = None
    """If set, the halt is a hold, which excludes the work that a user has started since this time."""
    cancels_inputs: bool = False
    ends_shells: bool = False
    excludes_root: bool = False
    pause_id: str | None = None
    """The id of the Pause control, which the gate returns at Play if no turn was lost in between."""
    resumes_processes: bool = False
    """Whether an earlier Pause may have stopped processes that this halt must end."""

    @property
    def needs_history(self) -> bool:
        return bool(self.joined_at) or self.held_since is not None

    def select_members(self, root: Member) -> dict[str, Member]:
        """Return the sessions to halt, parents first."""
        return self._select(root, root.iter_subtree(self.joined_at))

    def _select(self, root: Member, candidates: Iterable[Member]) -> dict[str, Member]:
        in_scope: dict[str, Member] = {}
        released_at: dict[Member | None, float] = {}
        for member in candidates:
            if self.held_since is not None:
                inherited = released_at.get(member.parent, math.inf)
                is_excluded = member is root and self.excludes_root
                own = self.held_since if is_excluded else member.get_first_user_input_time(self.held_since)
                if own or member.launched_at >= inherited:
                    released_at[member] = min(own or math.inf, inherited)
                    continue
            in_scope[member.id] = member
        if self.excludes_root:
            in_scope.pop(root.id, None)
        return in_scope

    def includes_member(self, member: Member) -> bool:
        """Return whether `select_members` selects `member`, without visiting the whole family."""
        path = list(member.iter_self_and_ancestors())[::-1]
        is_joined = all(each.launched_at >= self.joined_at for each in path[1:])
        return is_joined and member.id in self._select(path[0], path)

    def includes_input(self, member: Member, item: InboxItem) -> bool:
        """Return whether to cancel `item`.

        A user may share a root, so only the mission's inputs are cancelled there.
        """
        if member.parent:
            return True
        if item.origin == "mission":
            return item.marker is not None and item.marker.mission_id == self.mission_id
        source = member.family.members.get(item.source_id or "")
        is_preexisting = self._predates_joining(item.created_at) or (
            source and source.launched_at < self.joined_at
        )
        return item.origin in ("subagent-result", "shell-result") and not is_preexisting

    def includes_shell(self, shell: Shell) -> bool:
        return (self.ends_shells or shell.is_job) and not self._predates_joining(shell.started_at)

    def includes_process(self, process: MarkedProcess) -> bool:
        return self.ends_shells and self.owns_process(process)

    def owns_process(self, process: MarkedProcess) -> bool:
        return not self._predates_joining(process.root_started_at)

    def _predates_joining(self, runtime_time: int) -> bool:
        return runtime_time - self.clock_offset < self.joined_at
