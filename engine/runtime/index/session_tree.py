"""A root session and its descendants, as far as they are known."""

from collections.abc import Callable, Iterator

from missiond_protocol.selection import ModelRef

from ...common.concurrency import Signal
from ...rules.prompts import parse_header
from ..events import RuntimeEvent
from ..values import InboxItem, Outcome, Session

type Listener = Callable[[Family, RuntimeEvent | None], None]
"""Called with each event of a family, and with None when `Family.is_synced` changes."""

_MAX_USER_INPUTS = 50


def ignore_event(family: Family, event: RuntimeEvent | None) -> None:
    """Do nothing. This is the listener for a caller that follows a family only to read it."""


class Member:
    __slots__ = (
        "assignment",
        "cached_tokens",
        "children",
        "cost",
        "family",
        "foreground",
        "has_history",
        "id",
        "inbox",
        "launched_at",
        "model",
        "outcome",
        "parent",
        "reason",
        "result_deadlines",
        "session",
        "tokens",
        "user_inputs",
    )

    def __init__(
        self, family: Family, parent: Member | None, session: Session, launched_at: float = 0
    ) -> None:
        self.id = session.id
        self.family = family
        self.parent = parent
        self.children: list[Member] = []
        self.session = session
        self.cost = session.cost
        self.tokens = session.tokens
        self.cached_tokens = session.cached_tokens
        self.model: ModelRef | None = None
        """The model of its latest step, if that was observed."""
        self.outcome: Outcome | None = session.outcome
        self.reason: str | None = None
        """The runtime's reason for `outcome`."""
        self.inbox: dict[str, InboxItem] = {}

        self.foreground: bool | None = None
        """Whether its parent's turn waits for it. None when its launch was not seen."""
        self.result_deadlines: dict[str, float] = {}
        """The deadline for the result of each child and shell that will wake this session."""

        self.has_history = False
        """Whether `assignment`, `launched_at` and `user_inputs` cover the session's whole history."""
        self.assignment: tuple[str, str] | None = None
        """The mission and task key in the latest header that it was sent."""
        self.launched_at = launched_at
        """On the local clock, like the times in `user_inputs`."""
        self.user_inputs: dict[str, float] = {}
        """The time of each recent user message that was not cancelled, by message id."""

    def refresh(self, session: Session, *, is_stale: bool) -> None:
        """Update from a read of `session`. `is_stale` means that a turn ended during the read."""
        self.session = session
        if self.outcome != session.outcome and not is_stale:
            self.outcome, self.reason = session.outcome, None
        self.update_usage(session.cost, session.tokens, session.cached_tokens)

    def update_usage(self, cost: float, tokens: int, cached_tokens: int) -> None:
        """Keep the larger of each value, since usage is cumulative."""
        self.cost = max(self.cost, cost)
        self.tokens = max(self.tokens, tokens)
        self.cached_tokens = max(self.cached_tokens, cached_tokens)

    def record_input(self, item: InboxItem, at: float) -> None:
        if item.origin == "person":
            inputs = self.user_inputs
            inputs[item.id] = max(at, inputs.get(item.id, at))
            if len(inputs) > _MAX_USER_INPUTS:
                del inputs[min(inputs, key=inputs.__getitem__)]
        elif item.origin == "subagent-call":
            self.launched_at = max(self.launched_at, at)
            self.assignment = parse_header(item.text) or self.assignment

    def get_first_user_input_time(self, since: float) -> float | None:
        """Return the time of the first user message at or after `since`."""
        return min((at for at in self.user_inputs.values() if at >= since), default=None)

    def iter_self_and_ancestors(self) -> Iterator[Member]:
        member: Member | None = self
        while member:
            yield member
            member = member.parent

    def iter_subtree(self, since: float = 0) -> Iterator[Member]:
        """Yield this member and its descendants, parents first, without the branches last launched before `since`."""
        stack = [self]
        while stack:
            member = stack.pop()
            yield member
            stack.extend(child for child in reversed(member.children) if child.launched_at >= since)


class Family:
    __slots__ = (
        "changed",
        "exists",
        "halted_at",
        "is_synced",
        "listeners",
        "members",
        "root",
        "stopped_owner_ids",
        "suspended_ids",
    )

    def __init__(self, root_id: str, directory: str) -> None:
        self.root = Member(self, None, Session(id=root_id, directory=directory))
        self.members = {root_id: self.root}
        self.is_synced = False
        """Whether the family was read completely, and the event stream has been connected since."""
        self.exists = False
        self.halted_at = 0.0
        """The start of the latest halt, on the same clock as `launched_at` and `user_inputs`."""
        self.suspended_ids: set[str] = set()
        """The sessions whose turn a Pause has found waiting at the gate."""
        self.stopped_owner_ids: set[str] = set()
        """The sessions whose processes a Pause has sent SIGSTOP."""
        self.listeners: list[Listener] = []
        self.changed = Signal()

    @property
    def missing(self) -> bool:
        return self.is_synced and not self.exists

    async def wait_until_synced(self) -> None:
        await self.changed.wait_until(lambda: self.is_synced)

    def notify_listeners(self, event: RuntimeEvent | None) -> None:
        self.changed.notify()
        for listener in tuple(self.listeners):
            listener(self, event)
