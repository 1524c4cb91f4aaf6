"""The root actors of one project. They belong to the project because a session can change missions."""

from weakref import WeakValueDictionary

from ...actors.root import RootActor, RootContext
from ...common.supervision import Supervisor


class RootRegistry:
    def __init__(self, supervisor: Supervisor, context: RootContext) -> None:
        self._supervisor = supervisor
        self._context = context
        self._actors: WeakValueDictionary[str, RootActor] = WeakValueDictionary()

    @property
    def backlog_size(self) -> int:
        return sum(actor.backlog_size for actor in self._actors.values())

    def get(self, session_id: str) -> RootActor:
        return self._actors.get(session_id) or self._actors.setdefault(
            session_id, RootActor(session_id, self._supervisor, self._context)
        )
